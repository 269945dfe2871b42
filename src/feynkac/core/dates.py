"""A column of past dates in any common format. Importing this module does not load JAX."""

import datetime

import numpy as np
import polars as pl

from feynkac.core.sheets import Sheet

_FORMATS = [
    "%Y-%m-%d",
    "%Y%m%d",
    "%Y-%B-%d",
    *(f"{start}-{year}" for year in ("%Y", "%y") for start in ("%d-%m", "%m-%d", "%d-%B", "%B-%d")),
]
_TIME_OF_DAY = r"[T\s]+\d{1,2}:\d\d.*$"
_WEEKDAY = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W*"
_SPREADSHEET_EPOCH = -25_569
"""Day 0 of spreadsheet serial dates, in days since 1970."""


def read_dates(
    sheet: Sheet, cells: pl.Series, rows: np.ndarray, date_format: str | None = None
) -> np.ndarray:
    """Parse `cells` to `datetime64[D]`. All formats that fit every row must give the same dates."""
    cells = cells.cast(pl.String).fill_null("")
    if date_format is not None:
        candidates = [_parse_dates(cells, date_format)]
    else:
        normalised = _normalise_dates(cells)
        candidates = [_parse_dates(normalised, pattern) for pattern in _FORMATS]
        serials = normalised.str.extract(r"^(\d{5})$").cast(pl.Int32) + _SPREADSHEET_EPOCH
        candidates.append(serials.cast(pl.Date))
    complete = [dates.to_numpy() for dates in candidates if not dates.has_nulls()]
    if not complete:
        best = min(candidates, key=lambda dates: dates.null_count())
        index = int(best.is_null().to_numpy().argmax())
        is_outlier = best.null_count() < len(cells)
        cause = "in the other rows' format" if is_outlier else "in a known format; give date_format"
        raise sheet.fault(rows[index], f"{cells[index][:40]!r} is not a date {cause}")
    if (differs := complete[0] != complete[-1]).any():
        index = int(differs.argmax())
        raise sheet.fault(
            rows[index],
            f"{cells[index]!r} could be {complete[0][index]} or {complete[-1][index]}; give "
            "date_format, such as '%d/%m/%Y' or '%m/%d/%Y'",
        )
    return complete[0]


def _normalise_dates(cells: pl.Series) -> pl.Series:
    """Remove times, weekdays and ordinal suffixes, and join the remaining fields with hyphens."""
    cells = cells.str.replace(_TIME_OF_DAY, "").str.replace(_WEEKDAY, "").str.replace(r"\.0$", "")
    cells = cells.str.replace(r"(\d)(st|nd|rd|th)\b", "${1}").str.replace(r"(?i)sept\b", "sep")
    return cells.str.replace_all(r"^\W+|\W+$", "").str.replace_all(r"\W+", "-")


def _parse_dates(cells: pl.Series, pattern: str) -> pl.Series:
    """Return null where `pattern` does not fit. A two-digit year is never a future year."""
    try:
        dates = cells.str.to_date(pattern, strict=False)
    except pl.exceptions.PolarsError:
        return pl.Series([None] * len(cells), dtype=pl.Date)
    if "%y" in pattern:
        is_future = (dates.dt.year() > datetime.date.today().year).fill_null(False)
        dates = dates.dt.offset_by("-100y").zip_with(is_future, dates)
    # %Y would take "04" for the year 4.
    return dates.set(~dates.dt.year().is_between(1600, 2400).fill_null(False), None)
