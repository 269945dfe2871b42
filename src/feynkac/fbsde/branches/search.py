"""A multi-start search for the stable solutions of the characteristic equations.

A branch is a fixed point of the Picard map on paths of x. Damped Picard iteration is attracted only
by the stable ones, which are the local minima of the action where one exists.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from feynkac.fbsde.branches.characteristics import (
    Characteristics,
    Paths,
    apply_picard_map,
    evaluate_variances,
)

MAX_ITERATION_COUNT = 120
TOLERANCE = 1e-6
MERGE_DISTANCE = 2e-3
"""Fixed points closer than this fraction of their displacement are one branch."""
LOG_RADII = np.linspace(-1, 7, 32)
"""log10 of the offsets of y along a ray, relative to the offset that moves x by one scale."""
ESCAPE_RADIUS = 1e8


class Branch(NamedTuple):
    """x (K + 1, d) and y (K + 1, k) on the search's grid.

    `is_regular` is False if the iteration stalled at a jump of a coefficient, as in a rarefaction
    fan. y is then that of one side of the jump.
    """

    x: np.ndarray
    y: np.ndarray
    is_regular: bool


@dataclass(frozen=True, eq=False)
class BranchSearch:
    """The search from the state `origin` at `times[0]`."""

    system: Characteristics
    times: np.ndarray
    origin: np.ndarray
    rng: np.random.Generator

    @property
    def start_count(self) -> int:
        """The number of paths that are iterated together."""
        return 64 if len(self.origin) + self.system.component_count <= 128 else 8

    @cached_property
    def noise_scale(self) -> np.ndarray:
        """The standard deviation that the noise at `origin` gives each coordinate."""
        midpoints = (self.times[1:] + self.times[:-1]) / 2
        variances = evaluate_variances(self.system, midpoints, self.origin)
        return np.sqrt(np.nan_to_num(variances, posinf=0) * np.ptp(self.times))

    @cached_property
    def scale(self) -> np.ndarray:
        """A positive length for each coordinate."""
        image = self._apply_map(self._repeat(np.tile(self.origin, (len(self.times), 1)))).x[0]
        scale = np.hypot(self.noise_scale, 1e-2 * np.nan_to_num(np.ptp(image, axis=0), posinf=0))
        return np.where(scale > 0, scale, 1e-2 * np.where(self.origin, np.abs(self.origin), 1))

    def search_near_origin(self) -> list[Branch]:
        """Return the branches that are reached from straight paths of the size of the noise."""
        fractions = (self.times - self.times[0])[:, None] / np.ptp(self.times)
        ends = self.scale * self.rng.standard_normal((self.start_count, 1, len(self.origin)))
        return self.merge_branches(self._iterate(self.origin + fractions * ends))

    def search_rays(self, base: np.ndarray) -> list[Branch]:
        """Return the branches that are reached from the paths that offsets of y steer off `base`.

        The range follows from the coefficients. The gain of a path is the ratio of its image's
        displacement to its own, and a branch lies where the gain falls through 1.
        """
        bases = self._repeat(base)
        phases = self.rng.uniform(0, LOG_RADII[1] - LOG_RADII[0], (self.start_count, 1))
        offsets, gains = self._draw_unit_offsets(bases) * 10**phases, []
        for log_radius in LOG_RADII:
            paths = self._apply_map(bases, offsets * 10**log_radius).x
            projection = self._dot(self._apply_map(paths).x - base, paths - base)
            gains.append(np.nan_to_num(projection / self._dot(paths - base, paths - base)))
        gains = np.array(gains)
        is_reached = np.pad(gains > 0.999, [(0, 1), (0, 0)])
        is_crossing = is_reached[:-1] & ~is_reached[1:]
        scores = 2 * is_crossing + (gains > 0.2) * self.rng.uniform(0.1, 1, gains.shape)
        radii = 10 ** LOG_RADII[scores.argmax(axis=0), None]
        return self.merge_branches(self._iterate(self._apply_map(bases, offsets * radii).x))

    def merge_branches(self, branches: list[Branch]) -> list[Branch]:
        """Return the first of each group of coinciding branches."""
        distinct: list[Branch] = []
        for branch in branches:
            threshold = MERGE_DISTANCE * (1 + self._norm(branch.x - self.origin))
            if all(self._norm(branch.x - other.x) > threshold for other in distinct):
                distinct.append(branch)
        return distinct

    def _draw_unit_offsets(self, bases: np.ndarray) -> np.ndarray:
        """Return offsets of y, in opposite pairs, that each move x by about one scale."""
        count, first = self.start_count // 2, int(self.system.is_extended)
        perturbed = bases + self.scale * self.rng.standard_normal(bases[:, :1].shape)
        sizes = np.nan_to_num(np.abs(self._apply_map(perturbed).y), posinf=0).mean(axis=(0, 1))
        directions = self.rng.standard_normal((count, len(sizes)))
        directions *= np.where(sizes > 1e-6 * sizes.max(), sizes / sizes.max(), 1)
        # Half of the rays move one component, which switches one of several independent shocks.
        axes = np.resize(self.rng.permutation(np.arange(first, len(sizes))), count // 2)
        directions[::2] = np.eye(len(sizes))[axes]
        directions = np.concatenate([directions, -directions])
        image, exponents = self._apply_map(bases).x, np.zeros((self.start_count, 1))
        for step in 16 / 2.0 ** np.arange(7):
            moved = self._apply_map(bases, directions * 10**exponents).x - image
            exponents += np.where(self._norm(moved) < 1, step, -step)[:, None]
        return directions * 10**exponents

    def _iterate(self, x: np.ndarray) -> list[Branch]:
        """Take Barzilai-Borwein steps within a trust radius, which keeps a path in its basin."""
        image, y = self._apply_map(x)
        residual, damping = image - x, np.ones(len(x))
        trust = 0.02 * (1 + self._norm(x - self.origin))
        for _ in range(MAX_ITERATION_COUNT):
            size, error = 1 + self._norm(x - self.origin), self._norm(residual)
            is_active = (np.minimum(error, trust) > TOLERANCE * size) & (size < ESCAPE_RADIUS)
            if not is_active.any():
                break
            step = np.where(is_active, np.minimum(damping, trust / error), 0)[:, None, None]
            step = step * residual
            x = x + step
            image, y = self._apply_map(x)
            previous, residual = residual, image - x
            change = previous - residual
            secant = self._dot(step, change) / self._dot(change, change)
            is_reversed = (self._dot(previous, residual) < 0) & (self._norm(residual) > error / 2)
            is_limited = damping * error >= trust
            trust = trust * np.where(is_reversed, 0.5, np.where(is_limited, 1.4, 1)) ** is_active
            damping = np.where(secant > 0, secant, np.inf)
        size, error = 1 + self._norm(x - self.origin), self._norm(residual)
        is_found = (np.minimum(error, trust) <= 100 * TOLERANCE * size) & (size < ESCAPE_RADIUS)
        return [
            Branch(x[index], y[index], bool(error[index] <= MERGE_DISTANCE * size[index]))
            for index in np.argsort(error / size)
            if is_found[index] and np.isfinite(y[index]).all()
        ]

    def _apply_map(self, x: np.ndarray, offsets: np.ndarray | None = None) -> Paths:
        if offsets is None:
            offsets = np.zeros((len(x), self.system.component_count))
        return apply_picard_map(self.system, self.times, x, offsets)

    def _repeat(self, path: np.ndarray) -> np.ndarray:
        return np.tile(path, (self.start_count, 1, 1))

    def _dot(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.einsum("...kd,...kd->...d", left, right) @ self.scale**-2 / len(self.times)

    def _norm(self, paths: np.ndarray) -> np.ndarray:
        return np.sqrt(self._dot(paths, paths))
