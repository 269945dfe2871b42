"""A market restated in deviations from the frictionless one, in units that make them near one."""

from typing import Any, NamedTuple

import numpy as np

from feynkac.core.errors import ProblemError
from feynkac.markets.costs import Costs
from feynkac.markets.market import Market


class Pricing(NamedTuple):
    """Endogenous volatility, as a multiple sigma of the dividend's.

    The return is `supply sigma^2 + endowment sigma W` plus a deviation. A price that exceeds the
    expected dividend by S has sigma = 1 + `impact` dS/dW.
    """

    impact: Any
    supply: Any
    endowment: Any


class Model(NamedTuple):
    """The scaled market. Deviations x of shape (N, A) follow dx = v dt + noise dW from `start`."""

    aversion: Any
    covariance: Any
    precision: Any
    noise: Any
    start: Any
    costs: Costs
    horizon: Any
    pricing: Pricing | None

    @property
    def shares(self) -> Any:
        """Each agent's share of the total risk tolerance."""
        return (1 / self.aversion) / (1 / self.aversion).sum()

    @property
    def kinked(self) -> bool:
        """Whether clearing bends marginal costs wherever an agent changes side."""
        return not self.costs.quadratic and len(self.aversion) > 2

    @property
    def risk_growth(self) -> float:
        """How fast the noise raises the tracking costs per unit of time, if nobody trades."""
        return float(
            np.sum(self.aversion[:, None, None] * self.noise * (self.covariance @ self.noise)) / 2
        )

    @property
    def lean(self) -> Any:
        """Twice the Sharpe ratio over the horizon: how far to one side the price has to look."""
        return (
            2 * abs(self.pricing.impact * self.pricing.supply) * self.horizon**0.5
            if self.pricing
            else 0.0
        )

    def displacement(self, w: Any) -> Any:
        """The deviations (..., N, A) that Brownian moves (..., B) cause."""
        moved = w.reshape(-1, w.shape[-1]) @ self.noise.reshape(-1, w.shape[-1]).T
        return moved.reshape(w.shape[:-1] + self.start.shape)

    def risk_gradient(self, exposure: Any) -> Any:
        """c x: the derivative of each agent's tracking cost."""
        return self.aversion[:, None] * (exposure @ self.covariance)

    def exposure(self, x: Any, w: Any, sigma: Any) -> Any:
        """The risk that each agent bears beyond her frictionless share."""
        return sigma * x + (1 - sigma) * self.displacement(w) if self.pricing else x

    def risk_conjugate(self, residual: Any) -> Any:
        """r' c^-1 r / 2 for each agent: the most that a return r can earn her at unit sigma."""
        return ((residual @ self.precision) * residual).sum(axis=-1) / (2 * self.aversion)


class Units(NamedTuple):
    """What one scaled unit is worth to the user. `position` has one entry for each asset."""

    position: np.ndarray
    time: float
    value: float

    @property
    def rate(self) -> np.ndarray:
        """The unit of trading rates."""
        return self.position / self.time

    @property
    def price(self) -> np.ndarray:
        """The unit of prices and of marginal costs."""
        return self.value / self.position

    @property
    def brownian(self) -> float:
        """The unit of W."""
        return self.time**0.5


class Scaled(NamedTuple):
    """A market's scaled model, and the way to and from the user's units.

    Without costs the agents would hold `resting - hedge @ W` and earn `base + slope @ W`.
    """

    model: Model
    units: Units
    resting: np.ndarray
    hedge: np.ndarray
    base: np.ndarray
    slope: np.ndarray

    def deviations(self, positions: Any, w: Any) -> Any:
        """Scaled x for positions (..., N, A) and Brownian levels (..., B) in the user's units."""
        return (positions - self._targets(w)) / self.units.position

    def positions(self, x: Any, w: Any) -> Any:
        """The inverse of `deviations`, with w still in the user's units."""
        return x * self.units.position + self._targets(w)

    def excess_return(self, deviation: Any, sigma: Any, w: Any) -> Any:
        """mu, of shape (..., A), for a scaled deviation and w in the user's units."""
        sigma = sigma[..., None]
        own = deviation * (self.units.price / self.units.time)
        return sigma**2 * self.base + sigma * (w @ self.slope.T) + own

    def price(self, market: Market, deviation: Any, w: Any = 0.0) -> Any:
        """The endogenous price, for its scaled deviation from the expected dividend."""
        assert market.dividend
        expected = market.dividend.drift * market.horizon + market.dividend.volatility * w
        return expected + deviation * self.units.price[0]

    def _targets(self, w: Any) -> Any:
        return self.resting - (w[..., None, None, :] * self.hedge).sum(axis=-1)


def scale(market: Market) -> Scaled:
    """Restate `market`. All of this is in float64, so that training can be in float32."""
    agents, (assets, noises) = market.agents, market.loading.shape
    loading, shares = market.loading, market.risk_shares
    covariance = loading @ loading.T
    endowments = market.endowment_volatility.reshape(agents, noises, noises)
    total = endowments.sum(axis=0)
    unshared = _beyond_rounding(endowments, shares[:, None, None] * total)
    hedge = np.linalg.solve(covariance, loading) @ unshared
    supply = np.reshape(market.supply, assets)
    resting = np.outer(shares, supply)
    start = _beyond_rounding(market.initial_positions.reshape(agents, assets), resting)
    start = start - start.mean(axis=0)
    cost_scale, exponent = (
        np.broadcast_to(value, assets) for value in (market.cost.scale, market.cost.exponent)
    )
    aversion = market.risk_aversion.mean()
    pooled = market.risk_aversion[0] * shares[0]
    base, slope = pooled * covariance @ supply, pooled * loading @ total

    with np.errstate(all="ignore"):
        units = _units(market, aversion * np.diag(covariance), hedge, start, cost_scale, exponent)
        flow = units.value / units.time
        covariance = aversion * covariance * np.outer(units.position, units.position) / flow
        cost_scale = cost_scale * units.rate**exponent / flow
    sizes = np.concatenate([np.diag(covariance), cost_scale, [market.horizon / units.time]])
    if not np.all((sizes > 1e-18) & (sizes < 1e18)):
        raise ProblemError(
            "cost, risk_aversion, volatility and horizon give time scales more than 1e9 apart; "
            f"check that they share one system of units. Got {market}"
        )
    pricing = None
    if market.dividend:
        price = units.price[0]
        pricing = Pricing(
            impact=price / (market.dividend.volatility * units.brownian),
            supply=base[0] * units.time / price,
            endowment=slope[0, 0] * units.brownian * units.time / price,
        )
    model = Model(
        aversion=market.risk_aversion / aversion,
        covariance=covariance,
        precision=np.linalg.inv(covariance),
        noise=hedge * units.brownian / units.position[:, None],
        start=start / units.position,
        costs=Costs(cost_scale, exponent.copy(), bool(np.all(exponent == 2))),
        horizon=np.float64(market.horizon / units.time),
        pricing=pricing,
    )
    return Scaled(model, units, resting, hedge, base, slope)


def stationary_length(scale: Any, exponent: Any, risk: Any, noise: Any) -> Any:
    """The deviation at which trading and tracking costs balance under steady noise."""
    return (scale / risk) ** (1 / (exponent + 2)) * noise ** (2 * exponent / (exponent + 2))


def _beyond_rounding(actual: np.ndarray, ideal: np.ndarray) -> np.ndarray:
    # Otherwise a market with nothing to trade would be scaled up until its rounding errors trade.
    gap = actual - ideal
    return gap if np.abs(gap).max() > 1e-14 * np.abs(ideal).max() else np.zeros_like(gap)


def _units(
    market: Market,
    risk: np.ndarray,
    hedge: np.ndarray,
    start: np.ndarray,
    cost_scale: np.ndarray,
    exponent: np.ndarray,
) -> Units:
    noise = np.sqrt(np.mean(np.sum(hedge**2, axis=-1), axis=0))
    steady = stationary_length(cost_scale, exponent, risk, noise)
    length = np.minimum(steady, noise * np.sqrt(market.horizon))
    length = np.hypot(length, np.sqrt(np.mean(start**2, axis=0)))
    # An asset that nobody needs to trade may still hedge the others.
    flow = np.max(risk * length**2) or np.max(risk * np.maximum(np.abs(market.supply), 1) ** 2)
    length = np.maximum(length, (0.01 if length.any() else 1) * np.sqrt(flow / risk))
    times = (cost_scale * length ** (exponent - 2) / risk) ** (1 / exponent)
    time = float(np.exp(np.mean(np.log(np.minimum(times, market.horizon)))))
    return Units(length, time, float(flow * time))
