"""A pandas or Polars data frame as the cells of a `Sheet`. Importing this does not load JAX."""

from typing import Any

import numpy as np
import polars as pl

from feynkac.core.errors import ProblemError


def convert_frame(source: Any) -> tuple[list[list[str]], pl.DataFrame]:
    """Return the header rows, and numeric or text columns that are named by their indices."""
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.DataFrame):
        header_rows, columns = [source.columns], source.get_columns()
    elif hasattr(source, "iloc"):
        table = source.to_frame(str(source.name or "value")) if source.ndim == 1 else source
        if any(table.index.names) or table.index.dtype.kind in "MO":
            table = table.reset_index(allow_duplicates=True)
        header_rows = [
            [_format_heading(heading) for heading in table.columns.get_level_values(level)]
            for level in range(table.columns.nlevels)
        ]
        columns = [_convert_pandas_column(table.iloc[:, k]) for k in range(table.shape[1])]
    else:
        raise ProblemError(
            "expected a CSV path, or a pandas or Polars data frame; got " + type(source).__name__
        )
    if not columns:
        raise ProblemError("the data frame has no columns")
    return header_rows, pl.DataFrame({str(k): _cast_column(x) for k, x in enumerate(columns)})


def _format_heading(heading: Any) -> str:
    """pandas reads an empty header cell as "Unnamed: 0"."""
    return "" if str(heading).startswith("Unnamed: ") else str(heading)


def _convert_pandas_column(column: Any) -> pl.Series:
    if column.dtype.kind in "iuf":
        return pl.Series(
            column.to_numpy(np.float64, na_value=np.nan) if column.hasnans else column.to_numpy()
        )
    return pl.Series(column.astype(str).where(column.notna(), "").tolist(), dtype=pl.String)


def _cast_column(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric():
        return column.fill_nan(None) if column.dtype.is_float() else column
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
        return pl.repeat(str(column.dtype), len(column), eager=True)
    return column.cast(pl.String)
