"""The control variates: analytic marginal costs that the network only has to correct."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.markets.costs import TINY, power_of
from feynkac.markets.linear import Linear
from feynkac.markets.scaling import Model, stationary_length
from feynkac.markets.stationary import profile
from feynkac.markets.timetable import Stage, Timetable

ControlVariate = Literal["stationary", "quadratic", "small-cost", "frictionless"]

CALIBRATION_ROUNDS = 8
NEGLIGIBLE_VOLUME = 1e-6
TRAITS = 6


class Guide(NamedTuple):
    """What the compiled code needs. All but `loads` and `shape` start with axes (N, A).

    Each agent acts roughly as if she were alone, facing `risk` and reverting at `speed`, with
    deviations of size `spread`. Her stationary solution has units `length` and `duration`.
    """

    loads: Any
    risk: Any
    speed: Any
    spread: Any
    length: Any
    duration: Any
    shape: Any
    reshaped: Any
    traits: Any

    def linear(self, stage: Stage, x: Array, w: Array) -> Array:
        """Marginal costs in the quadratic market."""
        modal = stage.gain * (x.ravel() @ self.loads) + stage.loading * w[0]
        return -(self.loads @ modal).reshape(x.shape)

    def bids(self, model: Model, stage: Stage, x: Array, w: Array) -> tuple[Array, Array]:
        """The control variate's marginal costs, and how far each agent is from her aim."""
        linear = self.linear(stage, x, w)
        gap = -linear / (self.stiffness(stage) + TINY)
        if model.costs.quadratic:
            return linear, gap
        return jnp.where(self.reshaped, self.stationary(model, stage, gap), linear), gap

    def stiffness(self, stage: Stage) -> Array:
        """Marginal cost per unit of an agent's own deviation, under her quadratic cost."""
        return self.risk * _holding_time(self.speed, stage, 2.0)

    def stationary(self, model: Model, stage: Stage, gap: Array) -> Array:
        """Marginal costs of agents who are `gap` from their aims, by the power-cost solution."""
        z = 1 / (1 + (gap / self.length) ** 2)
        bend = (0.5 - 1 / model.costs.dual_exponent) * jnp.log(z)
        polynomial = self.shape[0]
        for coefficient in self.shape[1:]:
            polynomial = polynomial * z + coefficient
        speed = jnp.exp(-bend - polynomial) / self.duration
        return -self.risk * gap * _holding_time(speed, stage, model.costs.exponent)


def _holding_time(speed: Array, stage: Stage, exponent: Any) -> Array:
    """How long a deviation is expected to last: cut short by the horizon, and by long steps."""
    ramp = jnp.tanh(speed * stage.remaining)
    half = stage.step * speed * exponent / (4 * (exponent - 1))
    return ramp / speed * power_of(jnp.sqrt(1 + half**2) + half * ramp, 1 - exponent)


@dataclass(frozen=True, eq=False)
class Proxy:
    """The quadratic market that is most like a given one, and the guide built on it."""

    linear: Linear
    guide: Guide
    kind: ControlVariate
    weight: float = 1.0
    """The share of the quadratic market's gains that the control variate takes."""

    @classmethod
    def of(cls, model: Model, kind: ControlVariate, weight: float = 1.0) -> Proxy:
        """Calibrate to `model`."""
        steady = model._replace(pricing=None)
        linear = _calibrated(steady, bool(model.pricing))
        if model.pricing:
            # Sizes follow the volatility that the price will have, not the dividend's.
            stages = replace(linear, model=model).timetable(None).stages
            variance = np.trapezoid(stages.sigma**2, stages.remaining) / model.horizon
            noise = model.noise / np.sqrt(variance)
            steady = steady._replace(aversion=model.aversion * variance, noise=noise)
            linear = _calibrated(steady, True)
        guide = _guide(linear, kind)
        if model.pricing:
            linear = Linear.of(model, linear.scales)
        return cls(linear, guide._replace(loads=linear.loads), kind, weight)

    @property
    def idle(self) -> bool:
        """Whether nobody ever wants to trade."""
        return not (self.linear.model.start.any() or self.linear.model.noise.any())

    @property
    def exact(self) -> bool:
        """Whether the guide leaves nothing to learn."""
        whole = self.kind in {"stationary", "quadratic"} and self.weight == 1
        return self.idle or (self.linear.model.costs.quadratic and whole)

    def timetable(self, steps: int | None) -> Timetable:
        """The coefficients of the chosen control variate."""
        if self.kind in {"stationary", "quadratic"}:
            whole = self.linear.timetable(steps)
            if self.weight == 1:
                return whole
            return Timetable(whole.stages._replace(gain=self.weight * whole.stages.gain), steps)
        stages = self.linear.uncoupled().timetable(steps).stages
        # Marginal costs vanish at the horizon, which the expansion does not know.
        taper = np.tanh(stages.remaining * np.median(self.linear.speeds))
        weight = taper if self.kind == "small-cost" else 0 * taper
        return Timetable(self.linear.far_from_horizon(stages, weight), steps)


def _calibrated(model: Model, priced: bool) -> Linear:
    """Give each agent the quadratic cost that matches her power cost at her usual rates.

    The two costs give equal volumes or, if the asset is to be `priced`, equal mean slopes of the
    marginal cost, which is what moves the volatility.
    """
    costs = model.costs
    linear = Linear.of(model, costs.scale)
    if costs.quadratic:
        return linear
    # For two agents far from the horizon, the ratio of the proxy's typical deviation to theirs.
    profiles = [profile(float(q)) for q in costs.exponent]
    ratio = np.array([p.slope**0.5 if priced else 1 / (np.pi**0.5 * p.volume) for p in profiles])
    factor = ratio**4 * (np.sqrt(np.pi) * ratio) ** (costs.exponent - 2)
    for _ in range(CALIBRATION_ROUNDS):
        gain = linear.speeds * np.tanh(linear.speeds * model.horizon / 2)
        volume = np.sqrt(2 / np.pi) * _sizes(linear, linear.loads * gain) / linear.scales
        volume = np.maximum(_floored(volume), NEGLIGIBLE_VOLUME)
        linear = Linear.of(model, factor * costs.scale * volume ** (costs.exponent - 2))
    return linear


def _sizes(linear: Linear, readout: np.ndarray) -> np.ndarray:
    """The root mean square of `readout @ xi` over the horizon, were the speeds constant."""
    horizon = linear.model.horizon
    speeds = linear.speeds * np.tanh(linear.speeds * horizon / 2)
    span = np.maximum(np.add.outer(speeds, speeds) * horizon, 1e-6)
    fading = -np.expm1(-span) / span
    moments = np.outer(linear.start, linear.start) * fading
    moments += (linear.noise @ linear.noise.T) * horizon * (1 - fading) / span
    squares = np.sum((readout @ moments) * readout, axis=1)
    return np.sqrt(np.maximum(squares, 0)).reshape(linear.scales.shape)


def _floored(sizes: np.ndarray) -> np.ndarray:
    """Agents who barely move still need a scale, which they take from the others."""
    return np.hypot(sizes, 0.05 * np.sqrt(np.mean(sizes**2, axis=0)))


def _guide(linear: Linear, kind: ControlVariate) -> Guide:
    model, loads, scales = linear.model, linear.loads, linear.scales
    weights = loads**2 / np.sum(loads**2, axis=1, keepdims=True)
    speed = (weights @ linear.speeds).reshape(scales.shape)
    risk = scales * speed**2
    stiffness = (scales * speed * np.tanh(speed * model.horizon)).reshape(-1, 1)
    to_gap = loads * (linear.speeds * np.tanh(linear.speeds * model.horizon)) / stiffness
    spread = np.maximum(_floored(_sizes(linear, to_gap)), 1e-3)
    shocks = to_gap @ linear.noise
    noise = np.linalg.norm(shocks, axis=1).reshape(scales.shape)
    noise = np.hypot(noise, 0.1 * spread * np.sqrt(speed))
    length = stationary_length(model.costs.scale, model.costs.exponent, risk, noise)
    common = np.linalg.svd(shocks / noise.reshape(-1, 1), full_matrices=False).Vh[0]
    leaning = (shocks @ common).reshape(scales.shape) / noise
    relative = [np.log(size) - np.log(size).mean(axis=0) for size in (speed, spread, scales)]
    traits = [*relative, leaning * np.sign(leaning.flat[0]), np.tanh(model.start / spread)]
    traits.append(np.log(speed) - np.log(speed).mean())
    return Guide(
        loads,
        risk,
        speed,
        spread,
        length,
        duration=(length / noise) ** 2,
        shape=np.stack([profile(float(q)).shape for q in model.costs.exponent], axis=1),
        reshaped=(model.costs.exponent < 2) & (kind == "stationary"),
        traits=np.stack([t / np.sqrt(np.mean(t**2) + 0.01) for t in traits], axis=-1),
    )
