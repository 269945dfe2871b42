"""Writing tables that a spreadsheet can open safely. Importing this module does not load JAX."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from feynkac.core.numerals import is_number

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_text(columns: Mapping[str, Any]) -> str:
    """`csv_bytes`, decoded."""
    return csv_bytes(columns).decode()


def csv_bytes(columns: Mapping[str, Any]) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe, and so stays text."""
    series = [
        pl.Series(
            _inert(name),
            cells if isinstance(cells, np.ndarray) else [_inert(cell) for cell in cells],
            strict=False,
        )
        for name, cells in columns.items()
    ]
    buffer = io.BytesIO()
    pl.DataFrame(series).write_csv(buffer)
    return buffer.getvalue()


def numbered(name: str, values: Any) -> dict[str, np.ndarray]:
    """A column for each entry of an array's rows: x1, x2, ... or z1_1, z1_2, ..."""
    values = np.asarray(values)
    return {
        name + "_".join(str(k + 1) for k in index): values[(slice(None), *index)]
        for index in np.ndindex(values.shape[1:])
    }


def _inert(cell: Any) -> Any:
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if risky and not is_number(cell) else cell
