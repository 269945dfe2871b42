import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feynkac.core import tables
from feynkac.core.errors import ProblemError
from feynkac.core.sheets import Sheet

MATRIX = [[1, 0.35, -0.2], [0.35, 1, 0.125], [-0.2, 0.125, 1]]
BARE = "1,0.35,-0.2\n0.35,1,0.125\n-0.2,0.125,1\n"
LABELLED = ",A,B,C\nA,1,0.35,-0.2\nB,0.35,1,0.125\nC,-0.2,0.125,1\n"
GERMAN = LABELLED.replace(",", ";").replace(".", ",")
ASSETS = 'name,spot,sector,vol\nA,"1,250.50",Food,20%\nB,$98,Oil,35%\n'
SPOTS = "asset,spot\nA,100\nB,110.5\nC,140\n"


def relabelled(*labels):
    return LABELLED.translate(dict(zip(map(ord, "ABC"), labels, strict=True)))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def read(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tables.read_table(path, **options)

    return read


SAVED_FORMS = {
    "bare": BARE,
    "labelled": LABELLED,
    "named corner": "asset" + LABELLED,
    "headings only": "A,B,C\n" + BARE,
    "no corner": LABELLED[1:],
    "semicolons and decimal commas": GERMAN,
    "tabs": LABELLED.replace(",", "\t"),
    "spaces": BARE.replace(",", "   "),
    "excel": "\ufeffsep=;\r\n" + GERMAN.replace("\n", "\r\n"),
    "windows labels": relabelled("Nestlé", "B", "C").encode("cp1252"),
    "empty rows and columns": ";;;;\n;" + GERMAN.replace("\n", ";\n;;;;\n;"),
    "title and footnote": f"Correlations, June 2024\n\n{LABELLED}\nSource: risk desk\n",
    "comments": "# exported 2024\n" + BARE,
    "percentages": "100%,35%,-20%\n35%,100%,12.5%\n(20%),12.5%,100%\n",
    "typeset minus": BARE.replace("-", "\u2212"),
    "quoted decimal commas": '1,"0,35","-0,2"\n"0,35",1,"0,125"\n"-0,2","0,125",1\n',
    "pandas index": relabelled("0", "1", "2"),
    "numeric tickers": "code" + relabelled("7203", "6758", "IBM"),
    "tenors": relabelled("0.5", "1", "10"),
    "columns in another order": ",C,A,B\nA,-0.2,1,0.35\nB,0.125,0.35,1\nC,1,-0.2,0.125\n",
    "asset named Total": relabelled("A", "B", "Total"),
    "totals on both axes": (
        ",A,B,C,Sum\nA,1,0.35,-0.2,1.15\nB,0.35,1,0.125,1.475\nC,-0.2,0.125,1,0.925\n"
        "Sum,1.15,1.475,0.925,3.55\n"
    ),
    "code fence": f"```csv\n{LABELLED}```\n",
    "trailing minus": BARE.replace("-0.2", "0.2-"),
    "lower triangle": ",A,B,C\nA,1\nB,0.35,1,\nC,-0.2,0.125,1\n",
}


@pytest.mark.parametrize("content", SAVED_FORMS.values(), ids=SAVED_FORMS)
def test_saved_forms_read_like_the_clean_one(read, content):
    np.testing.assert_allclose(read(content, symmetric=True).values, MATRIX, rtol=1e-15)


SPOT_FORMS = {
    "year as heading": (SPOTS.replace("spot", "2026"), {}),
    "year below a title": ("Closing prices\n" + SPOTS.replace("spot", "2026"), {}),
    "year as column": ("fund,2025,2026\nA,1,100\nB,2,110.5\nC,4,140\n", {"column": "2026"}),
    "date as heading": ("2026-01-05\n100\n110.5\n140\n", {}),
    "pandas series": (SPOTS.replace("asset,spot", ",0"), {}),
    "declared header": ("2026\n100\n110.5\n140\n", {"header": True}),
    "declared data": ("asset,100\nB,110.5\nC,140\n", {"header": False}),
    "title without header": (SPOTS.replace("asset,spot", "2026 spots"), {}),
    "units row": (SPOTS.replace("spot\n", "spot\n,USD\n"), {}),
    "group headings": ("Holding,Market\n" + SPOTS, {}),
    "full-width digits": (SPOTS.replace("100", "\uff11\uff10\uff10"), {}),
    "total": (SPOTS + "Total:,350.5\n", {}),
    "rounded total after an empty row": (SPOTS + "\nPortfolio total,351\n", {}),
    "unlabelled total": (SPOTS + ",350.5\n", {}),
    "export details": ("Source,Bloomberg\n" + SPOTS.replace("asset", "fund"), {}),
    "total of another column": (
        "asset,spot,weight\nA,100,50%\nB,110.5,30%\nC,140,20%\nTotal,,100%\n",
        {"column": "spot"},
    ),
    "total column": ("A,B,C,Total\n100,110.5,140,350.5\n", {}),
    "declared total": ("100\n110.5\n140\n350.5\n", {"totals": True}),
    "asset named Total": (SPOTS.replace("B", "Total"), {}),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("content", "options"), SPOT_FORMS.values(), ids=SPOT_FORMS)
def test_headings_and_totals_do_not_become_entries(read, content, options):
    assert read(content, **options).values.ravel().tolist() == [100, 110.5, 140]


def test_a_last_entry_that_resembles_a_total_can_be_data(read):
    with pytest.warns(UserWarning, match="line 4, '140', labelled 'Total', is read as data"):
        assert read(SPOTS.replace("C", "Total")).labels == ("A", "B", "Total")
    assert read("0.1\n0.2\n0.2\n0.5\n", totals=False).values.shape == (4, 1)


def test_a_sheet_omits_its_totals_row(tmp_path):
    (tmp_path / "points.csv").write_text("name,t,x\n,years,USD\na,0.5,10\nb,1,25\nTotal,1.5,35\n")
    sheet = Sheet(tmp_path / "points.csv", {"t", "x"}.__contains__)
    assert sheet.read([2]).numbers[0].tolist() == [10, 25]
    assert sheet.text([0]) == [["a", "b"]]


def test_a_sheet_may_begin_with_the_bytes_of_a_zlib_signature(tmp_path):
    (tmp_path / "points.csv").write_text("x^2,t,x\n4,0,2\n9,1,3\n")
    sheet = Sheet(tmp_path / "points.csv", {"t", "x"}.__contains__)
    assert (sheet.headings[0], sheet.read([2]).numbers[0].tolist()) == ("x^2", [2, 3])


def test_columns_are_picked_by_heading(read):
    spots = read(ASSETS, column="Spot")
    assert (spots.values.tolist(), spots.labels) == ([[1250.5], [98]], ("A", "B"))
    assert read(ASSETS, column="vol").values.tolist() == [[0.2], [0.35]]


@pytest.mark.parametrize(
    ("content", "decimal", "expected"),
    [
        ("1.250;2.500", ".", [[1.25, 2.5]]),
        ("1.250;2.500", ",", [[1250, 2500]]),
        ("1.250;0.500", None, [[1.25, 0.5]]),
        ("1.250\n2.500", None, [[1.25], [2.5]]),
        ("0,25\n0,3", ",", [[0.25], [0.3]]),
        ("1,0\n0,1", ".", [[1, 0], [0, 1]]),
    ],
)
def test_decimal_marks(read, content, decimal, expected):
    assert read(content, decimal=decimal).values.tolist() == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (LABELLED.replace(",A,B,C", ",A,C,B"), {}, "'B' is number 2 among the rows but number 3"),
        (relabelled("A", "B", "A"), {}, "two rows are labelled 'A'"),
        (SPOTS + "Average,116\n", {}, "line 5, '116', labelled 'Average', looks like a summary"),
        ("A,1\nB,2\nTotal AB,3\nC,7\nD,9\n", {}, "line 3, '3', labelled 'Total AB', looks like"),
        ("Total,55\nShell,30\nBP,25\n", {}, "line 1, '55', labelled 'Total', looks like"),
        (SPOTS + "Yhteensä,350.5\n", {}, "line 5, '350.5', equals the sum"),
        ("100\n110.5\n140\n350.5\n", {}, "line 4, '350.5', equals the sum"),
        ("100,110.5,140,350.5\n", {}, "value 4 on line 1, '350.5', equals the sum"),
        ("Gold,2026\nSilver,24\n", {}, "cell 2 on line 1, '2026', is a heading or a value"),
        ("2026\n100\n110\n", {}, "cell 1 on line 1, '2026', is a heading or a value"),
        ("asset,1\nA,100\nB,110\n", {}, "cell 2 on line 1, '1', is a heading or a value"),
        ("1OO\n110\n120\n", {}, "cell 1 on line 1, '1OO', is not a finite number"),
        ("l00\n110\n120\n", {}, "cell 1 on line 1, 'l00'"),
        ("1OO,110,120\n", {}, "cell 1 on line 1, '1OO'"),
        ("A,B,C\n100,1l0,120\n", {}, "cell 2 on line 2, '1l0'"),
        ("A,1OO\nB,110\nC,120\n", {}, "cell 2 on line 1, '1OO'"),
        ("A,\nB,110\nC,120\n", {}, "cell 1 on line 1, 'A', is a title or an asset"),
        (SPOTS.replace("100", ""), {}, "value 1 on line 2 is empty"),
        (SPOTS.replace("100", "pending"), {}, "value 1 on line 2, 'pending'"),
        (SPOTS.replace("asset", "fund").replace("100", "1OO"), {}, "value 1 on line 2, '1OO'"),
        (
            LABELLED.replace("0.125,1", "#N/A,1"),
            {},
            "value 2 on line 4, '#N/A', is not a finite number",
        ),
        (LABELLED.replace(",0.125\n", "\n"), {}, "value 3 on line 3 is empty"),
        (BARE[1:], {}, "value 1 on line 1 is empty"),
        ("about 0.2\n0.3\n0.4", {}, "'about 0.2', is not a finite number"),
        ("0.2\n0.3\noops", {}, "'oops', is not a finite number"),
        ("1e999", {}, "line 1"),
        ("1.250;2.500", {}, "decimals or thousands"),
        ("vol\n0,25\n0,3", {}, "one number or two"),
        ("0,25;0,5;0.3", {}, "'0.3', is written unlike"),
        (ASSETS, {"column": "spots"}, "Did you mean 'spot'"),
        ("A,B\n", {}, "no numbers"),
        (BARE.encode("utf-16"), {}, "save it as UTF-8"),
    ],
)
def test_doubtful_files_are_refused_with_the_cause(read, content, options, message):
    with pytest.raises(ProblemError, match=message):
        read(content, **options)


def test_oversized_files_and_folders_are_not_opened(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(tables.MAX_TABLE_BYTES + 1)
    with pytest.raises(ProblemError, match="the limit is"):
        tables.read_table(tmp_path / "big.csv")
    with pytest.raises(ProblemError, match="there is no file"):
        tables.read_table(tmp_path)


PIECES = st.sampled_from([*',,;;\t \n\n\n\r"0112.-%(A', "0.5", "B", "nan", "# ", "Total"])
OPTIONS = {
    "column": st.sampled_from([None, "A"]),
    "header": st.none() | st.booleans(),
    "totals": st.none() | st.booleans(),
    "symmetric": st.booleans(),
}


@pytest.mark.filterwarnings("ignore:.*is read as data")
@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.lists(PIECES, max_size=24).map("".join), st.fixed_dictionaries(OPTIONS))
def test_any_text_gives_finite_numbers_or_a_problem_error(read, content, options):
    with contextlib.suppress(ProblemError):
        values = read(content, **options).values
        assert values.ndim == 2 and values.size and np.isfinite(values).all()
