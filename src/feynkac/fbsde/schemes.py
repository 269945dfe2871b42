"""What fields must satisfy, in continuous time or in Euler's scheme, and how far they miss it."""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import loadings
from feynkac.fbsde.field import Field


class Rule(NamedTuple):
    """Brownian moves (..., J, m), each taken both ways, and their weights per unit of time."""

    nodes: Any
    weights: Any


class Reading(NamedTuple):
    """The coefficients at one point, and the fields' residuals there.

    `shock` is sigma dW. `defect` is u's expected rate of change plus f, and `slip` is the Z that u
    implies less the field's own, times dW. Both are unbiased, and vanish at the solution.
    """

    drift: Any
    shock: Any
    defect: Any
    slip: Any


class Scheme(eqx.Module):
    """Euler's scheme with this `step`, or continuous time, where it spaces finite differences.

    Euler's scheme is X' = X + h b + sigma dW, Y = E Y' + h f and Z = E[Y' dW] / h, with every
    coefficient taken at (t, X, Y, Z).
    """

    step: Any
    continuous: bool = eqx.field(static=True)

    def read(
        self, field: Field, t: Array, x: Array, y: Array, move: Array, rule: Rule, shift: Any = 0.0
    ) -> Reading:
        """With this y in the coefficients, and `shift` added to Z."""
        problem, z = field.problem, field.z(t, x, y, shift)
        drift, sigma = problem.trend(t, x, y, z), problem.loading(t, x, y, z)
        if self.continuous:
            when, where = t, x
            middle, rate = jax.jvp(field.value, (t, x), (jnp.ones_like(t), drift))
        else:
            when, where = t + self.step, x + self.step * drift
            middle = field.value(when, where)
            rate = (middle - field.value(t, x)) / self.step
        # Differences, unlike derivatives, see a kink that lies near the point.
        jumps = jax.vmap(loadings.times, (None, 0))(sigma, rule.nodes.reshape(-1, len(move)))
        around = jax.vmap(field.value, (None, 0))(when, where + jnp.concatenate([jumps, -jumps]))
        up, down = (around - middle).reshape(2, *rule.weights.shape, -1)
        weights = rule.weights[..., None]
        defect = rate + jnp.sum(weights * (up + down), axis=-2) / 2 + problem.source(t, x, y, z)
        slip = jnp.zeros_like(defect)
        if not self.continuous or field.network.hedge is not None or problem.diffusion_reads_z:
            unhedged = (up - down) / 2 - rule.nodes @ z.T
            slip = jnp.sum(weights * unhedged * (rule.nodes @ move)[..., None], axis=-2)
        return Reading(drift, loadings.times(sigma, move), defect, slip)

    def probes(self, noises: int, most: int) -> int:
        """J: enough for the rules to be exact on quadratics, if that is at most `most`."""
        return min(_hadamard_size(noises) if self.continuous else noises, most)

    def rules(
        self, rng: np.random.Generator, shape: tuple[int, ...], noises: int, most: int
    ) -> Iterator[Rule]:
        """Random rules for successive steps, independent along the axes of `shape`."""
        probes = self.probes(noises, most)
        if self.continuous:
            return _signs(rng, shape, noises, probes, self.step)
        return _stars(rng, shape, noises, probes, self.step)


def _hadamard_size(noises: int) -> int:
    return 1 << (noises - 1).bit_length()


def _signs(
    rng: np.random.Generator, shape: tuple[int, ...], noises: int, probes: int, step: float
) -> Iterator[Rule]:
    """Rows of a Hadamard matrix in turn: along a path, the errors of successive steps cancel."""
    signs = np.sqrt(step) * rng.choice([-1.0, 1.0], (*shape, 1, noises))
    weights = np.full((*shape, probes), 1 / (probes * step))
    columns = rng.permutation(_hadamard_size(noises))[:noises]
    for first in count(0, probes):
        rows = np.arange(first, first + probes)[:, None]
        yield Rule(signs * (-1.0) ** np.bitwise_count(rows & columns), weights)


def _stars(
    rng: np.random.Generator, shape: tuple[int, ...], noises: int, probes: int, step: float
) -> Iterator[Rule]:
    """Genz and Monahan's spherical-radial rules, which are unbiased for the normal law."""
    while True:
        frames = rng.standard_normal((*shape, noises, probes))
        if probes == 1:
            frames /= np.linalg.norm(frames, axis=-2, keepdims=True)
        else:
            frames = np.linalg.qr(frames).Q
        squares = step * rng.chisquare(noises + 2, (*shape, probes))
        yield Rule(np.sqrt(squares)[..., None] * frames.mT, noises / (probes * squares))
