"""A history of prices, from a CSV file, a data frame or an array."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.learning import price_jumps

TRADING_DAYS = 252
_DAYS_PER_YEAR = 365.25


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Prices:
    """Prices in order of time. A slice of them is `Prices` too.

    Args:
        values: Positive prices.
        per_year: The number of returns a year. By default that of `dates`, or 252 without them.
        dates: One for each price, in increasing order.
        skipped_row_count: The number of rows of the source that had no price.
        suspected_splits: A message for each index at which the price may have split. By default
            the prices are searched for splits; `{}` declares that there are none.
    """

    values: np.ndarray
    per_year: float
    dates: np.ndarray | None
    skipped_row_count: int
    suspected_splits: Mapping[int, str]

    def __init__(
        self,
        values: Any,
        per_year: float | None = None,
        dates: Any = None,
        skipped_row_count: int = 0,
        suspected_splits: Mapping[int, str] | None = None,
    ) -> None:
        values = validation.finite_array("prices", values)
        if values.ndim != 1 or len(values) < 2:
            raise ProblemError(f"prices must have shape (n,) with n >= 2; got {values.shape}")
        if values.min() <= 0:
            index = np.argmax(values <= 0)
            raise ProblemError(
                f"prices must be positive; got {values[index]:g} at position {index}. For simple "
                "returns r, give cumprod(1 + r)"
            )
        if dates is not None:
            dates = _validate_dates(dates, len(values))
        if per_year is None:
            per_year = TRADING_DAYS if dates is None else _compute_frequency(dates)
        if suspected_splits is None:
            suspected_splits = price_jumps.check_jumps(values, "prices, position {}".format)
        vars(self).update(
            values=values,
            per_year=validation.positive("per_year", per_year),
            dates=dates,
            skipped_row_count=skipped_row_count,
            suspected_splits=suspected_splits,
        )

    @classmethod
    def read(
        cls,
        source: Any,
        *,
        column: str | tuple[str, ...] | None = None,
        date_format: str | None = None,
        decimal: str | None = None,
        check_jumps: bool = True,
    ) -> Prices:
        """The dated prices of a CSV file, or of a pandas or Polars data frame, in any order.

        Args:
            source: The path or the frame. Dates are under "Date", or in the first column.
            column: The heading or ticker of the prices, or both, as in "Open MSFT". By default
                the adjusted close, the close, "Price", or the only column besides the dates.
            date_format: Such as "%d/%m/%Y", if the day and the month could be confused.
            decimal: "." or ",", for a file whose numbers could be read with either.
            check_jumps: Whether to search for splits and misplaced decimal points.
        """
        from feynkac.learning.price_tables import read_price_table

        table = read_price_table(source, column, date_format, decimal)
        splits = price_jumps.check_jumps(table.values, table.format_location) if check_jumps else {}
        return cls(table.values, None, table.dates, table.skipped_row_count, splits)

    @classmethod
    def of(cls, source: Any) -> Prices:
        """`Prices`, something to `read`, or bare daily prices."""
        if isinstance(source, Prices):
            return source
        is_dated = hasattr(source, "iloc") and source.index.dtype.kind in "MO"
        is_table = hasattr(source, "collect") or hasattr(source, "columns")
        return (
            cls.read(source)
            if isinstance(source, str | PathLike) or is_table or is_dated
            else cls(source)
        )

    def excess_returns(self, rate: float) -> np.ndarray:
        """Simple returns less the interest of one step."""
        return self.values[1:] / self.values[:-1] - 1 - rate / self.per_year

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, part: slice) -> Prices:
        if not isinstance(part, slice) or part.step not in {None, 1}:
            raise ProblemError(f"prices take a slice such as [:1000]; got {part!r}")
        start, stop, _ = part.indices(len(self))
        dates, per_year = None if self.dates is None else self.dates[part], self.per_year
        if self.dates is not None and stop - start > 1:
            # The trading calendar can change within a history.
            per_year *= _compute_frequency(self.dates[part]) / _compute_frequency(self.dates)
        splits = {k - start: text for k, text in self.suspected_splits.items() if start < k < stop}
        return Prices(self.values[part], per_year, dates, self.skipped_row_count, splits)

    def __repr__(self) -> str:
        span = "" if self.dates is None else f" from {self.dates[0]} to {self.dates[-1]}"
        skipped = f", {self.skipped_row_count:,} row(s) skipped" * (self.skipped_row_count > 0)
        return f"Prices({len(self):,}{span}, {self.per_year:.4g} a year{skipped})"


def _validate_dates(dates: Any, price_count: int) -> np.ndarray:
    try:
        array = np.asarray(dates, "datetime64")
    except (TypeError, ValueError) as error:
        raise ProblemError(f"dates must be dates or ISO strings: {error}") from None
    if np.datetime_data(array.dtype)[0] == "generic":
        raise ProblemError(f"dates must be dates or ISO strings; got {np.asarray(dates).dtype}")
    if array.shape != (price_count,) or not (array[1:] > array[:-1]).all():
        raise ProblemError(
            f"dates must increase and have shape ({price_count},); got {array.shape}"
        )
    return array


def _compute_frequency(dates: np.ndarray) -> float:
    """Return the mean number of returns a year."""
    day_count = np.ptp(dates.astype("datetime64[s]")) / np.timedelta64(1, "D")
    return float((len(dates) - 1) * _DAYS_PER_YEAR / day_count)
