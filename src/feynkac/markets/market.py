"""The market model, in the user's own units."""

import copy
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.core.functions import changed_parameters, checked_parameters
from feynkac.core.immutability import Immutable
from feynkac.core.validation import finite_array, summary

MAX_POSITIONS = 2_000
"""Agents times assets. The control variates diagonalise a dense matrix of this size."""

MAX_NOISES = 100
"""Brownian motions. One conditional expectation takes four network evaluations for each."""

# Positions typed or stored to seven digits cannot sum to the supply more closely than this.
ROUNDING = 1e-6


@dataclass(frozen=True, repr=False, eq=False)
class PowerCost(Immutable):
    """Trading at rate v costs `scale * |v|**exponent / exponent` per unit of time.

    Each of the two is one number, or one for each asset. The exponent lies in (1, 2].
    """

    scale: Any
    exponent: Any = 2.0

    def __post_init__(self) -> None:
        scale = _positive_array("cost scale", self.scale)
        exponent = finite_array("cost exponent", self.exponent)
        if np.any((exponent <= 1) | (exponent > 2)):
            raise ProblemError(
                f"cost exponent must be above 1 and at most 2; got {summary(exponent)}"
            )
        for name, array in {"scale": scale, "exponent": exponent}.items():
            if array.ndim > 1:
                raise ProblemError(
                    f"cost {name} must be one number, or one per asset; got shape {array.shape}"
                )
            object.__setattr__(self, name, _unwrap_scalar(array))
        self.__check_init__()

    def __repr__(self) -> str:
        return f"PowerCost(scale={summary(self.scale)}, exponent={summary(self.exponent)})"


@dataclass(frozen=True)
class Dividend:
    """The asset pays `drift * T + volatility * W_T` at the horizon T."""

    drift: float
    volatility: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "drift", validation.scalar("dividend drift", self.drift))
        volatility = validation.positive("dividend volatility", self.volatility)
        object.__setattr__(self, "volatility", volatility)


@dataclass(frozen=True, repr=False, eq=False)
class Market(Immutable):
    """Agents who share risk by trading assets, and pay to trade.

    Prices follow dS = mu dt + sigma dW. Taking them as given, agent n picks the rate v at which
    her position phi changes, to maximise

        E integral of [mu . phi - gamma_n / 2 |sigma' phi + beta_n W|^2 - cost(v)] dt.

    In equilibrium the return mu makes the positions sum to the supply at all times.

    Shapes are given for one asset, then for A assets and B Brownian motions.

    Args:
        risk_aversion: gamma, of shape (N,) with N >= 2.
        endowment_volatility: beta, of shape (N,), or (N, B, B).
        supply: one number, or shape (A,).
        horizon: T.
        cost: a `PowerCost`, or a list with one for each asset.
        initial_positions: shape (N,), or (N, A). By default the frictionless ones.
        volatility: sigma: one number, or shape (A, B). Shape (A,) means a diagonal matrix.
        dividend: in place of `volatility`, for one asset: what it pays at T. Its price and its
            volatility are then part of the equilibrium.
        parameters: named numbers that a trading rule passed to `certify` may ask for.
    """

    risk_aversion: Any
    endowment_volatility: Any
    supply: Any
    horizon: float
    cost: Any
    initial_positions: Any = None
    volatility: Any = None
    dividend: Dividend | None = None
    parameters: Any = None

    def __post_init__(self) -> None:
        self._keep("risk_aversion", _risk_aversion(self.risk_aversion))
        self._keep("horizon", validation.positive("horizon", self.horizon))
        self._keep("volatility", _volatility(self.volatility, self.dividend))
        if self.agents * self.assets > MAX_POSITIONS:
            raise ProblemError(
                f"agents times assets must be at most {MAX_POSITIONS:,}; got "
                f"{self.agents:,} in risk_aversion and {self.assets:,} in volatility"
            )
        self._keep_per_agent("endowment_volatility", self.noise_shape * 2)
        self._keep("supply", self._per_asset("supply", self.supply))
        self._keep("cost", _one_cost(self.cost, self.assets))
        self._per_asset("cost scale", self.cost.scale)
        self._per_asset("cost exponent", self.cost.exponent)
        self._keep("parameters", checked_parameters(self.parameters))
        self._keep("_starts_frictionless", self.initial_positions is None)
        if self.initial_positions is None:
            self._keep("initial_positions", np.multiply.outer(self.risk_shares, self.supply))
        self._keep_per_agent("initial_positions", self.asset_shape)
        held = self.initial_positions.sum(axis=0)
        if np.any(abs(held - self.supply) > ROUNDING * abs(self.initial_positions).sum(axis=0)):
            raise ProblemError(
                f"initial_positions must sum to the supply, {summary(self.supply)}; "
                f"they sum to {summary(held)}, which is off by {summary(held - self.supply)}"
            )
        self.__check_init__()

    @property
    def agents(self) -> int:
        """N."""
        return len(self.risk_aversion)

    @property
    def assets(self) -> int:
        """A."""
        return self.loading.shape[0]

    @property
    def loading(self) -> np.ndarray:
        """The volatility, or else the dividend's, as a matrix of shape (A, B)."""
        return np.atleast_2d(self.dividend.volatility if self.dividend else self.volatility)

    @property
    def asset_shape(self) -> tuple[int, ...]:
        """The shape of one agent's position: () for one asset, or (A,)."""
        return np.shape(self.volatility)[:1]

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """The shape of the Brownian motion: () for one asset, or (B,)."""
        return np.shape(self.volatility)[1:]

    @property
    def risk_shares(self) -> np.ndarray:
        """The share of the total risk that each agent would bear if trading were free."""
        return (1 / self.risk_aversion) / np.sum(1 / self.risk_aversion)

    @property
    def stated(self) -> dict[str, Any]:
        """Arguments that differ from the attributes of their names."""
        return {"initial_positions": None} if vars(self)["_starts_frictionless"] else {}

    def with_parameters(self, /, **changes: Any) -> Market:
        """This market with some of its `parameters` replaced."""
        market = copy.copy(self)
        market._keep("parameters", changed_parameters(self.parameters, changes))
        market.__check_init__()
        return market

    def __repr__(self) -> str:
        risk = self.dividend or f"volatility={summary(self.volatility)}"
        return (
            f"Market(agents={self.agents}, assets={self.assets}, horizon={self.horizon:g}, "
            f"{self.cost}, {risk})"
        )

    def _keep(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, _unwrap_scalar(value))

    def _keep_per_agent(self, name: str, shape: tuple[int, ...]) -> None:
        array = finite_array(name, getattr(self, name))
        if array.shape != (self.agents, *shape):
            given = f" and volatility has shape {self.loading.shape}" if shape else ""
            raise ProblemError(
                f"{name} must have shape {(self.agents, *shape)}, since risk_aversion has length "
                f"{self.agents} (one entry per agent){given}; got shape {array.shape}"
            )
        self._keep(name, array)

    def _per_asset(self, name: str, value: Any) -> np.ndarray:
        array = finite_array(name, value)
        if array.shape not in {(), (self.assets,)}:
            raise ProblemError(
                f"{name} must be one number, or one per asset ({self.assets}); "
                f"got shape {array.shape}"
            )
        return np.broadcast_to(array, (self.assets,)).reshape(self.asset_shape).copy()


def _unwrap_scalar(value: Any) -> Any:
    return float(value) if isinstance(value, np.ndarray) and not value.ndim else value


def _positive_array(name: str, value: Any) -> np.ndarray:
    array = finite_array(name, value)
    if array.size == 0:
        raise ProblemError(f"{name} must hold at least one number; got none")
    if np.any(array <= 0):
        raise ProblemError(f"{name} must be positive; got {array.min():g}")
    return array


def _risk_aversion(value: Any) -> np.ndarray:
    array = _positive_array("risk_aversion", value)
    if array.size == 1:
        raise ProblemError(
            "risk_aversion must list at least two agents, since one agent has nobody to trade "
            f"with; got {summary(array)}"
        )
    if array.ndim != 1:
        raise ProblemError(f"risk_aversion must have shape (N,); got shape {array.shape}")
    return array


def _volatility(value: Any, dividend: Any) -> np.ndarray | None:
    if (value is None) == (dividend is None):
        raise ProblemError(
            "give either volatility, or a dividend that makes it endogenous; "
            f"got {'neither' if value is None else 'both'}"
        )
    if value is None:
        if not isinstance(dividend, Dividend):
            raise ProblemError(
                f"dividend must be a Dividend(drift, volatility); got {reprlib.repr(dividend)}"
            )
        return None
    array = finite_array("volatility", value)
    if array.ndim > 2 or array.size == 0 or max(array.shape, default=1) > MAX_NOISES:
        raise ProblemError(
            f"volatility must be one number or have shape (A, B), with at most {MAX_NOISES} "
            f"assets and Brownian motions; got shape {array.shape}"
        )
    if array.ndim < 2 or array.size == 1:
        array = _positive_array("volatility", array)
        return np.diag(array) if array.ndim == 1 else array
    sizes = np.linalg.norm(array, axis=1, keepdims=True)
    rank = np.linalg.matrix_rank(array / np.where(sizes > 0, sizes, 1), tol=ROUNDING)
    if rank < len(array):
        raise ProblemError(
            "volatility must give a positive definite covariance, so that no portfolio is "
            f"riskless; its {len(array)} rows have rank {rank}"
        )
    return array


def _one_cost(cost: Any, assets: int) -> PowerCost:
    if isinstance(cost, PowerCost):
        return cost
    if not isinstance(cost, Sequence) or not all(isinstance(c, PowerCost) for c in cost):
        raise ProblemError(
            f"cost must be a PowerCost(scale, exponent), or one per asset; got {reprlib.repr(cost)}"
        )
    if len(cost) != assets:
        raise ProblemError(f"cost must list one PowerCost per asset ({assets}); got {len(cost)}")
    return PowerCost([c.scale for c in cost], [c.exponent for c in cost])
