"""The learned surface: a network for the value, whose gradient gives z."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.legendre import legvander
from numpy.polynomial.polynomial import polyvander

from feynkac.core import loadings
from feynkac.core.networks import MLP, Dense
from feynkac.pde.approximations import AbstractApproximation, finite_or_zero
from feynkac.pde.problem import SemilinearPDE

LEADING_DIRECTIONS = 8
CURVATURE_DIRECTIONS = 12
LEVEL_DEGREE = 5
SUMMARIES = 4
TIME_FEATURES = 3
# Features sharpen towards the horizon as 1 / sqrt(time left), until this share of it is left.
SHARPEST = 0.002


class Scales(eqx.Module):
    """What makes the network's inputs and outputs of order one. Training leaves it alone."""

    start: Any
    horizon: Any
    centre: Any
    """(2, d): the mean of u at the start, and its change up to the horizon."""
    width: Any
    """(d,): the spread of each coordinate about that centre."""
    whitening: Any
    """(d, d) or its diagonal: maps weights on uncorrelated inputs to weights on u."""
    leading: Any
    """(d, k): the directions that the solution seems to depend on, sized by importance."""
    others: Any
    """(2,): the size of the weights on all other directions, at first and as they learn."""
    payoff: Any
    """(3,): the centre of g as an input; its inverse spread, or zero if g jumps; and the extra
    gain that lets g pass straight through at the horizon."""
    level: Any
    """Legendre coefficients, in time, of the mean of the value."""
    level_size: Any
    spread: Any
    """The spread of the value about that mean."""

    def deviation(self, t: Array, u: Array) -> Array:
        """How far u is from the centre."""
        return u - (self.centre[0] + (t - self.start) / self.horizon * self.centre[1])

    def about(self, level: float, spread: float) -> Scales:
        """The scales of what is left to learn beside a control variate."""
        coefficients = level * np.eye(LEVEL_DEGREE + 1)[0]
        return replace(self, level=coefficients, spread=np.float64(spread))

    def elapsed(self, t: Array) -> Array:
        """The share of the horizon that has gone."""
        return (t - self.start) / self.horizon

    def clock(self, t: Array, sharpest: Any = SHARPEST) -> tuple[Array, Array]:
        """Time as TIME_FEATURES inputs, and the root of the share of time left."""
        elapsed = self.elapsed(t)
        left = jnp.maximum(1 - elapsed, 0) + sharpest
        root = jnp.sqrt(left)
        return jnp.stack([3.5 * (elapsed - 0.5), 4 * (root - 2 / 3), jnp.log(left) + 1]), root

    def polynomials(self, t: Array) -> Array:
        """Legendre's polynomials in time, up to LEVEL_DEGREE."""
        powers = jnp.stack([(2 * self.elapsed(t) - 1) ** n for n in range(LEVEL_DEGREE + 1)])
        return powers @ _LEGENDRE

    def level_at(self, t: Array, offsets: Any) -> Array:
        """The mean of the value, with learned `offsets` to its coefficients."""
        return jnp.sum(self.polynomials(t) * (self.level + self.level_size * offsets))

    def directions(self, leading: Array, others: Array) -> Array:
        """Weights on u, from weights on the leading directions and on all uncorrelated inputs."""
        white = self.leading @ leading + self.others[1] * others
        whitening = self.whitening
        return _GAIN * (whitening @ white if whitening.ndim == 2 else whitening[:, None] * white)

    def main_direction(self) -> Array:
        """The weights on u that the solution seems to depend on most."""
        dimension, leading = self.leading.shape
        return self.directions(jnp.eye(leading, 1), jnp.zeros((dimension, 1)))[:, 0]

    def random_directions(self, rng: np.random.Generator, columns: int) -> tuple[Any, Any]:
        """Arguments of `directions` for which each column is of order one along paths."""
        dimension, leading = self.leading.shape
        at_first, learning = self.others
        return (
            rng.standard_normal((leading, columns)) / _GAIN,
            rng.standard_normal((dimension, columns)) / _GAIN * at_first / learning,
        )

    def tamed(self, t: Array, u: Array, push: Array, h: Array) -> Array:
        """`push`, cut short if held for a time h it would throw the path far across the cloud.

        Overshooting raises a steered cost, which would teach the candidate to steer harder still.
        """
        metric, travel = self.width**-2, (2 * h / self.horizon) ** 2
        room = self.deviation(t, u) ** 2 @ metric + travel * (self.centre[1] ** 2 @ metric) + 1
        return push * jnp.sqrt(room / jnp.maximum(room, (h * push) ** 2 @ metric))


class Weights(eqx.Module):
    """What training changes."""

    leading: Any
    others: Any
    summaries: Any
    """(4, d): offsets to each coordinate's part in the summaries."""
    sharpness: Any
    extras: Dense
    body: MLP
    level: Any

    @classmethod
    def random(cls, rng: np.random.Generator, scales: Scales, width: int) -> Weights:
        """Weights for which the value is the survey's mean level, with no slope."""
        extras = Dense.random(rng, TIME_FEATURES + SUMMARIES, width, 0.5)
        quiet_summaries = np.repeat([1.0, 0.1], [TIME_FEATURES, SUMMARIES])[:, None]
        leading, others = scales.random_directions(rng, width + CURVATURE_DIRECTIONS)
        return cls(
            leading=leading,
            others=others,
            summaries=np.zeros((4, len(others))),
            sharpness=np.zeros(4),
            extras=Dense(extras.weight * quiet_summaries, rng.standard_normal(width) * 0.7),
            body=MLP.random(rng, [width, width, 1 + SUMMARIES + 4 + CURVATURE_DIRECTIONS]),
            level=np.zeros(LEVEL_DEGREE + 1),
        )


_GAIN = 3.0
_LEGENDRE = np.linalg.solve(
    *(
        basis(np.linspace(-1, 1, LEVEL_DEGREE + 1), LEVEL_DEGREE)
        for basis in (polyvander, legvander)
    )
)
"""Column n holds the coefficients of Legendre's polynomial of degree n."""


class Payoff(NamedTuple):
    """g at a point, which is one of the network's inputs."""

    value: Array
    slope: Array


class Guess(NamedTuple):
    """The candidate at one point."""

    value: Array
    slope: Array
    """The gradient with respect to the process's coordinates."""
    curvature: Array
    """Coefficients of the higher-order terms of the martingale."""


class Network(eqx.Module):
    """A candidate solution. Methods take one point, in the process's coordinates."""

    scales: Scales
    weights: Weights
    base: AbstractApproximation | None = None
    """A candidate from elsewhere, which the weights only add to."""

    @property
    def is_gradient(self) -> bool:
        """Whether the slope is the gradient of the value."""
        return self.base is None or self.base.is_gradient

    def directions(self) -> Array:
        """The first layer as weights on u. Compute it once, outside any loop over time."""
        return self.scales.directions(self.weights.leading, self.weights.others)

    def guess(self, directions: Array, t: Array, u: Array, payoff: Payoff) -> Guess:
        """The value, its slope and its curvature, given g and its slope at the same point."""
        evaluate = jax.value_and_grad(self.evaluate, argnums=(2, 3), has_aux=True)
        (value, curvature), (slope, through_payoff) = evaluate(directions, t, u, payoff.value)
        slope = slope + through_payoff * payoff.slope
        if self.base is not None:
            base_value, base_slope = self.base(t, u)
            value, slope = value + base_value, slope + base_slope
        return Guess(value, slope, curvature)

    def martingale(
        self, directions: Array, guess: Guess, loading: Array, h: Array, normal: Array
    ) -> Array:
        """The predicted surprise in the value over a step with dW = sqrt(h) normal.

        Every term is a Hermite polynomial of the noise, so its mean is zero for any weights.
        """
        scales = self.scales
        z = loadings.transpose_times(loading, guess.slope) / scales.spread
        shock = loadings.times(loading, normal)
        variances = loadings.variances(loading)
        share = h / scales.horizon

        size = jnp.sum(z * z) * scales.horizon
        along = jnp.sum(z * normal) * jnp.sqrt(scales.horizon)
        # Where z vanishes it has no direction, and the terms along it fade out.
        norm = jax.lax.stop_gradient(jax.lax.rsqrt(size + 1e-4))
        unit, unit_size = jax.lax.stop_gradient((along * norm, size * norm**2))

        covectors = directions[:, -CURVATURE_DIRECTIONS:]
        if loading.ndim == 1:
            sizes = variances @ covectors**2
        else:
            sizes = jnp.sum((loading.T @ covectors) ** 2, axis=0)
        fixed = ((shock @ covectors) ** 2 - sizes) / (sizes + 1e-3 / scales.horizon)
        weighted = jax.lax.stop_gradient(guess.slope) / scales.spread * (shock**2 - variances)
        first, second, everywhere, coordinatewise = guess.curvature[:4]
        higher = (
            first * (unit**2 - unit_size)
            + second * jnp.sqrt(share) * unit * (unit**2 - 3 * unit_size)
            + everywhere * jnp.sum(normal**2 - 1) / np.sqrt(normal.size)
            + coordinatewise * (weighted @ (1 / scales.width)) * scales.horizon
            + jnp.sum(guess.curvature[4:] * fixed)
        )
        return scales.spread * (jnp.sqrt(share) * along + share * higher)

    def evaluate(self, directions: Array, t: Array, u: Array, payoff: Array) -> tuple[Array, Array]:
        """The value and the curvature."""
        scales, weights = self.scales, self.weights
        clock, root = scales.clock(t)
        deviation = scales.deviation(t, u)
        summaries = self._summaries(deviation, payoff, root)

        inputs = deviation @ directions[:, :-CURVATURE_DIRECTIONS]
        inputs += weights.extras(jnp.concatenate([clock, summaries]))
        zoom = narrowing(root, inputs.size)
        outputs = 2 * weights.body(jax.nn.silu(inputs / zoom) * zoom)

        level = scales.level_at(t, weights.level)
        # Bounded gates keep growth at most quadratic, so steering by the slope cannot explode.
        gates = 4 * jnp.tanh(outputs[1 : 1 + SUMMARIES] / 4)
        gates *= 1 + np.eye(SUMMARIES)[0] * scales.payoff[2] * scales.elapsed(t) ** 4
        shape = outputs[0] + jnp.sum(gates * summaries)
        return level + scales.spread * shape, outputs[1 + SUMMARIES :] * (0.1 / root)

    def _summaries(self, deviation: Array, payoff: Array, root: Array) -> Array:
        """g, a sum of squares, and a soft maximum and minimum: dense layers learn these slowly."""
        scales, weights = self.scales, self.weights
        offsets = weights.summaries
        standard = deviation / scales.width
        squares = jnp.sum((1 + offsets[0]) * (standard**2 - 1)) / np.sqrt(2 * deviation.size)

        stretch = (1 + offsets[1]) / scales.width
        sides = (stretch * deviation + offsets[2], offsets[3] - stretch * deviation)
        softness = jnp.exp(weights.sharpness[:2]) * root + jnp.exp(weights.sharpness[2:]) / 10
        usual = np.sqrt(2 * np.log(deviation.size))
        extremes = [_soft_maximum(side, softness[k] / 2) - usual for k, side in enumerate(sides)]
        return jnp.stack([(payoff - scales.payoff[0]) * scales.payoff[1], squares, *extremes])


class Learned(AbstractApproximation):
    """The default method's network. Under `steps` its value is P_k, without that step's driver."""

    problem: SemilinearPDE
    network: Network

    def __call__(self, t: Array, u: Array) -> tuple[Array, Array]:
        network = self.network
        return network.guess(network.directions(), t, u, payoff_input(self.problem, u))[:2]


def _soft_maximum(entries: Array, softness: Array) -> Array:
    top = jax.lax.stop_gradient(jnp.max(entries))
    return top + softness * jnp.log(jnp.sum(jnp.exp((entries - top) * (1 / softness))))


def narrowing(root: Array, units: int) -> Array:
    """Every other unit narrows as the horizon nears, as a smoothed kink or jump does."""
    return jnp.where(np.arange(units) % 2 == 1, root, 1.0)


def payoff_input(problem: SemilinearPDE, u: Array) -> Payoff:
    """g and its slope as the network reads them. Before the horizon, g need not be defined."""
    return Payoff(*map(finite_or_zero, jax.value_and_grad(problem.payoff)(u)))
