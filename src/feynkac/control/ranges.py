"""Finding the centre and the size of each action, by trying constant ones."""

import jax
import numpy as np

from feynkac.control.extremes import singular_ends, unbounded_error
from feynkac.control.leaps import Leap, leap_from
from feynkac.control.networks import Actor
from feynkac.control.paths import GROUP, GROUPS, Grid, Paths, Start, walk
from feynkac.control.scales import Ranges, Scales, Seating
from feynkac.control.system import System
from feynkac.core.precision import epsilon
from feynkac.core.randomness import draw_seed

SMALLEST, LARGEST = 1e-12, 1e14
_TRIPLES = GROUP // 3


def constant_actor(system: System, ranges: Ranges, seating: Seating | None, width: int) -> Actor:
    """The policy that always takes the central action."""
    scales = Scales.blank(np.asarray(system.x0), float(system.horizon), ranges, seating)
    return Actor.random(np.random.default_rng(0), scales, width)


class Prospector:
    """Tries constant actions on shared noise, to see how far each can usefully go."""

    def __init__(
        self, system: System, seating: Seating | None, width: int, rng: np.random.Generator
    ) -> None:
        self.system, self.rng = system, rng
        self.shape = (system.players, system.actions.size)
        self.distinct = self.shape[1] * (1 if seating else system.players)
        self._singular = singular_ends(system)
        ones = np.ones(self.shape)
        ranges = Ranges(0 * ones, ones, ones, np.zeros((2, self.shape[1])))
        self._actor = jax.device_put(constant_actor(system, ranges, seating, width))
        self._grid = Grid()

    def ranges(self) -> tuple[Ranges, np.ndarray]:
        """The ranges, and the total cost's second derivative in each constant action."""
        actions = self.system.actions
        centre = self._centre()
        if leap := self.leap(centre):
            centre = leap.action
        scale, curvature = self._newton_sizes(centre)
        if actions.has_one_scale:
            scale = np.full(self.shape, 1 / np.sqrt(actions.size + 3))
        room = np.abs(centre - np.stack([actions.low, actions.high])[:, None]).min(axis=1)
        softness = np.where(self._singular, np.minimum(room, scale.min(axis=0)) / 2, 0)
        return Ranges(centre, scale, scale, softness), curvature

    def leap(self, centre: np.ndarray | None = None) -> Leap | None:
        """A better constant action in another basin than the centre's, if one is seen."""
        centre = self._centre() if centre is None else centre
        return leap_from(centre, self.system, self._walk, self.rng)

    def _walk(self, actions: np.ndarray, twins: int) -> Paths:
        start = Start.of(self.system, self.rng, offset=actions, twins=twins)
        return walk(self.system, self._actor, self._grid, start, draw_seed(self.rng))

    def _costs(self, actions: np.ndarray, twins: int) -> np.ndarray:
        """Total costs of constant actions of shape (batches, GROUPS, GROUP, players, m)."""
        return np.array([self._walk(batch, twins).total for batch in actions], float)

    def _centre(self) -> np.ndarray:
        """The middle of the set. On half-lines, the furthest point that costs about the least."""
        actions = self.system.actions
        reaches = np.geomspace(SMALLEST, LARGEST, GROUP)
        rungs = np.array([np.broadcast_to(actions.middle(x), self.shape) for x in reaches])
        while True:
            costs = self._costs(rungs[None, None], GROUP)[0].sum(axis=-1)
            # A stiff drift overshoots on a coarse grid, whatever the action.
            if np.any(np.abs(costs).max(axis=0) < 1e25) or self._grid.per_block >= 128:
                break
            self._grid = Grid(8 * self._grid.per_block)
        with np.errstate(invalid="ignore"):
            means = np.nan_to_num(costs.mean(axis=0), nan=np.inf, posinf=np.inf, neginf=-np.inf)
        best = int(np.argmin(means))
        if np.all(rungs[0] == rungs[-1]) or means[best] == np.inf:
            return rungs[GROUP // 2]
        if means[best] == -np.inf or (best == GROUP - 1 and means[-1] < 2 * means[-2] < 0):
            raise unbounded_error(self.system, "it keeps improving as the action grows")
        close = means <= means[best] + 0.2 * costs[:, best].std() + 1e-3 * abs(means[best])
        beyond = np.append(np.flatnonzero(~close[best:]), min(GROUP // 2, GROUP - best))
        return rungs[best + max(beyond[0] - 1, 0)]

    def _newton_sizes(self, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far a path that knew its noise would move each action, approached from below."""
        actions = self.system.actions
        widest = np.resize(actions.high - actions.low, self.distinct) / 2
        widest = np.where(widest > 0, widest, 1.0)
        size, ceiling = np.minimum(SMALLEST, widest), np.minimum(LARGEST, widest)
        curvature, felt = np.zeros(self.distinct), np.zeros(self.distinct, bool)
        for _ in range(30):
            first, second, rounding = self._differences(centre, size)
            broken, seen = ~np.isfinite(first + second), second > rounding
            felt = np.where(broken, felt, first > rounding)
            curvature = np.where(seen & ~broken, second / size**2, curvature)
            ceiling = np.where(broken, size / 2, ceiling)
            newton = np.clip(0.7 * first / np.where(seen, second, 1), 1 / 30, 30)
            factor = np.where(broken, 1 / 8, np.where(seen, newton, np.where(felt, 10, 1000)))
            size, before = np.minimum(size * factor, ceiling), size
            if np.all(np.abs(np.log(size / before)) < np.log(1.9)):
                break
        if np.any(felt & (size >= LARGEST)):
            raise unbounded_error(
                self.system, "it changes in proportion to the action, however large"
            )
        # An action that gains nothing at first may do so once the others have moved.
        gain = curvature * size**2
        lifted = np.sqrt(0.05 * gain.mean() / np.where(curvature > 0, curvature, np.inf))
        size = np.minimum(np.where(size >= LARGEST, 1.0, np.maximum(size, lifted)), widest)
        return np.resize(size, self.shape), np.resize(curvature, self.shape)

    def _differences(self, centre: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, ...]:
        """Root-mean-square first and second differences in each action, and their rounding."""
        batches = -(-8 * self.distinct // (GROUPS * _TRIPLES))
        moved = np.arange(batches * GROUPS * _TRIPLES) % self.distinct
        offsets = np.zeros((len(moved), 3, centre.size))
        offsets[np.arange(len(moved)), :, moved] = size[moved, None] * np.array([0, 1, -1])
        actions = np.zeros((batches, GROUPS, GROUP, *self.shape)) + centre
        actions[:, :, : 3 * _TRIPLES] += offsets.reshape(batches, GROUPS, -1, *self.shape)
        costs = self._costs(actions, 3)[:, :, : 3 * _TRIPLES].reshape(len(moved), 3, -1)
        here, up, down = costs[np.arange(len(moved)), :, moved // self.shape[1]].T
        counted = np.isfinite(here)

        def typical(array: np.ndarray) -> np.ndarray:
            squares = np.bincount(moved, np.where(counted, array**2, 0))
            return np.sqrt(squares / np.maximum(np.bincount(moved, counted), 1))

        with np.errstate(invalid="ignore", over="ignore"):
            rounding = 200 * epsilon() * typical(here + up / 2) + 1e-30
            return typical(up - down) / 2, typical(up + down - 2 * here), rounding
