"""Rules for expectations over one step's standard normal shock."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaincinv

from feynkac.core.randomness import stream
from feynkac.markets.scaling import Model

FEW_AGENTS = 8
"""Up to this many, one agent's change of side bends everyone's marginal cost noticeably."""

LONG_STEPS = (0.15, 1.0)
"""Scaled step lengths above each of which an endogenous volatility needs 16 more nodes."""

REACH = 5.0
"""Evenly spaced nodes cover this many standard deviations on each side."""


class Rule(NamedTuple):
    """Nodes of shape (..., J, B), and weights of shape (..., J) that sum to one."""

    nodes: Any
    weights: Any


def create_dense_rule() -> Rule:
    """Return a trapezoidal rule of negligible error, for single points of one Brownian motion."""
    nodes = np.linspace(-7, 7, 256)
    return Rule(nodes[:, None], _density(nodes) / _density(nodes).sum())


def hermite_rule(count: int) -> Rule:
    """Gauss-Hermite, for one Brownian motion."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return Rule(nodes[:, None], weights / weights.sum())


@dataclass(frozen=True)
class Quadrature:
    """Rules for some Brownian motions. Integrands with kinks need some `fineness`."""

    noises: int
    fineness: int = 0

    @classmethod
    def of(cls, model: Model, h: float) -> Quadrature:
        """The rules that certify `model` with steps of length h."""
        agents, _, noises = model.noise.shape
        # Marginal costs are not smooth where a rate changes sign. Over a long step this limits the
        # accuracy of the volatility, which is a derivative of the price.
        is_rough = model.pricing and not model.costs.quadratic
        fineness = int(np.searchsorted(LONG_STEPS, h)) if is_rough else 0
        if not model.kinked:
            return cls(noises, fineness)
        # An agent who hardly minds risk would gain much from any error in the return.
        contrast = np.log10(model.aversion.max() / model.aversion.min())
        for_kinks = int(agents <= FEW_AGENTS or bool(model.pricing)) + min(int(contrast / 1.5), 2)
        return cls(noises, max(fineness, for_kinks))

    def fixed(self) -> Rule:
        """The rule that defines a candidate's return and volatility. Exact for cubics."""
        if self.noises > 1:
            # Any frames would do; generic ones keep the nodes off the assets' own axes.
            nodes = self._frames(stream(0), 1).reshape(-1, self.noises)
            return Rule(np.sqrt(self.noises) * nodes, np.full(len(nodes), 1 / len(nodes)))
        if not self.fineness:
            return hermite_rule(6)
        # Gauss-Hermite would spend half of these nodes in the far tails.
        nodes = (3.25 + self.fineness / 2) * np.linspace(-1, 1, 16 * self.fineness)
        weights = _density(nodes) / _density(nodes).sum()
        return Rule(nodes[:, None] / np.sqrt(weights @ nodes**2), weights)

    def unbiased(self, rng: np.random.Generator, count: int) -> Rule:
        """Independent random rules, each unbiased for every integrand. Node 0 is the origin."""
        nodes, weights = self._lattices(rng, count) if self.noises == 1 else self._stars(rng, count)
        return Rule(
            np.concatenate([np.zeros((count, 1, self.noises)), nodes], axis=1),
            np.concatenate([1 - weights.sum(axis=1, keepdims=True), weights], axis=1),
        )

    def _lattices(self, rng: np.random.Generator, count: int) -> Rule:
        """Evenly spaced nodes at a random offset, and an importance sample from each tail."""
        cells = 16 * self.fineness or 9
        spacing = 2 * REACH / cells
        offset = np.maximum(rng.random((count, 1)), 1e-16)
        inner = spacing * (np.arange(cells) + offset) - REACH
        tail = REACH - np.log(offset) / REACH
        nodes = np.concatenate([inner, tail, -tail], axis=1)
        widths = np.concatenate([spacing + 0 * inner, np.repeat(1 / (REACH * offset), 2, 1)], 1)
        return Rule(nodes[..., None], widths * _density(nodes))

    def _stars(self, rng: np.random.Generator, count: int) -> Rule:
        """The spherical-radial rules of Genz and Monahan, with stratified radii."""
        frames = self._frames(rng, count)
        strata = frames.shape[1]
        levels = (np.arange(strata) + rng.random((count, strata))) / strata
        squares = 2 * gammaincinv(self.noises / 2 + 1, np.clip(levels, 1e-16, 1 - 1e-16))
        nodes = np.sqrt(squares)[..., None, None] * frames
        weights = np.repeat(1 / (2 * strata * squares), 2 * self.noises, axis=1)
        return Rule(nodes.reshape(count, -1, self.noises), weights)

    def _frames(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Uniformly random orthonormal bases, each followed by its negative."""
        frames = max(1, round((16 * self.fineness or 4) / self.noises))
        bases = np.linalg.qr(rng.standard_normal((count, frames, self.noises, self.noises))).Q.mT
        return np.concatenate([bases, -bases], axis=-2)


def _density(z: np.ndarray) -> np.ndarray:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
