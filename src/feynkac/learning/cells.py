"""Passes over the transitions in time order, a cell at a time."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from feynkac.learning.bases import ORDER, Layout
from feynkac.learning.model import ParametricModel
from feynkac.learning.moments import compute_moments
from feynkac.learning.transitions import (
    Step,
    Transitions,
    UndefinedError,
    at_rows,
    get_max_row_count,
    piece_starts,
)

CELLS = 50
_ROWS_PER_BLOCK = 32_768
_NODES = np.linspace(-1, 1, ORDER)
_INTERPOLATION = np.linalg.inv(np.vander(_NODES, increasing=True))


class Cell(NamedTuple):
    """A run of rows on which every basis function is one polynomial in time.

    Sums over a cell need only its powers of time, and just the zeroth if all its rows share one
    time. So a pass costs the same however many coefficients there are.
    """

    start: int
    stop: int
    centre: float
    radius: float
    lift: np.ndarray
    """From the coefficients to each unknown's polynomial: (unknowns, powers, coefficients)."""

    def powers(self, t: np.ndarray) -> np.ndarray:
        if self.radius == 0:
            return np.ones((1, self.stop - self.start))
        s = (t[self.start : self.stop] - self.centre) / self.radius
        square = s * s
        return np.stack([np.ones_like(s), s, square, square * s])


def by_powers(features: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """Each feature, of shape (rows,), times each of a cell's powers of time."""
    if len(powers) == 1:
        return features
    return (features[:, None] * powers).reshape(-1, features.shape[1])


class Cells:
    """Transitions cut into cells. Rows of one time stay together, so their order cannot matter."""

    def __init__(self, model: ParametricModel, data: Transitions, layout: Layout) -> None:
        self.model, self.data, self.layout = model, data, layout
        self._t = t = data.parameter_times
        # A cell needs many more rows than the 2 p (p + 1) terms of its baseline.
        wanted = max(len(t) // CELLS, 100 + 10 * model.unknowns * (model.unknowns + 1))
        knots = [piece_starts(t, model.horizon, basis.pieces) for basis in layout.bases]
        cuts = [
            start + (stop - start) * part // parts
            for start, stop in pairwise(np.unique(np.concatenate(knots)))
            for parts in [max((stop - start) // wanted, 1)]
            for part in range(parts)
        ]
        ends = np.append(np.unique(np.searchsorted(t, t[cuts])), len(t))
        first, last = t[ends[:-1]], t[ends[1:] - 1]
        centres, radii = (first + last) / 2, (last - first) / 2
        designs = layout.design((centres[:, None] + radii[:, None] * _NODES) / model.horizon)
        lifts = np.einsum("kn,cnjs->cjks", _INTERPOLATION, designs)
        self.cells = [
            Cell(start, stop, centre, radius, lift if radius else lift[:, :1].copy())
            for (start, stop), centre, radius, lift in zip(
                pairwise(ends), centres, radii, lifts, strict=True
            )
        ]

    def sweep(
        self, kernel: Callable[..., Any], coefficients: np.ndarray, *fixed: np.ndarray
    ) -> Iterator[tuple[Cell, np.ndarray, np.ndarray]]:
        """Each cell, its powers of time, and a column for each of its rows.

        That column is `kernel(model, *fixed, beta, row, moments)`.
        """
        unknowns, rows = self.model.unknowns, self.data.rows
        for block in self._blocks():
            start, stop = block[0].start, block[-1].stop
            powers = [cell.powers(self._t) for cell in block]
            beta = np.concatenate(
                [
                    each.T @ (cell.lift[:unknowns, :, : len(coefficients)] @ coefficients).T
                    for cell, each in zip(block, powers, strict=True)
                ]
            )
            values = self._evaluate_kernel(
                kernel, fixed, beta, self.data.select_rows(slice(start, stop))
            )
            if not np.isfinite(values).all():
                bad = np.isfinite(values).all(axis=1).argmin()
                raise UndefinedError(beta[bad], Step.of(rows[start + bad], self.data.states))
            for cell, each in zip(block, powers, strict=True):
                yield cell, each, values[cell.start - start : cell.stop - start].T.copy()

    def _evaluate_kernel(
        self,
        kernel: Callable[..., Any],
        fixed: tuple[np.ndarray, ...],
        beta: np.ndarray,
        data: Transitions,
    ) -> np.ndarray:
        chunk_size, chunks = get_max_row_count(self.model, data.rows), []
        for first in range(0, len(beta), chunk_size):
            part = slice(first, first + chunk_size)
            moments = compute_moments(self.model, beta[part], data.select_rows(part))
            chunks.append(
                at_rows(kernel, self.model, beta[part], data.rows[part], moments, fixed=fixed)
            )
        return np.concatenate(chunks)

    def _blocks(self) -> Iterator[list[Cell]]:
        block: list[Cell] = []
        for cell in self.cells:
            block.append(cell)
            if cell.stop - block[0].start >= _ROWS_PER_BLOCK or cell is self.cells[-1]:
                yield block
                block = []
