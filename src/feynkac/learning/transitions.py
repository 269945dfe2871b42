"""Observed steps of the system, and compiled functions of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from feynkac.core import validation
from feynkac.core.batching import in_batches
from feynkac.learning.batched import Batched
from feynkac.learning.model import ParametricModel

SCHEMES = ("continuous", "euler")
_MAX_BATCH_SIZE = 2048


class Step(NamedTuple):
    """One transition or, with rows along the first axis, many."""

    t: Any
    dt: Any
    x: Any
    dx: Any
    u: Any

    @classmethod
    def of(cls, rows: Any, states: int) -> Step:
        x, dx = rows[..., 2 : 2 + states], rows[..., 2 + states : 2 + 2 * states]
        return cls(rows[..., 0], rows[..., 1], x, dx, rows[..., 2 + 2 * states :])


class EnsembleOptions(NamedTuple):
    """How to simulate a transition's moments."""

    substep_count: int
    difference_steps: np.ndarray
    """For derivatives in each unknown. A standard error smooths over a discontinuous drift."""


def compute_parameter_times(t: np.ndarray, dt: np.ndarray, scheme: str) -> np.ndarray:
    """The time at which each transition reads beta(t). The midpoint is second-order accurate."""
    return np.ascontiguousarray(t) if scheme == "euler" else t + dt / 2


@dataclass(frozen=True)
class Transitions:
    """Rows of [t, dt, x, dx, u], in order of `parameter_times`."""

    rows: np.ndarray
    states: int
    episodes: int
    scheme: str
    episode_indices: np.ndarray
    row_numbers: np.ndarray | None = None
    """In a log, the number of the row at which each transition ends."""
    format_row_number: Callable[[int], str] = str
    ensemble: EnsembleOptions | None = None
    """If given, the continuous scheme simulates paths in place of solving moment equations."""

    @property
    def steps(self) -> Step:
        return Step.of(self.rows, self.states)

    @cached_property
    def parameter_times(self) -> np.ndarray:
        return compute_parameter_times(self.steps.t, self.steps.dt, self.scheme)

    @cached_property
    def episode_order(self) -> np.ndarray:
        """The indices of the transitions by episode, and by time within an episode."""
        return np.argsort(self.episode_indices, kind="stable")

    def select_rows(self, indices: np.ndarray | slice) -> Transitions:
        return replace(
            self,
            rows=self.rows[indices],
            episode_indices=self.episode_indices[indices],
            row_numbers=None if self.row_numbers is None else self.row_numbers[indices],
        )

    def add_episodes(self, rows: np.ndarray, episode_indices: np.ndarray) -> Transitions:
        """These transitions and those of further episodes, whose indices count from 0."""
        merged = replace(
            self,
            rows=np.vstack([self.rows, rows]),
            episodes=self.episodes + int(episode_indices.max()) + 1,
            episode_indices=np.append(self.episode_indices, self.episodes + episode_indices),
        )
        return merged.sort_rows()

    def sort_rows(self) -> Transitions:
        return self.select_rows(np.argsort(self.parameter_times, kind="stable"))

    def subsample_rows(self, count: int) -> Transitions:
        """At most `count` rows, evenly spaced."""
        return self.select_rows(slice(None, None, -(-len(self.rows) // count)))

    def format_locations(self, indices: np.ndarray) -> str:
        """Where the first three of these transitions end, for a message."""
        if self.row_numbers is not None:
            return ", ".join(map(self.format_row_number, self.row_numbers[indices[:3]]))
        return ", ".join(
            f"t = {self.rows[index, :2].sum():g} of episode {self.episode_indices[index] + 1}"
            for index in indices[:3]
        )


class UndefinedError(ArithmeticError):
    """The model's functions are not finite at some transition."""

    def __init__(self, beta: np.ndarray, step: Step) -> None:
        point = {"beta": beta, "t": step.t, "x": step.x, "u": step.u}
        super().__init__(", ".join(f"{n} = {validation.summary(v)}" for n, v in point.items()))


def piece_starts(t: np.ndarray, horizon: float, pieces: int) -> np.ndarray:
    """The first row of each piece of a spline, and the number of rows, for times in order."""
    # A time that rounding has put just short of a knot belongs with that knot.
    knots = horizon * (np.arange(1, pieces) / pieces - 1e-7)
    return np.concatenate([[0], np.searchsorted(t, knots), [len(t)]])


def at_rows(
    kernel: Callable[..., Any],
    model: ParametricModel,
    beta: np.ndarray,
    rows: np.ndarray,
    *columns: Any,
    fixed: tuple[np.ndarray, ...] = (),
) -> Any:
    """`kernel(model, *fixed, beta, row, *columns)` for any number of rows, by one program."""
    function, (leaves, structure) = Batched(kernel, model, *fixed), jax.tree.flatten(columns)

    def evaluate_batch(beta: np.ndarray, rows: np.ndarray, *leaves: np.ndarray) -> Any:
        return function(beta, rows, *jax.tree.unflatten(structure, leaves))

    batch_size = min(get_max_row_count(model, rows), _MAX_BATCH_SIZE)
    return in_batches(evaluate_batch, batch_size, beta, rows, *leaves)


def get_max_row_count(model: ParametricModel, rows: np.ndarray) -> int:
    """The number of rows whose moments and derivatives may be held in memory at once."""
    return max(2**22 // (rows.shape[1] ** 2 * model.unknowns), 4)
