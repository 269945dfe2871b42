"""Choosing the date and price columns of a table. Importing this module does not load JAX."""

import re
from collections.abc import Callable

from feynkac.core.errors import ProblemError, suggestion
from feynkac.core.headings import TICKER_LEVEL_NAMES, plain
from feynkac.core.numerals import is_number
from feynkac.core.sheets import Sheet

_DATE_HEADINGS = (
    *("date", "observationdate", "tradedate", "day", "datetime", "timestamp", "time"),
    "data",  # stooq.pl
)
_PRICE_HEADINGS = [
    re.compile(pattern)
    for pattern in (
        r"adj(usted)?(close|closing)?(price)?|(close|price)adj(usted)?",
        r"(?!.*(un|non)adj)(.*adj(usted)?clos.*|closeadj.*)",
        r"close(last|price)?|closingprice|zamkniecie",
        "price",
        "last",
        "value",
        r"(?!.*unadj).+adjusted",  # AAPL.Adjusted
        r"close.+|.+close",
    )
]
"""Patterns of normalised headings, in order of preference."""


def is_price_table_heading(heading: str) -> bool:
    """Return whether a normalised `heading` denotes dates or prices."""
    return heading in _DATE_HEADINGS or any(x.fullmatch(heading) for x in _PRICE_HEADINGS)


def find_date_column(sheet: Sheet) -> int:
    """Return the index of the column headed as dates in any header row, or else 0."""
    for heading in _DATE_HEADINGS:
        indices = [k for k, x in enumerate(sheet.header_labels) if heading in map(plain, x)]
        if len(indices) > 1:
            raise ProblemError(f"{sheet.name}: {len(indices)} columns are headed {heading!r}")
        if indices:
            return indices[0]
    return 0


def find_price_column(sheet: Sheet, date_index: int, column: str | None) -> int:
    """Return the index of the preferred price column among those that `column` matches."""
    candidates = {
        index: labels
        for index, labels in enumerate(sheet.header_labels)
        if labels and index != date_index and not (index == 0 and _is_level_names(labels))
    }
    if column is not None:
        candidates = _match_columns(sheet, candidates, column)
    for pattern in _PRICE_HEADINGS:
        preferred = {
            index: labels
            for index, labels in candidates.items()
            if any(pattern.fullmatch(plain(_strip_duplicate_suffix(x))) for x in labels)
        }
        if preferred:
            candidates = preferred
            break
    else:
        columns = zip(candidates, sheet.text(list(candidates)), strict=True)
        numeric = [k for k, cells in columns if any(map(is_number, filter(None, cells)))]
        candidates = {index: candidates[index] for index in numeric} or candidates
    if len(candidates) == 1:
        return next(iter(candidates))
    if not candidates:
        raise ProblemError(f"{sheet.name}: a column of dates and a column of prices are needed")
    names = [" ".join(labels) for labels in candidates.values()]
    if len(set(names)) == 1:
        raise ProblemError(f"{sheet.name}: {len(names)} columns are headed {names[0]!r}")
    raise ProblemError(
        f"{sheet.name}: say which `column` holds the prices, by its heading or ticker; the "
        f"candidates are {', '.join(names[:30])}"
    )


def _is_level_names(labels: tuple[str, ...]) -> bool:
    """Return whether these are the names of yfinance's header rows, ("Price", "Ticker")."""
    return any(label.casefold() in TICKER_LEVEL_NAMES for label in labels)


def _strip_duplicate_suffix(label: str) -> str:
    """pandas and Polars rename a second "Close" to "Close.1" and "Close_duplicated_0"."""
    return re.sub(r"\.\d+$|_duplicated_\d+$", "", label)


def _split_words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))


def _match_columns(
    sheet: Sheet, candidates: dict[int, tuple[str, ...]], column: str
) -> dict[int, tuple[str, ...]]:
    """Return the candidates that pass the strictest of these comparisons that any passes."""
    words = _split_words(column)

    def get_words(labels: tuple[str, ...]) -> set[str]:
        return _split_words(" ".join(map(_strip_duplicate_suffix, labels)))

    predicates: list[Callable[[tuple[str, ...]], bool]] = [
        lambda labels: column in labels,
        lambda labels: plain(column) in map(plain, labels),
        lambda labels: words == get_words(labels),
        lambda labels: bool(words) and words < get_words(labels),
    ]
    for predicate in predicates:
        if matches := {index: labels for index, labels in candidates.items() if predicate(labels)}:
            return matches
    known = {label for labels in list(candidates.values())[:100] for label in labels}
    raise ProblemError(f"{sheet.name}: no column is headed {column!r}. {suggestion(column, known)}")
