"""The separator and header of a table with named columns. Importing this does not load JAX."""

import csv
import re
from collections.abc import Callable, Sequence
from itertools import accumulate, zip_longest
from typing import NamedTuple

from feynkac.core.errors import ProblemError
from feynkac.core.numerals import is_number, is_value
from feynkac.core.texts import ENCODING_HINT

SEPARATORS = ("\t", ";", "|", ",", " ")
PADDING = ' \t\r"\u00a0'
COMMENT_PREFIXES = ("# ", "```")
TICKER_LEVEL_NAMES = ("ticker", "symbols")
"""The first cell of the header row in which yfinance and pandas-datareader list tickers."""

_DATE = re.compile(r"(?i)([a-z]+\W+){0,2}\d+(st|nd|rd|th)?(\W*[a-z]{3,9}\W*|\W+)\d[\W\dtz]*[a-z]*")
"""Loosely: a weekday or a month, two or more groups of digits, and a time of day."""

type HeadingPredicate = Callable[[str], bool]


class Header(NamedTuple):
    """`headings` is the main header row. `labels` has each column's cells from all header rows."""

    headings: list[str]
    labels: list[tuple[str, ...]]

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[str]], is_expected: HeadingPredicate) -> Header:
        """Combine header rows. The main row is the first with the most expected headings."""
        columns = list(zip_longest(*rows, fillvalue=""))
        while len(columns) > 1 and not any(columns[-1]):
            columns.pop()
        padded_rows = [list(row) for row in zip(*columns, strict=True)]
        if len(rows) > 1 and any(map(_is_ticker_row, rows)):
            # A spreadsheet saves a merged cell only in the first of its columns.
            padded_rows[0][1:] = accumulate(padded_rows[0][1:], lambda left, cell: cell or left)
        headings = max(padded_rows, key=lambda row: _count_expected(row, is_expected))
        labels = [tuple(filter(None, column)) for column in zip(*padded_rows, strict=True)]
        return cls(headings, labels)


class FileLayout(NamedTuple):
    """The header occupies the lines from `first_line` to `last_line`, counted from 1."""

    separator: str
    header: Header
    first_line: int
    last_line: int


def plain(heading: str) -> str:
    """Remove case, punctuation and units: "Adj. Close ($)" becomes "adjclose"."""
    return re.sub(r"(?<=\w)\s*[(\[]\D+[)\]]$|[\W_]+", "", heading).casefold()


def detect_layout(file_name: str, lines: list[str], is_expected: HeadingPredicate) -> FileLayout:
    """Find the separator and the header rows in the first `lines` of a file."""
    location = _find_expected_row(lines, is_expected) or _find_row_above_data(lines)
    if location is None:
        first_line = next((line.strip() for line in lines if line.strip()), "")
        raise ProblemError(
            f"{file_name}: no row holds the expected headings; the file begins "
            f"{first_line[:60]!r}. {ENCODING_HINT}"
        )
    separator, index = location
    rows = [_split_line(line, separator) for line in lines]
    start = index
    if index and _is_upper_header_row(rows[index - 1], rows[index]):
        start -= 1
    stop = index + 1 + count_lower_header_rows(rows[index + 1 :], index + 1 - start)
    return FileLayout(separator, Header.from_rows(rows[start:stop], is_expected), start + 1, stop)


def count_lower_header_rows(rows: Sequence[Sequence[str]], upper_row_count: int) -> int:
    """Count the leading `rows` that continue a header: tickers, the index name, or units."""
    for count, row in enumerate(rows[:2]):
        # Only the index name, below a header of several rows, stands alone in its row.
        is_filled = any(row[1:]) or upper_row_count + count > 1
        if not (_is_ticker_row(row) or (is_filled and _is_text_row(row))):
            return count
    return len(rows[:2])


def contains_data(line: str, table_separator: str) -> bool:
    """Return whether `line` has a number beside another number or a date, with any separator."""
    if line.lstrip().startswith("#"):
        return False
    for separator in SEPARATORS:
        cells = list(filter(None, _split_line(line, separator)))
        value_count = sum(is_number(cell) or is_date_like(cell) for cell in cells)
        # Spaces also split a sentence, so at most one space-separated cell may be a word.
        is_sentence = separator == " " and len(cells) - value_count > (table_separator == " ")
        if value_count > 1 and any(map(is_number, cells)) and not is_sentence:
            return True
    return False


def is_date_like(cell: str) -> bool:
    return _DATE.fullmatch(cell[:60]) is not None


def _find_expected_row(lines: list[str], is_expected: HeadingPredicate) -> tuple[str, int] | None:
    """Return the separator and the index of the first line with the most expected headings."""
    best_count, location = 0, None
    for separator in SEPARATORS:
        if separator == " " and location:
            break
        for index, line in enumerate(lines):
            cells = _split_line(line, separator)
            count = _count_expected(cells, is_expected)
            if count > best_count and any(cells[1:]):
                best_count, location = count, (separator, index)
    if location is None and lines and _count_expected(_split_line(lines[0], ","), is_expected):
        return ",", 0
    return location


def _find_row_above_data(lines: list[str]) -> tuple[str, int] | None:
    """Locate a header in which no heading is an expected one."""
    index = next((k for k, line in enumerate(lines) if contains_data(line, ",")), 0) - 1
    for separator in SEPARATORS[:-1] if index >= 0 else ():
        cells = _split_line(lines[index], separator)
        if any(cells[1:]) and _is_text_row(cells):
            return separator, index
    return None


def _count_expected(cells: Sequence[str], is_expected: HeadingPredicate) -> int:
    return sum(is_expected(plain(cell)) for cell in cells if cell and "\0" not in cell)


def _is_ticker_row(cells: Sequence[str]) -> bool:
    return bool(cells) and cells[0].casefold() in TICKER_LEVEL_NAMES


def _is_text_row(cells: Sequence[str]) -> bool:
    """Return whether no cell is data. A leading digit is allowed in a ticker such as 7203.T."""
    return any(cells) and not any(
        is_value(cell) or is_date_like(cell) or re.match(r"(?!\d+\.[A-Z]+$)\W*\d", cell)
        for cell in cells
    )


def _is_upper_header_row(cells: Sequence[str], lower_cells: Sequence[str]) -> bool:
    if _is_ticker_row(lower_cells) or _is_ticker_row(cells):
        return any(cells[1:]) and len(cells) == len(lower_cells) and not any(map(is_number, cells))
    return len(cells) == len(lower_cells) and all(cells[1:]) and _is_text_row(cells)


def _split_line(line: str, separator: str) -> list[str]:
    reader = csv.reader([line[:100_000].rstrip()], delimiter=separator, skipinitialspace=True)
    return [cell.strip(PADDING) for cell in next(reader, [])]
