import datetime
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

import feynkac as fk
from feynkac.learning.prices import Prices

pytestmark = pytest.mark.filterwarnings("error")

DAYS = np.arange("2001-01-02", "2001-03-01", dtype="datetime64[D]")
DAYS = DAYS[np.is_busday(DAYS)]
CLOSES = 1000 + np.arange(len(DAYS)) / 4


def price_file(spelling="%Y-%m-%d", heading="Date,Open,Adj Close", count=None):
    rows = zip(DAYS.astype(datetime.date)[:count], CLOSES, strict=False)
    return "\n".join([heading, *(f'"{day:{spelling}}",1,{close}' for day, close in rows)])


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "prices.csv").write_text(content)
        return Prices.read(tmp_path / "prices.csv", **options)

    return read


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%b-%Y", "%b %d, %Y"),
        *("%A, %d %B %Y", "%Y-%m-%dT00:00:00-05:00", "%m/%d/%Y 4:00 PM"),
    ],
)
def test_dates_in_any_spelling_and_order(read, spelling):
    heading, *rows = price_file(spelling).splitlines()
    prices = read("\n".join(["Daily close price by date", "", heading.upper(), *rows[::-1]]))
    assert (prices.dates == DAYS).all() and (prices.values == CLOSES).all()


def test_a_pandas_series_of_prices():
    assert (Prices.of(pd.Series(CLOSES, DAYS)[::-1]).values == CLOSES).all()


def test_a_day_that_could_be_a_month_is_not_guessed(read):
    content = price_file("%d/%m/%Y", count=9)
    with pytest.raises(fk.ProblemError, match="line 2: '02/01/2001' could be 2001-01-02 or"):
        read(content)
    assert (read(content, date_format="%d/%m/%Y").dates == DAYS[:9]).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2001-01-04", "2001-01-03", "line 4: the date repeats 2001-01-03, on line 3"),
        ("2001-01-04", "2001-13-04", "line 4: '2001-13-04' is not a date"),
        ("2001-01-04", "2010-01-04", "line 4: 2010-01-04 is 3232 days after"),
        ("1000.5", "1OOO.5", "line 4: 'Adj Close' holds '1OOO.5'"),
        ('"2001-01-04"', "", "line 4: '' is not a date"),
        ("1000.5", "100050", r"line 4 \(2001-01-04\).* factor of about 100,"),
        ("1000.5", "100.05", r"line 4 .* factor of about 10,"),
        ("Open", "Adj Close", "2 columns are headed 'Adj Close'"),
        ("1000.5", "0", "line 4: the price 0 is not positive"),
        ("Adj Close", "High", "say which `column` holds the prices"),
    ],
)
def test_doubtful_prices_are_refused_with_the_row(read, old, new, message):
    with pytest.raises(fk.ProblemError, match=message):
        read(price_file().replace(old, new))


def format_rows(header, row_format, closes=CLOSES, days=DAYS):
    """`row_format` has the fields `day`, `close` and `other`, a price that must not be chosen."""
    pairs = zip(days.astype(datetime.date), closes, strict=True)
    rows = [row_format.format(day=day, close=close, other=77.5) for day, close in pairs]
    return "\n".join([header, *rows, ""])


DOWNLOADS = {
    "yahoo": ("Date,Open,Close,Adj Close,Volume", "{day},{other},{other},{close},9"),
    "yahoo page": (
        "Date\tClose Close price adjusted for splits.\t"
        "Adj Close Adjusted close price adjusted for splits and dividend distributions.",
        "{day:%b %d, %Y}\t{other}\t{close:,.2f}",
    ),
    "yfinance download": ("Price,Close,Open\nTicker,NA,NA\nDate,,", "{day},{close},{other}"),
    "yfinance history": ("Date,Close,Dividends,Stock Splits", "{day} 00:00:00-05:00,{close},0,0"),
    "fred": ("observation_date,SP500", "{day},{close}"),
    "fred before 2025": ("DATE,SP500", "{day},{close}"),
    "stooq.pl": ("Data,Otwarcie,Zamkniecie,Wolumen", "{day},{other},{close},9"),
    "stooq bulk": (
        "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<CLOSE>",
        "ABC.US,D,{day:%Y%m%d},000000,{other},{close}",
    ),
    "nasdaq": ("Date,Close/Last,Volume,Open", "{day:%m/%d/%Y},${close},N/A,${other}"),
    "nasdaq with spaces": ("Date, Close/Last, Open", "{day:%m/%d/%Y}, ${close}, ${other}"),
    "quantmod": ("Index,ABC.Close,ABC.Adjusted", "{day},{other},{close}"),
    "unknown headings": ("Datum;Kurs;Notiz", "{day};{close};ok"),
    **{
        heading: (f"Date,Close,Adj Open,{heading}", "{day},{other},{other},{close}")
        for heading in ("Adjusted", "adjClose", "Close Adj", "Split-adjusted close")
    },
}


@pytest.mark.parametrize(("header", "row_format"), DOWNLOADS.values(), ids=DOWNLOADS)
def test_downloads_are_read_unedited(read, header, row_format):
    prices = read(format_rows(header, row_format, CLOSES[::-1], DAYS[::-1]))
    assert (prices.dates == DAYS).all() and (prices.values == CLOSES).all()


@pytest.mark.parametrize("marker", [".", "", "null"])
def test_rows_with_no_price_are_skipped_and_counted(read, marker):
    has_price = np.arange(len(DAYS)) % 20 != 10
    content = format_rows(
        "DATE,SP500", "{day},{close}", np.where(has_price, CLOSES.astype(str), marker)
    )
    with pytest.warns(UserWarning, match=r"skipped 2 row\(s\).*'SP500'; the first is line 12"):
        prices = read(content)
    assert (prices.dates == DAYS[has_price]).all() and (prices.values == CLOSES[has_price]).all()
    assert "2 row(s) skipped" in repr(prices[:30])


def create_ticker_frame():
    columns = pd.MultiIndex.from_product(
        [["Close", "Open"], ["LOW", "7203.T"]], names=["Price", "Ticker"]
    )
    return pd.DataFrame(np.outer(CLOSES, [2, 1, 3, 4]), pd.Index(DAYS, name="Date"), columns)


TICKER_LAYOUTS = {
    "by price": lambda frame: frame,
    "by ticker": lambda frame: frame.swaplevel(axis=1).sort_index(axis=1),
    "unnamed levels": lambda frame: frame.rename_axis(columns=[None, None]),
    "dates as a column": lambda frame: frame.reset_index(),
    "flattened": lambda frame: frame.set_axis(frame.columns.map("_".join), axis=1),
}


@pytest.mark.parametrize("transform", TICKER_LAYOUTS.values(), ids=TICKER_LAYOUTS)
def test_one_of_several_tickers_is_chosen_by_column(tmp_path, transform):
    frame = transform(create_ticker_frame())
    frame.to_csv(tmp_path / "tickers.csv")
    for source in (frame, tmp_path / "tickers.csv"):
        assert (Prices.read(source, column="7203.T").values == CLOSES).all()
        assert (Prices.read(source, column=("Open", "LOW")).values == 3 * CLOSES).all()
        with pytest.raises(fk.ProblemError, match=r"say which `column`.*7203\.T"):
            Prices.read(source)


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
def test_a_frame_that_holds_header_rows_as_data(read_csv):
    frame = read_csv(io.StringIO(create_ticker_frame().to_csv()))
    assert (Prices.read(frame, column="7203.T").values == CLOSES).all()
    with pytest.raises(fk.ProblemError, match="say which `column`"):
        Prices.read(frame)


def test_two_digit_years_are_in_the_past(read):
    days = np.busday_offset("1969-12-01", np.arange(len(DAYS)))
    assert (
        read(format_rows("Date,Close", "{day:%d-%b-%y},{close}", days=days)).dates == days
    ).all()


@pytest.mark.parametrize(
    ("weekmask", "expected"), [("1111100", 260.9), ("1111111", 365.25), ("0000100", 52.18)]
)
def test_the_frequency_follows_the_calendar(weekmask, expected):
    earlier = np.busday_offset("1990-01-05", np.arange(500), weekmask="1111110")
    later = np.busday_offset(earlier[-1], np.arange(1, 1001), "forward", weekmask=weekmask)
    prices = Prices(np.ones(1500), dates=np.append(earlier, later))
    assert prices[500:].per_year == pytest.approx(expected, rel=2e-3)


def test_a_closure_of_the_exchange_is_one_return():
    days = np.delete(np.busday_offset("2012-01-02", np.arange(1000)), range(900, 925))
    with pytest.warns(UserWarning, match="position 900: .* is 38 days after"):
        assert len(Prices.read(pl.DataFrame({"Date": days, "Close": 5.0}))) == 975


@pytest.mark.parametrize(
    ("factor", "message", "is_suspected"),
    [
        (1 / 2, "a split or an error by a factor of 2", True),
        (10, "a split or an error by a factor of 10", True),
        (0.62, "used as given", False),
    ],
)
def test_an_extreme_change_is_named_by_line_and_kept(read, factor, message, is_suspected):
    closes = CLOSES * np.where(np.arange(len(DAYS)) < 20, 1, factor)
    content = format_rows("Date,Close", "{day},{close}", closes[::-1], DAYS[::-1])
    with pytest.warns(UserWarning, match=rf"line 23 \(2001-01-30\).*{message}"):
        prices = read(content)
    assert (prices.values == closes).all()
    assert list(prices[5:].suspected_splits) == [15] * is_suspected
    assert (
        not prices[20:].suspected_splits and not read(content, check_jumps=False).suspected_splits
    )
