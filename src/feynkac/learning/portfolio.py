"""Mean-variance portfolios of one risky asset, learned from its prices."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feynkac.core import validation
from feynkac.core.errors import ConvergenceWarning, DivergenceError, ProblemError, warn
from feynkac.core.estimates import Estimate
from feynkac.core.precision import precision
from feynkac.core.randomness import derive_seed
from feynkac.learning import q_learning
from feynkac.learning.prices import Prices
from feynkac.learning.return_statistics import estimate_mean_return, estimate_volatility

MAX_EPISODES = 10_000_000
_LEAST_HORIZONS = 3
_GAIN_TOLERANCE = 0.2
"""Of the gain that the target asks for."""


class Outcome(NamedTuple):
    """Discounted wealth at the horizon, and its gain per unit of standard deviation."""

    mean: float
    deviation: float
    sharpe: float


@dataclass(frozen=True)
class Rule:
    """Hold slope (level - wealth) of money in the asset."""

    slope: float
    level: float

    def __call__(self, wealth: Any) -> Any:
        return self.slope * (self.level - wealth)


@dataclass(frozen=True, repr=False, eq=False)
class Portfolio:
    """What `learn_portfolio` returns. Wealth is discounted at the riskless rate."""

    learned: Rule
    """The mean of the q-learned policy, which is how to invest."""
    plug_in: Rule
    """The optimal rule if the maximum-likelihood estimates were the truth."""
    excess_return: Estimate
    """The maximum-likelihood estimate of mu - r, a year."""
    volatility: Estimate
    converged: bool
    """Whether the learned rule's mean wealth, on the prices that it learned from, is on target,
    and no split is suspected in those prices."""
    x0: float
    horizon: float
    rate: float
    exploration: tuple[float, float]
    """The policy's variance at the horizon, and its rate of growth with the time left."""
    suspected_splits: tuple[str, ...] = ()
    """A message for each price change that has the ratio of a split."""

    @property
    def is_sign_known(self) -> bool:
        """Whether the prices settle, at 95%, that the asset beats cash or that it does not."""
        return bool(abs(self.excess_return.value) > self.excess_return.error)

    def density(self, u: Any, t: Any, wealth: Any) -> Any:
        """The learned Gibbs density of the money in the asset."""
        variance = self.exploration[0] * np.exp(
            self.exploration[1] * (self.horizon - np.asarray(t))
        )
        gap = np.asarray(u) - self.learned(np.asarray(wealth))
        return np.exp(-(gap**2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)

    def backtest(self, prices: Any) -> dict[str, Outcome]:
        """Each rule's outcome over every window of one horizon in these prices.

        The windows overlap, so n horizons of prices hold only about n independent results.
        """
        prices = Prices.of(prices)
        returns, steps = prices.excess_returns(self.rate), _steps(prices, self.horizon, 2)
        wealth = {
            "q-learning": _final_wealth(self.learned, self.x0, returns, steps),
            "plug-in": _final_wealth(self.plug_in, self.x0, returns, steps),
            "buy and hold": _final_wealth(Rule(-1.0, 0.0), self.x0, returns, steps),
        }
        return {
            name: Outcome(mean, deviation, (mean - self.x0) / deviation if deviation else 0.0)
            for name, final in wealth.items()
            for mean, deviation in [(float(final.mean()), float(final.std()))]
        }

    def __repr__(self) -> str:
        rules = {"q-learning": self.learned, "plug-in": self.plug_in}
        lines = [
            f"{name}: hold {r.slope:.4g} ({r.level:.4g} - wealth)" for name, r in rules.items()
        ]
        doubt = "" if self.is_sign_known else " (sign unknown)"
        lines += [f"excess return {self.excess_return}{doubt}, volatility {self.volatility}"]
        lines += [*self.suspected_splits, *["NOT converged"] * (not self.converged)]
        return "Portfolio(\n  " + "\n  ".join(lines) + "\n)"


def learn_portfolio(
    prices: Any,
    *,
    target: float = 1.4,
    x0: float = 1.0,
    horizon: float = 1.0,
    rate: float = 0.02,
    temperature: float | None = None,
    episodes: int = 20_000,
    seed: int = 0,
) -> Portfolio:
    """The rule that reaches a mean wealth with the least variance, by exploratory q-learning.

    Borrowing and short sales are unlimited, and trading is free.

    Args:
        prices: A CSV path or a data frame of dated prices, an array of daily prices, or `Prices`.
        target: The mean discounted wealth wanted at the horizon.
        x0: The wealth at the start.
        horizon: In years.
        rate: The riskless interest rate, a year.
        temperature: The reward for entropy. By default 0.625 (target - x0)^2 / horizon.
        episodes: The number of random windows of the prices to learn from.
        seed: Fixes the windows and the exploration.
    """
    x0, horizon = validation.positive("x0", x0), validation.positive("horizon", horizon)
    if (gain := validation.scalar("target", target) - x0) <= 0:
        raise ProblemError(f"target must exceed x0, {x0:g}, which cash reaches; got {target:g}")
    unit, heat = gain / q_learning.GAIN, q_learning.TEMPERATURE
    if temperature is not None:
        heat = validation.positive("temperature", temperature) * horizon / unit**2
    episodes = validation.whole_number("episodes", episodes, 100, MAX_EPISODES)
    seed = validation.seed(seed)
    prices, rate = Prices.of(prices), validation.scalar("rate", rate)
    returns, steps = prices.excess_returns(rate), _steps(prices, horizon, _LEAST_HORIZONS)
    if returns.std() <= 1e-12:
        raise ProblemError("the volatility cannot be identified: the returns do not vary")
    stretch = q_learning.VOLATILITY / (returns.std() * np.sqrt(steps))
    # Windows wrap round, or the first and the last year would count for less than the others.
    ring = np.pad(returns, (0, steps - 1), "wrap")
    batches = episodes // q_learning.EPISODES_PER_BATCH
    with precision("float64"):
        trace = q_learning.train(
            stretch * ring, heat, derive_seed(seed), steps=steps, batches=batches
        )
    vector, level = (np.asarray(values)[batches // 2 :].mean(axis=0) for values in trace)
    weights = q_learning.Weights(*vector)
    learned = Rule(float(stretch * weights.slope), float(x0 + unit * level))
    reached = _final_wealth(learned, x0, ring, steps).mean()
    if not np.isfinite([*vector, reached]).all():
        raise DivergenceError(
            "q-learning diverged. Look for a wrong price or an unadjusted split, or lower the "
            "temperature"
        )
    variance = heat / 2 * np.exp(-weights.log_variance) * (unit * stretch) ** 2
    is_on_target = bool(abs(reached - target) <= _GAIN_TOLERANCE * gain)
    portfolio = Portfolio(
        learned,
        _plug_in(returns, steps, x0, gain),
        estimate_mean_return(returns, prices.per_year),
        estimate_volatility(returns, prices.per_year),
        converged=is_on_target and not prices.suspected_splits,
        x0=x0,
        horizon=horizon,
        rate=rate,
        exploration=(float(variance), float(weights.decay / horizon)),
        suspected_splits=tuple(prices.suspected_splits.values()),
    )
    if not portfolio.is_sign_known:
        warn(
            "the sign of the excess return cannot be identified from these prices: it is "
            f"{portfolio.excess_return} a year. Either rule may be on the wrong side"
        )
    if not is_on_target:
        warn(
            f"the learned rule's mean wealth is {reached:.4g}, not the target {target:g}. Raise "
            "`episodes`; with an excess return near zero, no rule reaches the target",
            ConvergenceWarning,
        )
    return portfolio


def _steps(prices: Prices, horizon: float, horizons: int) -> int:
    steps = round(horizon * prices.per_year)
    if steps < 2:
        raise ProblemError(f"the horizon, {horizon:g} years, must span at least two returns")
    if len(prices) <= horizons * steps:
        raise ProblemError(
            f"{len(prices):,} prices are too few: {horizons} horizons of {steps:,} returns are "
            "needed. Give more, or shorten the horizon"
        )
    return steps


def _final_wealth(rule: Rule, x0: float, returns: np.ndarray, steps: int) -> np.ndarray:
    """Over every window. Each step multiplies the distance from the level."""
    growth = sliding_window_view(1 - rule.slope * returns, steps).prod(axis=1)
    return rule.level + (x0 - rule.level) * growth


def _plug_in(returns: np.ndarray, steps: int, x0: float, gain: float) -> Rule:
    mean, variance = returns.mean(), returns.var()
    if mean == 0:
        raise ProblemError("the mean excess return is zero, so no rule reaches the target")
    return Rule(float(mean / variance), float(x0 - gain / np.expm1(-steps * mean**2 / variance)))
