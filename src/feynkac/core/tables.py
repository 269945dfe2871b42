"""Matrices and vectors from CSV files, as people and spreadsheets save them.

The separator, titles, labels and totals are inferred. An ambiguous file raises an error that names
the cell. Importing this module does not load JAX.
"""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from feynkac.core.errors import ProblemError, suggestion, warn
from feynkac.core.numerals import DECIMAL_MARKS, is_number, read_number
from feynkac.core.table_layout import Row, find_label_columns, split_header, split_rows
from feynkac.core.texts import read_text
from feynkac.core.totals import TOTAL_LABEL, match_sum

MAX_TABLE_BYTES = 64_000_000
"""About a 2,500 x 2,500 matrix at seven decimals."""

_SUMMARY_LABEL = re.compile(
    r"(?i)\W*(grand total|sub-?total|totals|sum|average|avg|mean|median)\W*"
)
"""Unlike "Total", these never name an asset."""
_MAX_SUMMED_COLUMNS = 20


@dataclass(frozen=True, eq=False)
class Table:
    """A matrix of finite numbers. Labels are empty where the file has none."""

    values: np.ndarray
    row_labels: tuple[str, ...]
    column_labels: tuple[str, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the entries of a vector, or of the coordinates of a matrix."""
        row_count, column_count = self.values.shape
        if row_count == column_count:
            return self.row_labels or self.column_labels
        return self.column_labels if row_count == 1 else self.row_labels


def read_table(
    path: Path,
    *,
    column: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    totals: bool | None = None,
    symmetric: bool = False,
) -> Table:
    """Read the numbers of a CSV file.

    Args:
        path: The file.
        column: The heading of the only column to read.
        decimal: "." or ",", for a file whose numbers could be read with either.
        header: Whether the table begins with a header row, where that is ambiguous.
        totals: Whether the table ends with a totals row, where that is ambiguous.
        symmetric: Whether a triangle stands for the whole matrix.
    """
    text = read_text(path, MAX_TABLE_BYTES)
    try:
        separator, rows = split_rows(text, decimal)
        headings, body = split_header(rows, column, header, MAX_TABLE_BYTES)
        if separator == "," and decimal is None and not any(headings[1:]):
            _reject_ambiguous_commas(body)
        label_indices = find_label_columns(headings, body, reads_all=column is None)
        if label_indices == [0] and len(headings) > 2 and all(headings[:-1]) and not headings[-1]:
            headings = ["", *headings[:-1]]  # R omits the corner cell.
        grid = _Grid.from_rows(headings, body, label_indices)
        if totals is not False:
            grid = _drop_totals(grid, path, bool(totals), column is None, symmetric)
        if column is not None:
            grid = grid.select_columns([_find_column(column, grid.column_labels, headings)])
        grid = _align_labels(grid, symmetric)
        if symmetric and grid.cells.shape[0] == grid.cells.shape[1]:
            grid.cells[:] = np.where(grid.cells == "", grid.cells.T, grid.cells)
        values = _parse_values(grid, decimal, prefers_point=separator == ",")
    except (ProblemError, csv.Error) as error:
        raise ProblemError(f"{path.name}: {error}") from None
    return Table(values, grid.row_labels, grid.column_labels if all(grid.column_labels) else ())


def require_same_order(
    source: str, labels: Sequence[str], other_source: str, other_labels: Sequence[str]
) -> None:
    """Raise `ProblemError` if a label has different indices in the two sequences."""
    indices = {label.casefold(): index for index, label in enumerate(other_labels) if label}
    for index, (label, other) in enumerate(zip(labels, other_labels, strict=True)):
        if label.casefold() != other.casefold() and label.casefold() in indices:
            raise ProblemError(
                f"labels are in different orders: {label!r} is number {index + 1} {source} but "
                f"number {indices[label.casefold()] + 1} {other_source}. Put both in one order"
            )


@dataclass(frozen=True)
class _Grid:
    """The unparsed numeric cells of a table, with each one's line and position among the values."""

    cells: np.ndarray
    lines: np.ndarray
    positions: np.ndarray
    row_labels: tuple[str, ...]
    column_labels: tuple[str, ...]

    @classmethod
    def from_rows(cls, headings: list[str], body: list[Row], label_indices: list[int]) -> _Grid:
        indices = [k for k in range(len(body[0].cells)) if k not in label_indices]
        if not indices:
            raise ProblemError("it holds labels but no numbers")
        cells = np.array([row.cells for row in body], dtype=object)
        lines, positions = np.broadcast_arrays(
            np.array([[row.line] for row in body]), np.arange(1, len(indices) + 1)
        )
        row_labels = tuple(cells[:, label_indices[0]]) if label_indices else ()
        column_labels = tuple(headings[k] for k in indices) if headings else ()
        return cls(cells[:, indices], lines, positions, row_labels, column_labels)

    def transpose(self) -> _Grid:
        arrays = self.cells.T, self.lines.T, self.positions.T
        return _Grid(*arrays, self.column_labels, self.row_labels)

    def select_rows(self, indices: Sequence[int]) -> _Grid:
        labels = tuple(self.row_labels[k] for k in indices) if self.row_labels else ()
        arrays = self.cells[indices], self.lines[indices], self.positions[indices]
        return _Grid(*arrays, labels, self.column_labels)

    def select_columns(self, indices: Sequence[int]) -> _Grid:
        return self.transpose().select_rows(indices).transpose()

    def format_location(self, row: int, column: int) -> str:
        return f"value {self.positions[row, column]} on line {self.lines[row, column]}"

    def format_cell(self, row: int, column: int) -> str:
        return f"{self.format_location(row, column)}, {self.cells[row, column][:40]!r}"


def _reject_ambiguous_commas(body: list[Row]) -> None:
    joined = [(row.line, ",".join(row.cells)) for row in body if any(row.cells[1:])]
    if joined and all(
        re.fullmatch(r"-?[\d.]*\d,\d+%?", text) and is_number(text) for _, text in joined
    ):
        raise ProblemError(
            f"{joined[0][1]!r} on line {joined[0][0]} could be one number or two; "
            'add decimal = "," for one, or decimal = "." for two'
        )


def _drop_totals(
    grid: _Grid, path: Path, is_declared: bool, reads_all: bool, symmetric: bool
) -> _Grid:
    """Drop the totals row and, if all columns are to be read, the totals column."""
    is_row_vector = len(grid.cells) == 1
    if is_declared and grid.cells.size == 1:
        raise ProblemError("totals = true, but the table has only one value")
    if is_declared and not is_row_vector:
        grid = grid.select_rows(range(len(grid.cells) - 1))
    elif not is_row_vector:
        grid = _drop_totals_row(grid, path, symmetric)
    if is_declared and is_row_vector:
        return grid.select_columns(range(grid.cells.shape[1] - 1))
    if reads_all and (is_row_vector or grid.column_labels):
        return _drop_totals_row(grid.transpose(), path, symmetric).transpose()
    return grid


def _drop_totals_row(grid: _Grid, path: Path, symmetric: bool) -> _Grid:
    """A totals row needs both a label that allows one, and values that are the other rows' sums."""
    row_count = len(grid.cells)
    labels = grid.row_labels or ("",) * row_count
    cells = grid.cells[:, :_MAX_SUMMED_COLUMNS]
    readings = [np.array([_parse_cells(row, mark) for row in cells]) for mark in DECIMAL_MARKS]
    values = max(readings, key=lambda reading: np.isfinite(reading).sum())
    # One column of a correlation matrix can match by chance, since its entries cancel.
    combine = np.all if symmetric else np.any
    candidates = [k for k, label in enumerate(labels) if TOTAL_LABEL.fullmatch(label)]
    is_last_unlabelled = not labels[-1] and any(labels) and all(labels[:-1])
    may_end_with_total = is_last_unlabelled or row_count - 1 in candidates
    if may_end_with_total and combine(match_sum(values[:-1], values[-1])):
        return grid.select_rows(range(row_count - 1))
    hint = "Remove it, or add totals = false if it is data"
    for index, label in enumerate(labels if row_count > 2 else ()):
        terms = chain([values[index + 1 :]], (values[start:index] for start in range(index)))
        is_subtotal = index in candidates and any(
            combine(match_sum(rows, values[index])) for rows in terms
        )
        if is_subtotal or (_SUMMARY_LABEL.fullmatch(label) and index):
            raise ProblemError(
                f"{grid.format_cell(index, 0)}, labelled {label!r}, looks like a summary. {hint}"
            )
    if row_count > 3 and not symmetric and match_sum(values[:-1], values[-1], 1e-9).all():
        raise ProblemError(
            f"{grid.format_cell(-1, 0)}, equals the sum of the values before it; add totals = true "
            "if it is a total, or totals = false if it is data"
        )
    if may_end_with_total and labels[-1] not in grid.column_labels:
        warn(
            f"{path.name}: {grid.format_cell(-1, 0)}, labelled {labels[-1]!r}, is read as data "
            "since it is not the sum of the values before it. Add totals = true or totals = false"
        )
    return grid


def _find_column(column: str, labels: Sequence[str], headings: Sequence[str]) -> int:
    indices = [k for k, label in enumerate(labels) if label.casefold() == column.casefold()]
    if len(indices) > 1:
        raise ProblemError(f"{len(indices)} columns are headed {column!r}")
    if not indices and column.casefold() in map(str.casefold, headings):
        raise ProblemError(f"the column {column!r} holds no numbers")
    if not indices:
        hint = suggestion(column, filter(None, labels))
        raise ProblemError(f"no column is headed {column!r}. {hint}")
    return indices[0]


def _align_labels(grid: _Grid, symmetric: bool) -> _Grid:
    """Check the labels. The columns of a symmetric matrix are put in the order of its rows."""
    row_labels, column_labels = grid.row_labels, grid.column_labels
    column_labels = column_labels if all(column_labels) else ()
    for labels, axis_name in ((row_labels, "row"), (column_labels, "column")):
        seen: set[str] = set()
        for label in filter(None, labels):
            if label in seen:
                raise ProblemError(f"two {axis_name}s are labelled {label!r}")
            seen.add(label)
    if symmetric and row_labels and sorted(row_labels) == sorted(column_labels):
        return grid.select_columns([column_labels.index(label) for label in row_labels])
    if len(row_labels) == len(column_labels):
        require_same_order("among the rows", row_labels, "among the columns", column_labels)
    return grid


def _parse_cells(cells: np.ndarray, mark: str) -> np.ndarray:
    """Return NaN for a cell that is not a number."""
    return np.array([read_number(cell, mark) for cell in cells], dtype=float)


def _parse_values(grid: _Grid, decimal: str | None, prefers_point: bool) -> np.ndarray:
    """Parse all cells with one decimal mark. `prefers_point` settles 1.250 as a decimal."""
    readings: list[np.ndarray] = []
    for mark in decimal or DECIMAL_MARKS:
        readings.append(np.full(grid.cells.shape, np.nan))
        for values, cells in zip(readings[-1], grid.cells, strict=True):
            values[:] = _parse_cells(cells, mark)
            if np.isnan(values).any():
                break
        if prefers_point and np.isfinite(readings[0]).all():
            break
    complete = [reading for reading in readings if np.isfinite(reading).all()]
    if not complete:
        best = max(readings, key=lambda reading: np.isfinite(reading).sum())
        row, column = np.argwhere(~np.isfinite(best))[0].tolist()
        if not (cell := grid.cells[row, column]):
            raise ProblemError(
                f"{grid.format_location(row, column)} is empty; every row needs "
                f"{best.shape[1]} number(s)"
            )
        cause = "written unlike the other numbers" if is_number(cell) else "not a finite number"
        raise ProblemError(f"{grid.format_cell(row, column)}, is {cause}")
    if (differs := complete[0] != complete[-1]).any():
        row, column = np.argwhere(differs)[0].tolist()
        raise ProblemError(
            f"{grid.format_cell(row, column)}, may hold decimals or thousands; "
            'add decimal = "." or decimal = ","'
        )
    return complete[0]
