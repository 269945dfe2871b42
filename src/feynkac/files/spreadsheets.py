"""The CSV files that one problem file names."""

from pathlib import Path
from typing import Any

import numpy as np

from feynkac.core import tables
from feynkac.core.errors import ProblemError
from feynkac.files.schema import CsvFile


class Spreadsheets:
    """Reads each table once, so that a problem rebuilt later holds the same numbers."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._tables: dict[tuple[CsvFile, bool], tables.Table] = {}

    @classmethod
    def holding(cls, contents: list[Any]) -> Spreadsheets:
        """The tables that `contents` gave, with no folder from which to read more."""
        sheets = cls(None)
        sheets._tables = {(CsvFile(**file), square): table for file, square, table in contents}
        return sheets

    def contents(self) -> list[Any]:
        """Every table that was read."""
        return [
            (file.model_dump(), square, table) for (file, square), table in self._tables.items()
        ]

    def vector(self, csv: str, column: str | None) -> np.ndarray | None:
        """What was read from a file, if that was a vector."""
        read = [
            f for f, square in self._tables if (f.csv, f.column, square) == (csv, column, False)
        ]
        return next((x for file in read if (x := self.numbers(file, False)).ndim == 1), None)

    def numbers(self, file: CsvFile, symmetric: bool) -> np.ndarray:
        """A matrix, or a vector if the file holds one row or one column."""
        if (file, symmetric) not in self._tables:
            self._tables[file, symmetric] = self._read(file, symmetric)
        values = self._tables[file, symmetric].values
        return values.ravel() if 1 in values.shape and not symmetric else values

    def _read(self, file: CsvFile, symmetric: bool) -> tables.Table:
        if self._folder is None:
            raise ProblemError(f"{file.csv} was not saved with this problem")
        options = file.model_dump(exclude={"csv"})
        table = tables.read_table(self._folder / file.csv, symmetric=symmetric, **options)
        for (other_file, _), other in self._tables.items():
            if len(table.labels) == len(other.labels):
                tables.require_same_order(
                    f"in {file.csv}", table.labels, f"in {other_file.csv}", other.labels
                )
        return table
