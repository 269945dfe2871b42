"""Dated prices from a CSV file or a data frame. Importing this module does not load JAX."""

from typing import Any, NamedTuple

import numpy as np

from feynkac.core.dates import read_dates
from feynkac.core.errors import ProblemError, warn
from feynkac.core.headings import plain
from feynkac.core.sheets import Sheet
from feynkac.learning.price_columns import (
    find_date_column,
    find_price_column,
    is_price_table_heading,
)

_MAX_HOLIDAY_DAYS = 15
_MAX_CLOSURE_FRACTION = 0.05
"""Of the whole history. More than this in long gaps means missing data or a mistyped date."""


class PriceTable(NamedTuple):
    """Prices in order of date, with the row of `sheet` that each came from."""

    values: np.ndarray
    dates: np.ndarray
    rows: np.ndarray
    sheet: Sheet
    skipped_row_count: int

    def format_location(self, index: int) -> str:
        return f"{self.sheet.name}, {self.sheet.where(self.rows[index])} ({self.dates[index]})"


def read_price_table(
    source: Any, column: str | tuple[str, ...] | None, date_format: str | None, decimal: str | None
) -> PriceTable:
    """Read the arguments of `Prices.read`. Rows with no price are skipped, with a warning."""
    if isinstance(column, tuple):
        column = " ".join(map(str, column))
    requested = None if column is None else plain(column)
    sheet = Sheet(source, lambda x: x == requested or is_price_table_heading(x), decimal)
    date_index = find_date_column(sheet)
    price_index = find_price_column(sheet, date_index, column)
    heading = " ".join(sheet.header_labels[price_index])
    rows, (values,), cells = sheet.read([price_index], date_index, (price_index, date_index))
    assert cells is not None
    has_price = ~np.isnan(values)
    if has_price.sum() < 2:
        raise ProblemError(f"{sheet.name}: {heading!r} holds {has_price.sum()} price(s)")
    skipped_rows, rows, values = rows[~has_price], rows[has_price], values[has_price]
    dates = read_dates(sheet, cells.filter(has_price), rows, date_format)
    if values.min() <= 0:
        index = np.argmax(values <= 0)
        raise sheet.fault(rows[index], f"the price {values[index]:g} is not positive")
    order = np.argsort(dates, kind="stable")
    table = PriceTable(values[order], dates[order], rows[order], sheet, len(skipped_rows))
    _check_gaps(table)
    if len(skipped_rows):
        warn(
            f"{sheet.name}: skipped {len(skipped_rows):,} row(s) with no price under {heading!r}; "
            f"the first is {sheet.where(skipped_rows[0])}"
        )
    return table


def _check_gaps(table: PriceTable) -> None:
    """Refuse repeated dates, and gaps that are too long for closures of an exchange."""
    _, dates, rows, sheet, _ = table
    gaps = np.diff(dates).astype(int)
    index = int(gaps.argmin() if gaps.min() == 0 else gaps.argmax())
    previous = f"{dates[index]}, on {sheet.where(rows[index])}"
    if gaps[index] == 0:
        raise sheet.fault(rows[index + 1], f"the date repeats {previous}")
    long_gaps = gaps[gaps > max(_MAX_HOLIDAY_DAYS, 3 * np.median(gaps))]
    cause = f"{dates[index + 1]} is {gaps[index]} days after {previous}"
    if long_gaps.sum() > _MAX_CLOSURE_FRACTION * gaps.sum():
        raise sheet.fault(
            rows[index + 1],
            f"{cause}; long gaps may span at most {_MAX_CLOSURE_FRACTION:.0%} of the history",
        )
    if len(long_gaps):
        warn(str(sheet.fault(rows[index + 1], f"{cause}; the gap counts as one return")))
