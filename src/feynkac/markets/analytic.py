"""Equilibria that have formulas, in the user's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.markets.field import Field
from feynkac.markets.market import Market, PowerCost
from feynkac.markets.scaling import scale, stationary_length
from feynkac.markets.setting import Setting
from feynkac.markets.simulation import unshared
from feynkac.markets.stationary import Profile, profile
from feynkac.markets.surfaces import Surfaces
from feynkac.markets.timetable import Timetable


class Frictionless:
    """The equilibrium without trading costs. Its functions take NumPy or JAX arrays."""

    def __init__(self, market: Market) -> None:
        self.market, self._scaled = market, scale(market)
        # An endogenous volatility grows at this rate: the price also reflects the endowments.
        self._growth = 0.0
        self.welfare_loss = 0.0
        self.initial_price = self.initial_volatility = None
        if dividend := market.dividend:
            self._growth = self._scaled.slope[0, 0] / dividend.volatility
            span = 2 * self._growth * market.horizon
            mean_square = -np.expm1(-span) / span if span else 1.0
            drift = dividend.drift - self._scaled.base[0] * mean_square
            self.initial_price = float(drift * market.horizon)
            self.initial_volatility = float(dividend.volatility * self._sigma(0.0))

    def positions(self, t: Any, w: Any) -> Any:
        """What each agent holds when the Brownian motion is at w."""
        positions = unshared(self._scaled).positions(0.0, self._level(w) / self._sigma(t))
        return positions.reshape(self.market.initial_positions.shape)

    def excess_return(self, t: Any, w: Any) -> Any:
        """The drift mu of each asset's price."""
        mu = unshared(self._scaled).excess_return(0.0, self._sigma(t), self._level(w))
        return mu.reshape(self.market.asset_shape)[()]

    def __repr__(self) -> str:
        return f"Frictionless({_figures(self)})"

    def _sigma(self, t: Any) -> Any:
        return np.e ** (np.ones(()) * self._growth * (t - self.market.horizon))

    def _level(self, w: Any) -> Any:
        noises = self.market.loading.shape[1]
        w = w if hasattr(w, "shape") else validation.finite_array("w", w)
        if w.shape not in {(), (noises,)}:
            raise ProblemError(f"w must be one number or have shape ({noises},); got {w.shape}")
        return w * np.ones(noises)


class LinearEquilibrium(Surfaces):
    """An equilibrium whose rates are linear in the state. Its figures are floats, or None."""

    def __init__(self, setting: Setting, timetable: Timetable, loss: float) -> None:
        market, scaled, linear = setting.market, setting.scaled, setting.proxy.linear
        super().__init__(market, scaled, Field(setting.proxy.guide, None), timetable)
        self.welfare_loss = None if market.dividend else loss * scaled.units.value
        self.initial_price = self.initial_volatility = None
        if market.dividend:
            first = timetable.stages.take(-1)
            deviation = first.level + linear.coupling @ (first.gain * linear.start)
            self.initial_price = float(scaled.price(market, deviation))
            self.initial_volatility = float(market.dividend.volatility * first.sigma)

    def __repr__(self) -> str:
        return f"LinearEquilibrium({_figures(self)})"


@dataclass(frozen=True, repr=False, eq=False)
class StationaryEquilibrium:
    """Two agents under a power cost, far from the horizon.

    A deviation from the frictionless position is typically `length`, and lasts about `duration`.
    """

    cost: PowerCost
    risk: float
    length: float
    duration: float
    profile: Profile

    @property
    def welfare_loss_rate(self) -> float:
        """What the two lose per unit of time."""
        return 2 * self.profile.loss * self.risk * self.length**2

    @property
    def trading_volume(self) -> float:
        """The mean of an agent's absolute rate."""
        return self.profile.volume * self.length / self.duration

    @property
    def position_variance(self) -> float:
        """The variance of an agent's deviation."""
        return self.profile.variance * self.length**2

    def marginal_cost(self, deviation: Any) -> np.ndarray:
        """That of an agent who holds `deviation` more than she would without costs."""
        size = self.profile(validation.finite_array("deviation", deviation) / self.length)
        return -self.risk * self.length * self.duration * size

    def trading_rate(self, deviation: Any) -> np.ndarray:
        """Her rate."""
        relative = self.marginal_cost(deviation) / self.cost.scale
        return np.sign(relative) * np.abs(relative) ** (1 / (self.cost.exponent - 1))

    def __repr__(self) -> str:
        return (
            f"StationaryEquilibrium(welfare_loss_rate={self.welfare_loss_rate:.6g}, "
            f"trading_volume={self.trading_volume:.6g})"
        )


def frictionless_equilibrium(market: Market) -> Frictionless:
    """The equilibrium that `market` would have if trading were free."""
    return Frictionless(_checked(market))


def quadratic_equilibrium(market: Market, steps: int | None = None) -> LinearEquilibrium:
    """The exact equilibrium under quadratic costs, in continuous time or with `steps` steps."""
    setting = _quadratic_setting(market, validation.steps(steps))
    return LinearEquilibrium(
        setting, setting.timetable(setting.steps), setting.proxy.linear.welfare_loss(setting.steps)
    )


def small_cost_expansion(market: Market, order: int = 1) -> Frictionless | LinearEquilibrium:
    """The equilibrium to order 0 or 1 in the square root of a quadratic cost.

    Order 0 is the frictionless equilibrium. Order 1 trades as if the horizon were far away.
    """
    if validation.whole_number("order", order, 0, 1) == 0:
        return frictionless_equilibrium(market)
    setting = _quadratic_setting(market, None)
    linear, model, stages = setting.proxy.linear, setting.model, setting.frictionless.stages
    if model.pricing:
        tilt = model.pricing.impact * linear.coupling @ (linear.speeds * linear.noise[:, 0])
        stages = stages._replace(
            sigma=(1 + tilt) * stages.sigma,
            slope=(1 + tilt) * stages.slope,
            level=(1 + 2 * tilt) * stages.level,
        )
    squares = linear.start**2 + model.horizon * np.sum(linear.noise**2, axis=1)
    timetable = Timetable(linear.far_from_horizon(stages), None)
    return LinearEquilibrium(setting, timetable, float(linear.speeds @ squares) / 2)


def stationary_equilibrium(market: Market) -> StationaryEquilibrium:
    """The long-run equilibrium of two agents in one asset. A dividend lends its volatility."""
    risk, noise = _two_agent_sizes(market)
    cost = PowerCost(np.ravel(market.cost.scale)[0], np.ravel(market.cost.exponent)[0])
    length = stationary_length(cost.scale, cost.exponent, risk, noise)
    return StationaryEquilibrium(cost, risk, length, (length / noise) ** 2, profile(cost.exponent))


def calibrate_cost(market: Market, exponent: float) -> PowerCost:
    """The cost with this exponent under which `market` has the same long-run trading volume.

    This is exact for two agents and one asset. Larger markets are matched asset by asset, as if
    they had two agents with their mean risk aversion and root-mean-square hedging needs.
    """
    q = PowerCost(1.0, validation.scalar("exponent", exponent)).exponent
    risk, noise = _typical_sizes(market)
    volumes = [
        profile(float(old)).volume for old in np.broadcast_to(market.cost.exponent, risk.shape)
    ]
    length = stationary_length(market.cost.scale, market.cost.exponent, risk, noise)
    length = length * profile(q).volume / np.array(volumes)
    matched = risk * length**2 * (length / noise**2) ** q
    return PowerCost(matched.reshape(market.asset_shape), q)


def _checked(market: Any) -> Market:
    if not isinstance(market, Market):
        raise ProblemError(f"market must be a Market; got {type(market).__name__}")
    return market


def _quadratic_setting(market: Market, steps: int | None) -> Setting:
    if np.any(_checked(market).cost.exponent != 2):
        raise ProblemError(
            f"this formula needs the cost exponent 2; got "
            f"{validation.summary(market.cost.exponent)}. Use solve(market), or "
            "calibrate_cost(market, 2) for a similar quadratic cost"
        )
    return Setting.of(market, steps, "quadratic")


def _typical_sizes(market: Market) -> tuple[np.ndarray, np.ndarray]:
    """For each asset, the tracking cost's curvature and the noise in frictionless positions."""
    noise = np.sqrt(np.mean(np.sum(scale(_checked(market)).hedge ** 2, axis=-1), axis=0))
    if not noise.all():
        raise ProblemError(
            "endowment_volatility must give the agents a lasting reason to trade every asset; "
            "it is already shared in proportion to their risk tolerances"
        )
    return market.risk_aversion.mean() * np.sum(market.loading**2, axis=1), noise


def _two_agent_sizes(market: Market) -> tuple[float, float]:
    risk, noise = _typical_sizes(market)
    if (market.agents, market.assets) != (2, 1):
        raise ProblemError(
            "market must have two agents and one asset for the stationary formula; got "
            f"{market.agents} and {market.assets}. Use solve(market)"
        )
    return float(risk[0]), float(noise[0])


def _figures(equilibrium: Frictionless | LinearEquilibrium) -> str:
    names = (
        ("initial_price", "initial_volatility")
        if equilibrium.market.dividend
        else ("welfare_loss",)
    )
    shown = (f"{name}={getattr(equilibrium, name):.7g}" for name in names)
    return ", ".join([f"{equilibrium.market.agents} agents", *shown])
