import contextlib
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feynkac as fk

CLEAN = "episode,t,x1,u1\n1,0,1.5,-0.25\n1,0.5,1250.5,2\n1,1,3,\n2,0,-1,0.5\n2,0.25,2,0\n"
STEPS = [[0, 0.25, -1, 3, 0.5], [0, 0.5, 1.5, 1249, -0.25], [0.5, 0.5, 1250.5, -1247.5, 2]]
HEADING, *ROWS = CLEAN.splitlines(keepends=True)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module")
def read(tmp_path_factory, stock):
    path = tmp_path_factory.mktemp("logs") / "log.csv"

    def read(content, **options):
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            content = path
        return sorted(fk.Log(content, **options).transitions(stock).rows.tolist())

    return read


SAVED_FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN.replace("1250", "1.250"),
    "excel": "\ufeffsep=;\r\n" + GERMAN.replace("\n", ";\r\n;;;;\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "old line ends": CLEAN.replace("\n", "\r"),
    "title": f'Run 7, "cold\nt,2024\n\n{CLEAN}\n\n',
    "title with dates": f"From Jan 1, 2020 to Dec 31, 2024\n12 March 2025\n# 1,2\n{CLEAN}",
    "headings": " Episode , TIME (s) , X_1 , U\n" + "".join(ROWS),
    "unsorted": HEADING + "".join(ROWS[k] for k in (4, 2, 0, 3, 1)),
    "quoted thousands": CLEAN.replace("1250.5", '"1,250.5"'),
    "missing last control": CLEAN.replace("3,\n", "3,NA\n"),
    "words for episodes": re.sub(r"(?m)^(\d)", r"café \1", CLEAN).encode("cp1252"),
    "other columns": re.sub(r"(?m)^(?=\w)", "note,", CLEAN),
    "comment": CLEAN.replace("2,0,", "# second run\n2,0,"),
}


@pytest.mark.parametrize("content", SAVED_FORMS.values(), ids=SAVED_FORMS)
def test_saved_forms_read_like_the_clean_one(read, content):
    assert read(content) == STEPS


def test_data_frames_and_other_headings(read):
    frame = pl.read_csv(CLEAN.encode())
    theirs = pd.DataFrame(frame.to_dict(as_series=False))
    for source in (frame, frame.lazy(), theirs, theirs.set_index(["episode", "t"])):
        assert read(source) == STEPS
    named = "run,seconds,level,valve\n" + "".join(ROWS)
    assert read(named, episode="run", time="seconds", states="level", controls=["valve"]) == STEPS
    with pytest.raises(fk.ProblemError, match="row at position 1: 'x1' is empty"):
        read(theirs.replace(1250.5, np.nan))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("1250.5", ""), "line 3: 'x1' is empty"),
        ("Title\n\n" + CLEAN.replace("1250.5", "n/a"), "line 5: 'x1' holds 'n/a'"),
        (CLEAN.replace("1250.5", "inf"), "line 3: 'x1' holds 'inf'"),
        (CLEAN.replace("1250.5,2", "1250.5,"), "line 3: 'u1' is missing"),
        (CLEAN.replace("1250.5", "1250,5"), "line 3: there are more cells than the 4 headings"),
        (GERMAN.replace("1250,5", "1250.5"), "line 3.*is written unlike"),
        (CLEAN + "\n" + ROWS[1], r"line 8: its episode already has the time 0\.5, on line 3"),
        (CLEAN.replace("1,1,3", "1,60,3"), "line 4: the time 60 is not from 0"),
        (CLEAN.replace("2,0.25", ",0.25"), "line 6: 'episode' is empty"),
        (CLEAN + HEADING, "line 7: 't' holds 't'"),
        (CLEAN + "episode,t,x1,u1,cost\n3,0,1,1,0\n3,1,2,1,0\n", "line 2: .* data.* on line 7"),
        (GERMAN + "episode,t,x1,u1,cost\n3,0,1,1,0\n3,1,2,1,0\n", "line 2: .* data.* on line 7"),
        ("Title\n" + ROWS[0] + CLEAN, "line 2: this looks like data"),
        (CLEAN.replace("episode", "run"), "'run' divides the rows into 2 groups"),
        (CLEAN.replace("episode", "tank"), "No column is headed 'episode'"),
        (CLEAN.replace("x1", "x2"), "the states must be headed x1"),
        ("t;x;u\n0;1.250;1\n1;2.500;1", "line 2: '1.250' may hold decimals or thousands"),
        (HEADING, "no rows"),
        ('t,x,u,note\n0,1,1,\n0.1,1,1,5" pipe\n0.2,1,1,\n', "line 3: a quotation mark"),
        ('t,x,u,note\n0,1,1,"a\n0.1,1,1,\n0.2,1,1,b"\n0.3,1,1,', "line 2: a quotation mark"),
        ("".join(ROWS), "no row holds the expected headings"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_doubtful_files_are_refused_with_the_row_and_the_cause(read, content, message):
    with pytest.raises(fk.ProblemError, match=message):
        read(content)


@pytest.mark.parametrize("day", ["2020-01-0{}", '"Jan {}, 2020"', "{} Jan 2020 4:00 PM"])
def test_an_earlier_export_of_prices_is_not_taken_for_a_title(tmp_path, day):
    first, second, third = map(day.format, (1, 2, 3))
    path = tmp_path / "prices.csv"
    path.write_text(f"Date,Close\n{first},9\nDate,Close,Adj Close\n{second},8,8\n{third},7,7\n")
    with pytest.raises(fk.ProblemError, match=r"line 2: this looks like data.* on line 3"):
        fk.Prices.read(path)


def test_a_row_that_holds_no_step_is_reported(read):
    with pytest.warns(UserWarning, match="line 7: this is its episode's only row"):
        assert read(CLEAN + "3,0,1,1\n") == STEPS


def test_the_order_of_rows_does_not_change_the_fit(stock, stock_log):
    log = stock_log()
    ordered, shuffled = (
        fk.learn(stock, log),
        fk.learn(stock, log.sample(fraction=1, shuffle=True, seed=0)),
    )
    np.testing.assert_allclose(shuffled.band(0.3), ordered.band(0.3), rtol=1e-9)


PIECES = st.sampled_from([*',,,;\t \n\n\r"011.-%', "0.5", "nan", "# ", *ROWS])


@pytest.mark.filterwarnings("ignore:.*only row")
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(PIECES, max_size=14).map("".join))
def test_any_text_gives_finite_steps_or_a_problem_error(read, content):
    with contextlib.suppress(fk.ProblemError):
        steps = np.array(read(HEADING + content))
        assert np.isfinite(steps).all() and (steps[:, 1] > 0).all()
