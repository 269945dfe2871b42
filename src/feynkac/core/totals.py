"""Recognising a table's totals row by its label and its values. This does not load JAX."""

import re

import numpy as np

TOTAL_LABEL = re.compile(
    r"(?i)\W*((.* |sub-?)?tota+l[es]?\b.*|sum|summ[ae]|som(me)?|suma|gesamt\w*|portfolio|"
    r"(over)?all( assets)?|combined|aggregate|合计|合計|итого)\W*"
)
"""A label that may denote a totals row. An asset can have such a name too."""

ROUNDED_SUM_RTOL = 2e-3
"""A spreadsheet sums its cells before it rounds them for display."""


def match_sum(terms: np.ndarray, total: np.ndarray, rtol: float = ROUNDED_SUM_RTOL) -> np.ndarray:
    """Return, per column, whether `total` is the nonzero sum of two or more rows of `terms`."""
    with np.errstate(all="ignore"):
        is_close = np.abs(np.nansum(terms, axis=0) - total) <= rtol * np.abs(total)
    return is_close & np.isfinite(total) & (total != 0) & (len(terms) > 1)
