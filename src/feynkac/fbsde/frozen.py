"""Paths of the decoupled problem that frozen fields leave, and the fields' error along them.

One compiled program, which reads the fields at a fixed number of points in float64, serves every
grid and sample. The rest is NumPy.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.compiling import program
from feynkac.core.paired_grids import build_time_grid
from feynkac.core.precision import on_host, precision
from feynkac.core.randomness import stream
from feynkac.fbsde.field import Field
from feynkac.fbsde.schemes import Reading, Rule, Scheme

SPACING = 1 / 128
"""In continuous time, second differences span this share of a step, and shrink with it."""
NUDGE = 1e-5
"""The relative change of y and z by which the equations are linearised."""
EXACT_NOISES = 16
TAIL_VARIANCE = 3.0
PROBES = 4
"""Directions in which u's Hessian is read at each step, with more Brownian motions than that."""


class Point(NamedTuple):
    """Where paths start."""

    time: float
    x: np.ndarray


class Walk(NamedTuple):
    """States at K + 1 times, with u, g and the residuals there. Axes start (time, path).

    Each state is read at its own `moment`, which in continuous time lies anywhere in its step.
    """

    times: np.ndarray
    moments: np.ndarray
    moves: np.ndarray
    x: np.ndarray
    value: np.ndarray
    payoff: np.ndarray
    defect: np.ndarray
    slip: np.ndarray

    @property
    def h(self) -> float:
        """The mean length of a step."""
        return (self.times[-1] - self.times[0]) / len(self.moves)

    @property
    def lengths(self) -> np.ndarray:
        """The length of each step."""
        return np.diff(self.times)

    @property
    def miss(self) -> np.ndarray:
        """g - u at the horizon."""
        return self.payoff[-1] - self.value[-1]

    @property
    def is_finite(self) -> bool:
        """Whether the paths stayed where the problem is defined, and did not explode."""
        return all(np.all(np.abs(part) < 1e100) for part in (self.x, self.defect, self.miss))

    def others(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """States from random times and paths."""
        return rng.choice(self.x.reshape(-1, self.x.shape[-1]), count)


class Seen(NamedTuple):
    """u, g and the reading at a batch of points."""

    value: Any
    payoff: Any
    reading: Reading


def root_mean_square(array: np.ndarray) -> np.ndarray:
    """Over all axes but the last."""
    return np.sqrt(np.mean(array.reshape(-1, array.shape[-1]) ** 2, axis=0))


def with_tails(moves: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Send every other pair of paths further, and give the weights that undo this.

    Good fields err mostly on rare paths, which training saw least and a plain sample would miss.
    """
    (_, rows, noises), span = moves.shape, times[-1] - times[0]
    fractions = np.diff(times)[:, None, None] / span
    variance = 1 + TAIL_VARIANCE / np.sqrt(noises)
    further = np.arange(rows)[:, None] // 2 % 2
    moves = moves + further * (np.sqrt(variance) - 1) * moves.sum(axis=0) * fractions
    distances = np.sum(moves.sum(axis=0) ** 2, axis=1) / span
    ratios = np.exp((distances * (1 - 1 / variance) - noises * np.log(variance)) / 2)
    return moves, 2 / (1 + ratios)


@program
def _see(field: Field, scheme: Scheme, *columns: Any) -> Seen:
    def one(t: Array, x: Array, move: Array, rule: Rule, dy: Array, dz: Array) -> Seen:
        value, shift = field.value(t, x), jnp.outer(dz, move)
        reading = scheme.read(field, t, x, value + dy, move, rule, shift)
        return Seen(value, field.problem.payoff(x), reading)

    return jax.vmap(one, (0 if scheme.continuous else None, 0, 0, 0, 0, 0))(*columns)


@dataclass(frozen=True, eq=False)
class Frozen:
    """Fields on a grid that has `steps` steps over their span: a named scheme's, or a proxy.

    In continuous time, the grid also contains the coefficients' `switch_times`.
    """

    field: Field
    steps: int
    continuous: bool
    switch_times: tuple[float, ...] = ()

    @property
    def rows(self) -> int:
        """The number of paths in a batch."""
        problem = self.field.problem
        size = max(problem.dimension, problem.noises, problem.dimension * problem.components / 128)
        return 256 if size <= 128 else 64

    @property
    def h(self) -> float:
        """The length of a step."""
        return self.field.span / self.steps

    @cached_property
    def scheme(self) -> Scheme:
        """What the fields are held to."""
        return Scheme(np.float64(self.h * (SPACING if self.continuous else 1)), self.continuous)

    @cached_property
    def _on_device(self) -> Field:
        with precision("float64"):
            return jax.device_put(on_host(self.field))

    def times(self, start: float) -> np.ndarray:
        """The grid from `start` to the horizon. Continuous time always gets all its steps."""
        horizon = self.field.problem.horizon
        if self.continuous:
            return build_time_grid(start, horizon, self.steps, self.switch_times)
        return np.linspace(start, horizon, round((horizon - start) / self.h) + 1)

    def moves(self, rng: np.random.Generator, times: np.ndarray, copies: int = 1) -> np.ndarray:
        """Brownian moves for `copies` like blocks of rows. Neighbouring rows are antithetic."""
        shape = (len(times) - 1, self.rows // (2 * copies), 1, self.field.problem.noises)
        deviations = np.sqrt(np.diff(times))[:, None, None, None]
        pairs = deviations * rng.standard_normal(shape) * [[1], [-1]]
        return np.tile(pairs.reshape(shape[0], -1, shape[-1]), (1, copies, 1))

    def moments(self, rng: np.random.Generator, times: np.ndarray, copies: int) -> np.ndarray:
        """When each path is read. At fixed nodes, whatever happens between them would be missed."""
        if not self.continuous:
            return times
        phases = rng.uniform(-0.5, 0.5, (len(times) - 1, self.rows // (2 * copies), 1)) * [1, -1]
        shares = 0.5 + np.tile(phases.reshape(len(phases), -1), copies)
        within = times[:-1, None] + np.diff(times)[:, None] * shares
        return np.vstack([within, np.full(self.rows, times[-1])])

    def rules(self, rng: np.random.Generator, copies: int = 1) -> Iterator[Rule]:
        """Rules for successive steps, in `copies` like blocks of rows."""
        noises = self.field.problem.noises
        most = PROBES if noises > EXACT_NOISES else EXACT_NOISES
        for nodes, weights in self.scheme.rules(rng, (self.rows // copies,), noises, most):
            yield Rule(np.tile(nodes, (copies, 1, 1)), np.tile(weights, (copies, 1)))

    def see(
        self,
        t: float | np.ndarray,
        x: np.ndarray,
        move: np.ndarray,
        rule: Rule,
        dy: np.ndarray | None = None,
        dz: np.ndarray | None = None,
    ) -> Seen:
        """Read a batch of points, with y shifted by `dy`, and Du sigma by `dz` times `move`."""
        zero = np.zeros((self.rows, self.field.problem.components))
        shifts = (zero if shift is None else shift for shift in (dy, dz))
        when = np.full(self.rows if self.continuous else (), t, np.float64)
        with precision("float64"):
            seen = _see(self._on_device, self.scheme, when, x, move, rule, *shifts)
        return jax.tree.map(np.asarray, seen)

    def glance(self, point: Point) -> Seen:
        """The same point in every row."""
        x, move = np.tile(point.x, (self.rows, 1)), np.zeros((self.rows, self.field.problem.noises))
        return self.see(point.time, x, move, next(self.rules(stream(0))))

    def walk(
        self,
        times: np.ndarray,
        start: np.ndarray,
        moves: np.ndarray,
        rng: np.random.Generator,
        copies: int = 1,
    ) -> Walk:
        """Euler steps from `start`: one point, or one for each row."""
        x, records = np.broadcast_to(start, (self.rows, start.shape[-1])), []
        moments, rules = self.moments(rng, times, copies), self.rules(rng, copies)
        lengths = np.diff(times, append=times[-1])
        for t, h, move in zip(moments, lengths, [*moves, 0 * moves[0]], strict=True):
            value, payoff, reading = self.see(t, x, move, next(rules))
            records.append((x, value, payoff, reading.defect, reading.slip))
            x = x + h * reading.drift + reading.shock
        states, values, payoffs, defects, slips = map(np.stack, zip(*records, strict=True))
        # Where the last defect has no use or no value, as at a kink, its neighbour stands in.
        defects[-1] = np.where(np.isfinite(defects[-1]), defects[-1], defects[-2])
        return Walk(times, moments, moves, states, values, payoffs, defects, slips)

    def wander(self, rng: np.random.Generator, start: Point) -> Walk:
        """A walk on fresh noise."""
        times = self.times(start.time)
        return self.walk(times, start.x, self.moves(rng, times), rng)

    def errors(self, walk: Walk, rules: Iterator[Rule]) -> np.ndarray:
        """For each path, an unbiased sample of Y - u at its start, to first order in that error.

        This is a step of Newton's method. An error in (y, z) acts through the driver, and also
        through the drift and the diffusion, which move the point at which u is next read.
        """
        error = walk.miss
        size = self.field.scales.size + root_mean_square(walk.value)
        for k, h in reversed(list(enumerate(walk.lengths))):
            hedged = error + walk.slip[k]
            point = (walk.moments[k], walk.x[k], walk.moves[k], next(rules))
            relative = np.max((np.abs(error) + np.abs(hedged)) / size, axis=1, keepdims=True)
            nudge = NUDGE / np.maximum(relative, 1e-100)
            nudged = self.see(*point, nudge * error, nudge * hedged / h).reading.defect
            error = error + h * (
                walk.defect[k] + (nudged - self.see(*point).reading.defect) / nudge
            )
        return error
