"""Named columns of a long table: a CSV file as people save it, or a pandas or Polars data frame.

Polars reads the cells. This module infers the decimal mark, and names the row of any cell that
cannot be parsed. Importing it does not load JAX.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from feynkac.core.data_frames import convert_frame
from feynkac.core.errors import ProblemError, suggestion
from feynkac.core.headings import (
    COMMENT_PREFIXES,
    PADDING,
    Header,
    HeadingPredicate,
    contains_data,
    count_lower_header_rows,
    detect_layout,
    plain,
)
from feynkac.core.numerals import DECIMAL_MARKS, MISSING, is_number, read_number
from feynkac.core.tables import MAX_TABLE_BYTES
from feynkac.core.texts import open_text, read_text
from feynkac.core.totals import TOTAL_LABEL, match_sum

MAX_ROWS = 50_000_000
_HEAD_LINE_COUNT = 300
_ROW, _OVERFLOW = "row", "overflow"


class Columns(NamedTuple):
    """`numbers` has an array for each column, with NaN for an empty cell."""

    rows: np.ndarray
    """The line number or position of each row, for `Sheet.fault`."""
    numbers: list[np.ndarray]
    labels: pl.Series | None


class Sheet:
    """A table whose columns are found by heading. Empty rows, comments and totals are skipped.

    Args:
        source: A path or a data frame.
        is_expected: Whether the caller knows a normalised heading. The row with the most known
            headings is the main header row, and no data may lie above it.
        decimal: "." or ",", for a file whose numbers could be read with either.

    Attributes:
        headings: The main header row.
        header_labels: For each column, its cells in all rows of a multi-row header.
    """

    def __init__(
        self, source: Any, is_expected: HeadingPredicate, decimal: str | None = None
    ) -> None:
        if decimal not in {None, *DECIMAL_MARKS}:
            raise ProblemError(f'decimal must be "." or ","; got {decimal!r}')
        self._decimal, self._separator = decimal, ","
        self._path: Path | None = None
        if isinstance(source, str | PathLike):
            self.name, self._row_noun = Path(source).name, "line"
            header, cells = self._scan_file(Path(source), is_expected)
        else:
            self.name, self._row_noun = "the data frame", "the row at position"
            header, cells = _scan_frame(source, is_expected)
        self.headings, self.header_labels = header
        first_cell = pl.col("0").cast(pl.String).fill_null("")
        stripped_text = pl.col(pl.String).str.strip_chars(PADDING).replace("", None)
        self._cells = cells.with_columns(stripped_text).filter(
            pl.any_horizontal(pl.exclude(_ROW).is_not_null()),
            *(~first_cell.str.starts_with(prefix) for prefix in COMMENT_PREFIXES),
        )

    def find(self, *names: str) -> int | None:
        """Return the index of the first of these headings that the table has."""
        normalised = list(map(plain, self.headings))
        for name in names:
            indices = [k for k, heading in enumerate(self.headings) if heading == name]
            indices = indices or [k for k, h in enumerate(normalised) if h == plain(name)]
            if len(indices) > 1:
                raise ProblemError(f"{self.name}: {len(indices)} columns are headed {name!r}")
            if indices:
                return indices[0]
        return None

    def require(self, *names: str) -> int:
        """Like `find`, but raise `ProblemError` if the table has none of `names`."""
        if (index := self.find(*names)) is None:
            hint = suggestion(names[0], filter(None, self.headings[:30]))
            raise ProblemError(f"{self.name}: no column is headed {names[0]!r}. {hint}")
        return index

    def numbered(self, letter: str, role: str, hint: str = "") -> list[int]:
        """Return the indices of the columns x1, x2, ..., or x0, x1, ..., or of a single x."""
        matches = [re.fullmatch(rf"{letter}(\d+)", plain(h)) for h in self.headings]
        numbered = sorted((int(match[1]), index) for index, match in enumerate(matches) if match)
        unnumbered = self.find(letter)
        if unnumbered is not None and not numbered:
            return [unnumbered]
        numbers = [number for number, _ in numbered]
        if unnumbered is None and numbers and numbers[0] <= 1 and (np.diff(numbers) == 1).all():
            return [index for _, index in numbered]
        raise ProblemError(
            f"{self.name}: the {role} must be headed {letter}1, {letter}2, ... or just {letter}"
            f"{hint}; the headings are {', '.join(self.headings[:30])}"
        )

    def where(self, row: int) -> str:
        return f"{self._row_noun} {row}"

    def fault(self, row: int, cause: str) -> ProblemError:
        """Return an error that names the source and `row`."""
        return ProblemError(f"{self.name}, {self.where(row)}: {cause}")

    def read(
        self, indices: Sequence[int], label: int | None = None, optional: Collection[int] = ()
    ) -> Columns:
        """Read numeric columns and a `label` column. Only `optional` ones may have empty cells."""
        if len({*indices, label}) <= len(indices):
            raise ProblemError(f"{self.name}: one column has been given two roles")
        schema = self._cells.collect_schema()
        text_names = [str(index) for index in indices if schema[str(index)] == pl.String]
        mark = self._infer_decimal_mark(text_names)
        selection = [pl.col(_ROW)]
        selection += [
            _cast_numbers(str(k), mark if str(k) in text_names else None) for k in indices
        ]
        selection += [pl.col(str(label))] * (label is not None)
        row_checks = self._build_row_checks() if _OVERFLOW in schema else {}
        selection += [flag.fill_null(False).alias(cause) for cause, flag in row_checks.items()]
        table = self._collect(self._cells.select(selection).head(MAX_ROWS + 1))
        if not 0 < len(table) <= MAX_ROWS:
            found = f"over {MAX_ROWS:,} rows, which is the limit" if len(table) else "no rows"
            raise ProblemError(f"{self.name} has {found}")
        rows = table[_ROW].to_numpy()
        for cause in row_checks:
            if table[cause].any():
                raise self.fault(rows[table[cause].to_numpy().argmax()], cause)
        labels = None if label is None else table[str(label)]
        numbers = [self._parse_formatted(table[str(k)], rows, mark, k in optional) for k in indices]
        if self._ends_with_totals(rows, numbers):
            self._cells = self._cells.filter(pl.col(_ROW) != rows[-1])
            rows, numbers = rows[:-1], [column[:-1] for column in numbers]
            labels = None if labels is None else labels[:-1]
        if (
            label is not None
            and label not in optional
            and labels is not None
            and labels.has_nulls()
        ):
            row = rows[labels.is_null().to_numpy().argmax()]
            raise self.fault(row, f"{self.headings[label]!r} is empty")
        return Columns(rows, numbers, labels)

    def text(self, indices: Sequence[int]) -> list[list[str | None]]:
        """Read columns as they were written, row for row with those of `read`."""
        table = self._collect(self._cells.select(pl.col(str(k)).cast(pl.String) for k in indices))
        return [column.to_list() for column in table.get_columns()]

    def _ends_with_totals(self, rows: np.ndarray, numbers: list[np.ndarray]) -> bool:
        """Return whether the last row is labelled as a total, and sums one of the columns."""
        if not any(match_sum(column[:-1], column[-1]) for column in numbers):
            return False
        cells = self._collect(self._cells.filter(pl.col(_ROW) == rows[-1])).row(0)
        return any(isinstance(cell, str) and TOTAL_LABEL.fullmatch(cell) for cell in cells)

    def _build_row_checks(self) -> dict[str, pl.Expr]:
        """Return expressions that flag a malformed row of a file, keyed by the error message."""
        column_count, cells = len(self.headings), pl.col(pl.String).str
        contains_rows = cells.contains(r"[\r\n]") & (
            cells.count_matches(self._separator, literal=True) >= column_count - 1
        )
        has_overflow = pl.col(_OVERFLOW).is_not_null()
        return {
            "a quotation mark encloses the rows after it": pl.any_horizontal(contains_rows),
            f"there are more cells than the {column_count} headings": has_overflow,
        }

    def _parse_formatted(
        self, column: pl.Series, rows: np.ndarray, mark: str, is_optional: bool
    ) -> np.ndarray:
        """Parse the cells that Polars could not cast, such as 1,234.5 or 30%, one by one."""
        values, heading = column.to_numpy(writable=True), self.headings[int(column.name)]
        indices = np.flatnonzero(
            ~np.isfinite(values) & ~(column.is_null().to_numpy() & is_optional)
        )
        if not len(indices):
            return values
        cells = self._collect(self._cells.select(pl.col(column.name).cast(pl.String)))
        for index, cell in zip(indices, cells.to_series().gather(indices), strict=True):
            if cell is None:
                raise self.fault(rows[index], f"{heading!r} is empty")
            number = read_number(cell, mark)
            if number is not None and np.isfinite(number):
                values[index] = number
            elif is_optional and MISSING.fullmatch(cell):
                values[index] = np.nan
            else:
                has_other_mark = number is None and is_number(cell)
                cause = (
                    "written unlike the other numbers" if has_other_mark else "not a finite number"
                )
                raise self.fault(rows[index], f"{heading!r} holds {cell[:40]!r}, which is {cause}")
        return values

    def _infer_decimal_mark(self, names: list[str]) -> str:
        """Take the mark from the first rows. If commas separate the cells, prefer a point."""
        if self._decimal or not names:
            return self._decimal or "."
        votes: Counter[str] = Counter()
        ambiguous = None
        is_filled = pl.any_horizontal(pl.col(names).str.contains(r"\d"))
        head = self._collect(self._cells.select(_ROW, *names).filter(is_filled).head(200))
        for row, *cells in head.rows():
            for cell in filter(None, cells):
                point, comma = (read_number(cell, mark) for mark in DECIMAL_MARKS)
                if (point is None) != (comma is None):
                    votes["." if comma is None else ","] += 1
                elif point != comma and (self._separator != "," or "," in cell):
                    ambiguous = ambiguous or (row, cell)
        if ambiguous and not votes:
            row, cell = ambiguous
            cause = f'{cell!r} may hold decimals or thousands; give decimal as "." or ","'
            raise self.fault(row, cause)
        return "," if votes[","] > votes["."] else "."

    def _collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        try:
            return query.collect(engine="streaming")
        except (pl.exceptions.PolarsError, OSError) as error:
            if self._path is not None:
                with open_text(self._path) as file:
                    for number, line in enumerate(file, 1):
                        if line.count('"') % 2 and number > self._last_header_line:
                            raise self.fault(number, "a quotation mark is unmatched") from None
            reason = str(error).partition("\n")[0][:200]
            raise ProblemError(f"{self.name} cannot be read as a table: {reason}") from None

    def _scan_file(self, path: Path, is_expected: HeadingPredicate) -> tuple[Header, pl.LazyFrame]:
        with open_text(path) as file:
            head, newline = list(islice(file, _HEAD_LINE_COUNT)), file.newlines
        self._separator, header, first_line, last_line = detect_layout(self.name, head, is_expected)
        self._path, self._last_header_line = path, last_line
        for number, line in enumerate(head[: first_line - 1], 1):
            if contains_data(line, self._separator):
                raise self.fault(
                    number,
                    f"this looks like data, but the headings are below it, on line {first_line}. "
                    "Keep one row of headings, at the top; if this is a title, begin it with '# '",
                )
        source: Path | bytes = path.absolute()
        # Polars takes every space for a separator, and a leading "x^" for zlib's signature.
        if self._separator == " " or head[0].startswith("x^"):
            text = read_text(path, MAX_TABLE_BYTES).replace("x^", "__", count=head[0][:2] == "x^")
            source, newline = re.sub(r"(?m)^ +| +(?= |$)", "", text).encode(), "\n"
        cells = pl.scan_csv(
            source,
            has_header=False,
            separator=self._separator,
            skip_lines=last_line - 1,
            schema=dict.fromkeys([*map(str, range(len(header.headings))), _OVERFLOW], pl.String),
            eol_char="\r" if newline == "\r" else "\n",
            encoding="utf8-lossy",
            truncate_ragged_lines=True,
            missing_columns="insert",
            glob=False,
        )
        return header, cells.with_row_index(_ROW, last_line).filter(pl.col(_ROW) > last_line)


def _scan_frame(source: Any, is_expected: HeadingPredicate) -> tuple[Header, pl.LazyFrame]:
    """A frame read from a file with a multi-row header holds the lower header rows as data."""
    header_rows, frame = convert_frame(source)
    head = [["" if x is None else str(x).strip(PADDING) for x in row] for row in frame[:2].rows()]
    count = count_lower_header_rows(head, len(header_rows))
    header = Header.from_rows([*header_rows, *head[:count]], is_expected)
    return header, frame.lazy().with_row_index(_ROW).slice(count)


def _cast_numbers(name: str, mark: str | None) -> pl.Expr:
    """Cast a column to floats: null for an empty cell, and NaN for a formatted or invalid one."""
    cell = pl.col(name)
    digits = cell.str.replace_many([".", ","], ["?", "."]) if mark == "," else cell
    number = digits.cast(pl.Float64, strict=False).fill_null(np.nan)
    return pl.when(cell.is_not_null()).then(number).alias(name)
