import io

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import feynkac as fk
from feynkac.cli.commands import app
from feynkac.core.exports import csv_text


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)))


@pytest.mark.parametrize(
    "text",
    [
        "t,x1,x2\n0,100,100\n1,130.5,90\n",
        "\ufeffMy spots\r\n\r\nX2;Note;Time;X1\r\n100;a;0;100\r\n;;;\r\n90;=1+1;1;130,5\r\n",
    ],
)
def test_eval_gives_the_solutions_own_figures(saved, tmp_path, text):
    (tmp_path / "points.csv").write_text(text, newline="")
    table = pl.read_csv(io.StringIO(run("eval", saved("exercise"), tmp_path / "points.csv").stdout))
    solution, point = fk.load(saved("exercise")), ([0, 1], [[100, 100], [130.5, 90]])
    np.testing.assert_array_equal(table["value"], solution.value(*point))
    np.testing.assert_array_equal(table["gradient1", "gradient2"], solution.gradient(*point))
    assert table["exercise"].to_list() == [False, True]


def test_eval_keeps_the_users_columns_as_text(saved, tmp_path):
    (tmp_path / "points.csv").write_text("trade,A,B,value\n=1+1,100,100,-3\n007,90,100,\n")
    options = ["--states", "A,B", "--time", "0", "--only", "value"]
    result = run("eval", saved("exercise"), tmp_path / "points.csv", *options)
    lines = [line.rsplit(",", 2)[0] for line in result.stdout.splitlines()]
    assert lines == ["trade,A,B,value_given", "'=1+1,100.0,100.0,-3", "007,90.0,100.0,"]
    assert "no error bar" in result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("t,x1,x2\n0,100,100\n9,100,100\n", "line 3: t must lie between"),
        ("t,x1,x2\n0,100,100\n0,-1,100\n", "line 3: x must be positive"),
        ("t,x1\n0,100\n", "needs 2"),
        ("x1,x2\n100,100\n", "--time"),
    ],
)
def test_eval_names_what_is_wrong(saved, tmp_path, text, cause):
    (tmp_path / "points.csv").write_text(text)
    result = run("eval", saved("exercise"), tmp_path / "points.csv")
    assert result.exit_code == 2 and cause in result.stderr and not result.stdout


def test_eval_of_a_market_and_of_a_game(saved, tmp_path):
    points, out = tmp_path / "points.csv", tmp_path / "out.csv"
    points.write_text("x1,x2,x3,w\n0.5,-0.2,-0.3,0.1\n")
    run("eval", saved("market"), points, "--time", 0.5, "--only", "trading_rate", "--out", out)
    rates = fk.load(saved("market")).trading_rate(0.5, [0.5, -0.2, -0.3], 0.1)
    assert pl.read_csv(out).row(0)[-4:-1] == tuple(rates)
    assert run("eval", saved("game"), points, "--time", 0.5, "--out", out).exit_code == 2
    result = run("eval", saved("game"), points, "--time", 0.5, "--only", "action")
    assert result.stdout.startswith("x1,x2,x3,w,action1_1,action2_1,action3_1,extrapolated\n")


def test_report_writes_a_page_and_keeps_an_old_one(saved, tmp_path):
    page = tmp_path / "page.html"
    assert run("report", saved("fit"), "--out", page, "--title", "<b>Q3</b>").exit_code == 0
    assert "&lt;b&gt;Q3" in page.read_text("utf-8")
    assert run("report", saved("fit"), "--out", page).exit_code == 2


def test_names_stay_text_in_a_spreadsheet():
    text = csv_text({"=cmd()": ["@x", " -1+a", "plain"], "n": [-1.5, 2, None]})
    assert text == "'=cmd(),n\n'@x,-1.5\n' -1+a,2.0\nplain,\n"


def test_a_fit_is_evaluated_at_a_lone_column_of_times(saved, tmp_path):
    (points := tmp_path / "times.csv").write_text("t\n0.25\n0.5\n")
    heading, *rows = run("eval", saved("fit"), points).stdout.splitlines()
    assert heading.startswith("t,parameter")
    assert [row.split(",")[0] for row in rows] == ["0.25", "0.5"]
