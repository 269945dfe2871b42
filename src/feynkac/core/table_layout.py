"""The separator, header row and label columns of a CSV matrix. This does not load JAX."""

import csv
import io
import re
from typing import NamedTuple

from feynkac.core.errors import ProblemError
from feynkac.core.headings import COMMENT_PREFIXES, SEPARATORS
from feynkac.core.numerals import is_number, is_value
from feynkac.core.texts import ENCODING_HINT

_LABEL_HEADING = re.compile(
    r"(?i)((asset|company)\W*)?(asset|name|ticker|symbol|label|id|code|isin|instrument|company)s?"
)
_VALUE_HEADING = re.compile(r"(?i)(spot|price|close|value|weight|vol|volatility|x0)s?\b")
_TENOR = re.compile(r"\d+[DWMYdwmy]")
_YEAR_OR_DATE = re.compile(r"(19|20)\d\d([01]\d[0-3]\d)?")
_MISTYPED_NUMBER = re.compile(
    r"\W*\d.*|[Ol\d.,]*\d[Ol\d.,]*|.*\d[.,]\d.*|(?i:about|approx|around|ca|circa|usd|eur|gbp)\W*\d.*"
)
"""Matches 1OO, l00, "100 USD" and "about 0.2", but not the headings x1 or "Spot 2026"."""
_DATE = re.compile(
    r"(?i)\d([-/.])\d\d?\1\d|(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
)
_HEADER_HINT = "Add header = true if the line is a header, or header = false if it is data"


class Row(NamedTuple):
    line: int
    cells: list[str]


def split_rows(text: str, decimal: str | None) -> tuple[str, list[Row]]:
    """Return the first separator that splits most rows of numbers, and the non-empty rows."""
    for separator in SEPARATORS:
        if separator in text and separator != decimal:
            rows = _parse_rows(text, separator)
            split = [row for row in rows if len(row.cells) > 1 and any(map(is_number, row.cells))]
            numeric = [row for row in rows if any(re.search(r"\d", cell) for cell in row.cells)]
            if separator == " " and any(is_number(" ".join(row.cells)) for row in split):
                break
            if 2 * len(split) > len(numeric) or (separator == "," and split):
                return separator, rows
    return ",", _parse_rows(text, "\t" if decimal == "," else ",")


def split_header(
    rows: list[Row], column: str | None, has_header: bool | None, max_cell_count: int
) -> tuple[list[str], list[Row]]:
    """Return the headings and equally long data rows, without titles, footnotes or empty columns.

    Args:
        rows: The non-empty rows of the file.
        column: A heading that the header is known to have.
        has_header: Whether there is a header row, or None to infer that.
        max_cell_count: The limit on the size of the padded table.
    """
    has_values = [any(map(is_value, row.cells)) for row in rows]
    if not any(has_values):
        raise ProblemError(f"no numbers were found. {ENCODING_HINT}")
    first, stop = has_values.index(True), len(rows) - has_values[::-1].index(True)
    # Text directly after the numbers may be a corrupt row; a footnote follows an empty line.
    while stop < len(rows) and rows[stop].line == rows[stop - 1].line + 1:
        stop += 1
    start = _find_first_row(rows, first, column, bool(has_header))
    block = _pad_rows(rows[start:stop], max_cell_count)
    title = rows[start] if start < first and _is_title(block[0]) else None
    if title:
        start += 1
        block = _pad_rows(rows[start:stop], max_cell_count)
    if has_header is None and start < first:
        _check_text_header(block)
        has_header = True
    elif has_header is None:
        has_header = len(block) > 1 and _has_numeric_header(block, column)
    if not has_header:
        if (
            title
            and len(title.cells) == len(block[0].cells) == 2
            and title.line + 1 == block[0].line
        ):
            cause = (
                "is a title or an asset with no value. Fill it in, or follow it by an empty line"
            )
            raise _create_cell_error(title, 0, cause)
        return [], block
    if len(block) == 1:
        raise ProblemError(f"header = true, but no row follows line {block[0].line}")
    headings, body = block[0].cells, block[1:]
    return headings, body[1:] if len(body) > 1 and _is_units_row(body) else body


def find_label_columns(headings: list[str], body: list[Row], reads_all: bool) -> list[int]:
    """Return the indices of text columns: leading ones, or any if the table has headings."""
    columns = list(zip(*(row.cells for row in body), strict=True))
    indices = [k for k, cells in enumerate(columns) if any(cells) and not any(map(is_value, cells))]
    if not any(headings[1:]):
        indices = [k for position, k in enumerate(indices) if position == k]
    elif _is_label_heading(headings[0]) or sorted(headings[1:]) == sorted(columns[0]):
        indices = sorted({0, *indices})
    for index in indices if reads_all else ():
        may_be_labels = (index == 0 and len(body) > 1) or (
            bool(headings) and _is_label_heading(headings[index])
        )
        may_be_labels |= all(map(_TENOR.fullmatch, columns[index]))
        if not may_be_labels and all(map(_is_mistyped_number, columns[index])):
            raise _create_cell_error(body[0], index, "is not a finite number")
    return indices


def _parse_rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [row for row in rows if any(row.cells) and not row.cells[0].startswith(COMMENT_PREFIXES)]


def _pad_rows(rows: list[Row], max_cell_count: int) -> list[Row]:
    """Drop the empty columns, and pad short rows with empty cells."""
    indices = sorted({index for row in rows for index, cell in enumerate(row.cells) if cell})
    if len(rows) * len(indices) > max_cell_count:
        raise ProblemError("its rows have very different lengths")
    return [Row(line, [x[k] if k < len(x) else "" for k in indices]) for line, x in rows]


def _find_first_row(
    rows: list[Row], first_value_index: int, column: str | None, has_header: bool
) -> int:
    """Return the index of the table's first row, which may precede the first row with a value.

    Text rows between the header and the first value are corrupt data, and must not be dropped.
    """
    if not first_value_index:
        return 0
    start = last = first_value_index - 1
    is_header = has_header or any(map(_VALUE_HEADING.match, rows[last].cells[1:]))
    while start and rows[start - 1].line == rows[start].line - 1 and not is_header:
        start -= 1
    for index in range(last, start - 1, -1):
        cells = [cell for cell in rows[index].cells if cell]
        has_column = column is not None and column.casefold() in map(str.casefold, cells)
        if has_column or (len(cells) > 1 and _LABEL_HEADING.fullmatch(cells[0])):
            return index
    lower, upper = rows[last].cells, rows[max(last - 1, start)].cells
    # "Alpha," or "Alpha,pending" below a complete row of distinct headings.
    is_below_header = start < last and lower[0] and len(set(upper)) == len(upper) == len(lower) > 1
    is_labelled = not is_value(rows[first_value_index].cells[0])
    if is_below_header and is_labelled and all(upper[1:]) and not _contains_row_labels(rows, last):
        return last - 1
    return last


def _contains_row_labels(rows: list[Row], index: int) -> bool:
    """Return whether a row repeats the label of the next one, as a square matrix's header does."""
    return rows[index + 1].cells[0] in rows[index].cells[1:]


def _is_label_heading(heading: str) -> bool:
    return not heading or _LABEL_HEADING.fullmatch(heading) is not None


def _is_mistyped_number(cell: str) -> bool:
    return _MISTYPED_NUMBER.fullmatch(cell[:60]) is not None and not _DATE.search(cell[:60])


def _find_value_columns(rows: list[Row]) -> list[int]:
    return [k for k in range(len(rows[0].cells)) if any(is_value(row.cells[k]) for row in rows)]


def _is_title(row: Row) -> bool:
    """Return whether `row` is one cell of text above a table of several columns."""
    return len(row.cells) > 1 and not any(row.cells[1:])


def _is_units_row(body: list[Row]) -> bool:
    first_cell, *other_cells = cells = body[0].cells
    if any(re.search(r"\d", cell) or is_value(cell) for cell in cells):
        return False
    is_unlabelled = not first_cell and any(other_cells) and not is_value(body[1].cells[0])
    return is_unlabelled or all(re.fullmatch(r"([(\[].*[)\]])?", cell) for cell in cells)


def _check_text_header(block: list[Row]) -> None:
    """Raise if the heading of the only value column may be a mistyped first value."""
    first_row, indices = block[0], _find_value_columns(block[1:])
    is_label_heading = len(first_row.cells) > 1 and _is_label_heading(first_row.cells[0])
    if (
        len(indices) == 1
        and not is_label_heading
        and _is_mistyped_number(first_row.cells[indices[0]])
    ):
        cause = "is not a finite number. Correct it, or add header = true if it is a heading"
        raise _create_cell_error(first_row, indices[0], cause)


def _has_numeric_header(block: list[Row], column: str | None) -> bool:
    """Decide whether a first row that holds numbers, such as "asset,2026", is a header."""
    (corner, *other_cells), body = block[0].cells, block[1:]
    first_column = [row.cells[0] for row in body]
    if column is not None and column.casefold() in map(str.casefold, block[0].cells):
        return True
    if other_cells and not is_value(corner):
        # A correlation matrix with a corrupt first cell also repeats its first row as a column.
        are_correlations = all(re.fullmatch(r"-?[01]?([.,]\d+)?|.*%", x) for x in other_cells)
        if sorted(other_cells) == sorted(first_column) and not are_correlations:
            return True
        has_row_labels = all(first_column) and not any(map(is_value, first_column))
        has_row_numbers = first_column == [str(number) for number in range(len(body))]
        if not corner and (has_row_numbers or has_row_labels):
            return True
    indices = [k for k, cell in enumerate(block[0].cells) if is_value(cell)]
    are_years = all(_YEAR_OR_DATE.fullmatch(block[0].cells[k]) for k in indices)
    has_label_heading = bool(other_cells) and _LABEL_HEADING.fullmatch(corner) is not None
    if are_years and has_label_heading:
        return True
    has_other_years = all(_YEAR_OR_DATE.fullmatch(row.cells[k]) for row in body for k in indices)
    if has_label_heading or (are_years and not has_other_years):
        raise _create_cell_error(block[0], indices[0], f"is a heading or a value. {_HEADER_HINT}")
    return False


def _create_cell_error(row: Row, index: int, cause: str) -> ProblemError:
    return ProblemError(f"cell {index + 1} on line {row.line}, {row.cells[index][:40]!r}, {cause}")
