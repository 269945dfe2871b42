"""An equilibrium's functions of time and state, in the user's units."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from feynkac.core.batching import in_pieces
from feynkac.core.errors import ProblemError
from feynkac.core.surfaces import is_traced
from feynkac.core.validation import finite_array, outside_horizon, summary
from feynkac.markets.field import Field
from feynkac.markets.game import (
    SHORT_STEP,
    Points,
    Terms,
    Trade,
    Trader,
    look_ahead,
    step_length,
    terms,
    traced_trader,
    trade_once,
)
from feynkac.markets.market import Market
from feynkac.markets.quadrature import Quadrature
from feynkac.markets.scaling import Scaled
from feynkac.markets.simulation import HostTrader, unshared
from feynkac.markets.timetable import Timetable

CLEARING_SLACK = 1e-3
"""How far positions may be from summing to the supply, as a share of their size."""
POSITIONS_AT_ONCE = 2**17


class _View(NamedTuple):
    """Flat batches of the scaled time left, of x and of the user's w, and what evaluates them."""

    scaled: Scaled
    timetable: Timetable
    trader: Trader
    remaining: Any
    x: Any
    w: Any

    def trading_rate(self) -> Any:
        return self._trade().rate * self.scaled.units.rate

    def marginal_cost(self) -> Any:
        return self._trade().marginal * self.scaled.units.price

    def prices(self) -> Any:
        """Each asset's return, and then `sigma`, which comes from the same look ahead."""
        priced = self._terms()
        mu = self.scaled.excess_return(priced.deviation, priced.sigma, self.w)
        return mu.__array_namespace__().concatenate([mu, priced.sigma[:, None]], axis=1)

    def sigma(self) -> Any:
        """The volatility over the market's loading. An exogenous one needs no trades."""
        return (self._terms() if self.scaled.model.pricing else self._points().now).sigma

    def _trade(self) -> Trade:
        stages = self.timetable.at(self.remaining)
        return trade_once(self.trader, stages, self.x, self.w / self.scaled.units.brownian)

    def _points(self) -> Points:
        scaled, timetable, _, remaining, x, w = self
        h = step_length(scaled.model, timetable)
        if h == SHORT_STEP and not timetable.steps and x.dtype == np.float64:
            h /= 64
        return Points(*timetable.pair(remaining, h), h, x, w / scaled.units.brownian)

    def _terms(self) -> Terms:
        model, points = self.scaled.model, self._points()
        rule = Quadrature.of(model, points.h).fixed()
        return terms(model, points, look_ahead(model, self.trader, points, rule.nodes), rule)


class Surfaces:
    """Functions of `(t, positions, w)`, where w is the level of the Brownian motion.

    `positions` has the shape of the market's `initial_positions` and sums to the supply; w is one
    number, or has shape (B,). Each argument may have leading axes, which broadcast. The results are
    float64 NumPy arrays, or JAX arrays under `jit`, `vmap` and `grad`. In a K-step game a time
    stands for the step that it lies in, and `positions` are those before that step's trade.
    """

    def __init__(self, market: Market, scaled: Scaled, field: Field, timetable: Timetable) -> None:
        self.market = market
        self._scaled, self._field, self._timetable = scaled, field, timetable
        self._host_trader = HostTrader(scaled.model, field)

    @property
    def steps(self) -> int | None:
        """The number of steps of the game that these functions solve; None in continuous time."""
        return self._timetable.steps

    def trading_rate(self, t: Any, positions: Any, w: Any) -> Any:
        """Each agent's purchases per unit of time. They sum to zero."""
        shape = self.market.initial_positions.shape
        return self._evaluated(_View.trading_rate, shape, t, positions, w)

    def marginal_cost(self, t: Any, positions: Any, w: Any) -> Any:
        """The derivative of each agent's trading cost at her rate."""
        shape = self.market.initial_positions.shape
        return self._evaluated(_View.marginal_cost, shape, t, positions, w)

    def excess_return(self, t: Any, positions: Any, w: Any) -> Any:
        """The drift mu of each asset's price."""
        return self._prices(t, positions, w)[0]

    def volatility(self, t: Any, positions: Any, w: Any) -> Any:
        """The volatility sigma of each asset's price."""
        return self._loaded(self._evaluated(_View.sigma, (), t, positions, w))

    def __repr__(self) -> str:
        return f"Surfaces({self._scope})"

    @property
    def _scope(self) -> str:
        time = f"{self.steps} steps" if self.steps else "continuous time"
        return f"{self.market.agents} agents, {time}"

    def _prices(self, t: Any, positions: Any, w: Any) -> tuple[Any, Any]:
        market = self.market
        both = self._evaluated(_View.prices, (len(market.loading) + 1,), t, positions, w)
        mu = both[..., :-1].reshape(both.shape[:-1] + market.asset_shape)
        return mu[()], self._loaded(both[..., -1])

    def _loaded(self, sigma: Any) -> Any:
        market = self.market
        matrix = sigma[..., None, None] * market.loading.copy()
        return matrix.reshape(sigma.shape + market.asset_shape + market.noise_shape)[()]

    def _evaluated(
        self,
        quantity: Callable[[_View], Any],
        shape: tuple[int, ...],
        t: Any,
        positions: Any,
        w: Any,
    ) -> Any:
        """A quantity with this shape at each point."""
        market, scaled, timetable = self.market, self._scaled, self._timetable
        trader: Trader = self._host_trader
        given = {"t": t, "positions": positions, "w": w}
        traced = is_traced(given)
        if traced:
            scaled, timetable = unshared(scaled), copy.deepcopy(timetable)
            trader = traced_trader(scaled.model, unshared(self._field))
        xp: Any = jnp if traced else np
        t, positions, w = (
            jnp.asarray(a, dtype=float) if traced else finite_array(name, a)
            for name, a in given.items()
        )
        one, noise = market.initial_positions.shape, market.noise_shape
        if not noise and w.shape == (1,) and positions.shape == one and not t.shape:
            w = w[0]
        if noise and not w.shape:
            w = xp.broadcast_to(w, noise)
        batch = _batch_shape(t=(t, ()), positions=(positions, one), w=(w, noise))
        t = xp.broadcast_to(t, batch).reshape(-1)
        positions = xp.broadcast_to(positions, batch + one).reshape(-1, *scaled.model.start.shape)
        w = xp.broadcast_to(w, batch + noise).reshape(-1, market.loading.shape[1])

        def at(t: Any, positions: Any, w: Any) -> Any:
            x = scaled.deviations(positions, w)
            x = x - x.mean(axis=1, keepdims=True)
            remaining = xp.clip(1 - t / market.horizon, 0, 1) * timetable.horizon
            return quantity(_View(scaled, timetable, trader, remaining, x, w))

        if traced:
            with jax.default_matmul_precision("highest"):
                return at(t, positions, w).reshape(batch + shape)
        self._check(t, positions)
        size = POSITIONS_AT_ONCE // positions[0].size
        return in_pieces(at, size, t, positions, w).reshape(batch + shape)[()]

    def _check(self, t: np.ndarray, positions: np.ndarray) -> None:
        market = self.market
        if not len(t):
            raise ProblemError("t, positions and w must hold at least one point; got none")
        outside = t[outside_horizon(t, market.horizon)]
        if len(outside):
            raise ProblemError(f"t must be from 0 to {market.horizon:g}; got {outside[0]:g}")
        held = positions.sum(axis=1)
        size = np.abs(positions).sum(axis=1) + self._scaled.units.position
        wrong = np.any(np.abs(held - market.supply) > CLEARING_SLACK * size, axis=1)
        if wrong.any():
            raise ProblemError(
                f"positions must sum to the supply, {summary(market.supply)}; "
                f"they sum to {summary(held[wrong][0].reshape(market.asset_shape))}"
            )


def _batch_shape(**arguments: tuple[Any, tuple[int, ...]]) -> tuple[int, ...]:
    """The leading axes that the arguments share, each given with the shape of one point."""
    leading = {}
    for name, (array, one) in arguments.items():
        split = array.ndim - len(one)
        if split < 0 or array.shape[split:] != one:
            raise ProblemError(
                f"{name} must have shape {one}, after any batch axes; got shape {array.shape}"
            )
        leading[name] = array.shape[:split]
    try:
        return np.broadcast_shapes(*leading.values())
    except ValueError:
        raise ProblemError(f"batch axes must broadcast together; got {leading}") from None
