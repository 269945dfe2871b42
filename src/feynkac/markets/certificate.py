"""The certificate of a market equilibrium."""

from dataclasses import dataclass

import numpy as np

from feynkac.markets.measurement import Measurement, upper_limit
from feynkac.markets.scaling import Units

SCHEME = "trade, hold, then receive the noise"

HYPOTHESES = (
    "The bound is for the game with this many steps, from the market's initial positions.",
    "Agents take the reported return as given. Any adapted deviation is allowed.",
    "Each epsilon is a mean over fresh paths, raised to its asymptotic 99% upper limit.",
)
ENDOGENOUS_HYPOTHESIS = (
    "Agents take the reported volatility as given too. The bound does not say that the price ends "
    "at the dividend: see dividend_mismatch."
)


@dataclass(frozen=True, repr=False, eq=False)
class MarketCertificate:
    """No agent can gain more than her `epsilon` by trading differently.

    Attributes:
        epsilon: one bound for each agent, in the units of her objective.
        costs: the trading and tracking costs that the agents bear in the certified game, as
            sampled. Under exogenous volatility this is the candidate's welfare loss.
        steps: the number of time steps of the certified game.
        step_bias: continuous-time costs minus `costs`. It is an estimate, outside the bound.
        dividend_mismatch: the sampled E (S_T - dividend)^2, where dS = mu dt + sigma dW; None
            under exogenous volatility. It too is outside the bound.
        paths: the number of paths drawn.
        terminal_loss: each agent's E |Y_T|^2, when her marginal cost is rolled forward from its
            first value as in a deep BSDE solver. None unless costs are quadratic and the
            volatility is exogenous.
        terminal_bound: the explicit bound on her regret that follows from that rollout. It holds
            like `epsilon`, which is the tighter of the two.
    """

    epsilon: np.ndarray
    costs: float
    steps: int
    step_bias: float
    dividend_mismatch: float | None
    paths: int
    hypotheses: tuple[str, ...]
    scheme: str = SCHEME
    terminal_loss: np.ndarray | None = None
    terminal_bound: np.ndarray | None = None

    @classmethod
    def of(
        cls, measured: Measurement, units: Units, step_bias: float | None = None
    ) -> MarketCertificate:
        """State a measurement in the user's units. `step_bias` improves on its leading term."""
        endogenous = bool(measured.game.model.pricing)
        mismatch = float(measured.squared_miss.mean * units.price[0] ** 2)
        loss, bound = measured.terminal_loss, measured.terminal_bound
        return cls(
            epsilon=measured.epsilon * units.value,
            costs=float(measured.costs.mean * units.value),
            steps=measured.game.steps,
            step_bias=units.value
            * (measured.leading_step_bias if step_bias is None else step_bias),
            dividend_mismatch=mismatch if endogenous else None,
            paths=measured.bound.count,
            hypotheses=HYPOTHESES + (ENDOGENOUS_HYPOTHESIS,) * endogenous,
            terminal_loss=loss.mean @ units.price**2 if loss else None,
            terminal_bound=upper_limit(bound) * units.value if bound else None,
        )

    @property
    def share(self) -> float:
        """The summed epsilon, as a share of `costs`."""
        total = float(self.epsilon.sum())
        return total / self.costs if self.costs > 0 else (np.inf if total else 0.0)

    def __repr__(self) -> str:
        mismatch = self.dividend_mismatch
        return (
            f"MarketCertificate(summed epsilon {self.epsilon.sum():.3g} = {self.share:.2g} of the "
            f"costs, largest {self.epsilon.max():.3g}, {self.steps} steps"
            + ("" if mismatch is None else f", dividend mismatch {mismatch:.2g}")
            + ")"
        )
