"""Audit: measure, by nested simulation, what one step of exact policy iteration would gain.

At a random point of a path, take a chord from the policy's action to another. The critic gives
the Hamiltonian along it, and inner paths measure the critic's error between its two ends. The best
point of the chord is the gain in that direction. Directions are conjugate, so their gains add up.
"""

from enum import IntEnum
from typing import NamedTuple

import jax
import numpy as np

from feynkac.control.chords import (
    FRACTIONS,
    HOLD,
    REPLICATES,
    Rise,
    branches,
    conjugate_directions,
    feasible_chords,
    feasible_lengths,
    own_hessians,
)
from feynkac.control.networks import Policy
from feynkac.control.paths import GROUP, GROUPS, TIMES, Grid, Paths, Start, walk
from feynkac.control.residuals import Equation, read
from feynkac.core.randomness import draw_seed

_TWINS = np.arange(GROUP, dtype=np.int32) // len(FRACTIONS)


class Column(IntEnum):
    """What one group of audited points gives, for each player. Means are integrals over time."""

    GAIN = 0
    """What she would gain by her own best response."""
    INNER_NOISE = 1
    """What inner noise had added to that."""
    SPILLOVER = 2
    """What the others' best responses would add to her cost."""


class Auditor(NamedTuple):
    """A policy and its critic, with what is needed to audit them."""

    equation: Equation
    policy: Policy
    grid: Grid
    memory: float
    """The time over which paths forget where they were."""
    directions: np.ndarray
    """(heads, m, m): each head's directions, in rows."""
    alike: np.ndarray
    """For each player, her class of those with equal costs."""
    rounds: int = 1
    """Batches of inner paths at each point."""

    @classmethod
    def of(
        cls,
        equation: Equation,
        policy: Policy,
        grid: Grid,
        memory: float,
        alike: np.ndarray,
        rng: np.random.Generator,
    ) -> Auditor:
        """Find directions that are conjugate under the mean curvature of the Hamiltonian."""
        system, scales = equation.system, equation.critic.scales
        scale = np.asarray(scales.ranges.scale, float)[: scales.heads]
        width = np.asarray(system.actions.high - system.actions.low, float)
        directions = np.ones((scales.heads, 1, 1))
        if system.actions.size > 1:
            paths = walk(system, policy, grid, Start.of(system, rng), draw_seed(rng))
            given = (paths.time[0], paths.point[0, :, 0], paths.action[0, :, 0], draw_seed(rng))
            hessians = np.nan_to_num(np.asarray(own_hessians(equation, *given), float), posinf=0)
            directions = conjugate_directions(hessians * scale[:, :, None] * scale[:, None])
        # Where the Hamiltonian is not convex, the best action may be at the far end of the set.
        scale = np.where(width < 6 * scale, np.maximum(width, scale), scale)
        return cls(equation, policy, grid, memory, directions * scale[:, None], alike)

    def samples(self, batch: int, rng: np.random.Generator) -> np.ndarray:
        """Shape (GROUPS, columns, classes)."""
        system, sizes = self.equation.system, np.bincount(self.alike)
        outer = walk(system, self.policy, self.grid, Start.of(system, rng), draw_seed(rng))
        mover = rng.permutation(np.resize(rng.permutation(system.players), GROUPS))
        if len(sizes) > GROUPS:  # Left to chance, some would never be audited.
            mover = (batch * GROUPS + np.arange(GROUPS)) % system.players
        x, action, share = self._chosen_points(outer, mover, rng)
        chord, count = self._chords(action, mover, rng)
        lines = (
            action[:, :, None] + np.tile(FRACTIONS, REPLICATES)[:, None, None] * chord[:, :, None]
        )
        along = outer._replace(
            point=np.repeat(x[:, :, None], GROUP, axis=2), action=lines.astype(action.dtype)
        )
        seats = [mover]
        if system.players > 1:
            seats.append((mover + rng.integers(1, system.players, GROUPS)) % system.players)
        given = (outer.time, x, action, chord, seats, rng)
        errors = np.mean([self._critic_errors(*given) for _ in range(self.rounds)], axis=0)
        seed = draw_seed(rng)
        room = feasible_lengths(system.actions, action, chord)
        own, *others = (
            Rise.of(read(self.equation, along, seat, _TWINS, seed).objective, error, room)
            for seat, error in zip(seats, errors, strict=True)
        )
        # Inner noise inflates a gain; twice the whole sample's less its halves' removes that.
        halves = [own.best(slice(first, None, 2))[1] for first in (0, 1)]
        step, gain = own.best(slice(None))
        values = [2 * gain - sum(halves) / 2, sum(halves) / 2 - gain]
        values += [(system.players - 1) * step * line.slope.mean(axis=2) for line in others]
        weight = system.actions.size * count * share * system.players
        samples = np.zeros((GROUPS, len(Column), len(sizes)))
        for column, (seat, value) in enumerate(zip([mover, *seats], values, strict=True)):
            samples[np.arange(GROUPS), column, self.alike[seat]] = np.sum(weight * value, axis=1)
        return samples / sizes

    def _chosen_points(
        self, paths: Paths, mover: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        """One state and action at each time, with its weight. Far states, where errors are
        large, are chosen more often."""
        scales = jax.device_get(self.equation.critic.scales)
        white = [
            scales.inputs(x.astype(float), seat)[0]
            for x, seat in zip(paths.point, mover, strict=True)
        ]
        chance = np.nan_to_num(0.5 + np.mean(np.square(white), axis=3), nan=1e30, posinf=1e30)
        chance /= chance.sum(axis=2, keepdims=True)
        # The first of independent exponential clocks to ring does so in proportion to its rate.
        chosen = (*np.indices(paths.time.shape), np.argmin(rng.exponential(1 / chance), axis=2))
        return paths.point[chosen], paths.action[chosen], paths.weight / (GROUP * chance[chosen])

    def _chords(
        self, action: np.ndarray, mover: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """One feasible chord for each point, and the number of chords that it stands for."""
        system = self.equation.system
        rows = rng.integers(system.actions.size, size=(GROUPS, TIMES))
        direction = self.directions[(mover % len(self.directions))[:, None], rows]
        own = action[np.arange(GROUPS), :, mover]
        chords = np.asarray(feasible_chords(system.actions, own, direction), float)
        scaled = (
            chords / np.abs(self.directions).max(axis=1)[mover % len(self.directions), None, None]
        )
        length = np.linalg.norm(scaled, axis=3)
        unit = scaled / (length[..., None] + 1e-30)
        repeated = np.any(np.tril(unit @ unit.mT, -1) > 0.99, axis=3)
        distinct = (length > 1e-3) & ~repeated
        chosen = np.argmax(distinct * rng.random(distinct.shape), axis=2)
        chord = np.take_along_axis(chords, chosen[:, :, None, None], axis=2)
        seated = (mover[:, None] == np.arange(system.players))[:, None, :, None]
        return chord * seated, distinct.sum(axis=2)

    def _critic_errors(
        self,
        time: np.ndarray,
        x: np.ndarray,
        action: np.ndarray,
        chord: np.ndarray,
        seats: list[np.ndarray],
        rng: np.random.Generator,
    ) -> np.ndarray:
        """What the critic misses of the Hamiltonian's rise along each chord, for each seat."""
        system, h = self.equation.system, float(self.equation.h or 0)
        horizon = float(system.horizon)
        span = np.maximum(HOLD * np.minimum(horizon - time, self.memory), max(h, 1e-6 * horizon))
        given = (time, span, x, action, chord, draw_seed(rng))
        points, span = jax.device_get(branches(system, *given))
        points = points.reshape(GROUPS, TIMES, GROUP, -1)
        errors = np.empty((len(seats), GROUPS, TIMES, REPLICATES))
        for k in range(TIMES):
            begin = np.minimum(time[:, k] + h, horizon)
            start = Start.of(system, rng, points[:, k], time=begin, twins=len(FRACTIONS))
            inner: Paths = walk(system, self.policy, self.grid, start, draw_seed(rng))
            for index, seat in enumerate(seats):
                reading = read(self.equation, inner, seat, _TWINS, draw_seed(rng))
                ends = reading.error(inner).reshape(GROUPS, REPLICATES, 2, 2).mean(axis=3)
                errors[index, :, k] = (ends[..., 1] - ends[..., 0]) / span[:, k, None]
        # A nudge can cross a boundary of the problem's domain that paths never reach.
        return (
            np.nan_to_num(errors, posinf=0, neginf=0)
            if np.isfinite(errors).mean() > 0.9
            else errors
        )
