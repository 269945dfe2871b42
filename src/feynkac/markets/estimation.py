"""The welfare loss with its error bar, in scaled units. An estimate is not a bound."""

from dataclasses import replace
from typing import Any

import numpy as np

from feynkac.core.estimates import Estimate
from feynkac.markets.guide import Proxy
from feynkac.markets.measurement import Measurement

ROUNDING = 1e-8
"""The relative accuracy of the analytic solutions."""

MAX_MISFIT = 0.5
"""A field with this relative error says nothing of a figure's size, so the bar is infinite."""


def scale_by_misfit(misfit: float, size: Any) -> Any:
    """Return the error of a figure that is proportional to the marginal costs, and has `size`."""
    return misfit * size if misfit < MAX_MISFIT else np.full(np.shape(size), np.inf)


def game_welfare(measured: Measurement) -> Estimate:
    """The loss of the K-step equilibrium, which is below the candidate's by at most its epsilon."""
    # The loss is not negative, however large epsilon is.
    slack = min(measured.epsilon.sum(), max(measured.costs.mean, 0)) / 2
    value = measured.costs.mean - slack
    parts = {"sampling": measured.costs.error + ROUNDING * abs(value), "network": slack}
    return Estimate.from_parts(value, {**parts, "time step": 0.0})


def continuous_welfare(proxy: Proxy, fine: Measurement, coarse: Measurement | None) -> Estimate:
    """The loss in continuous time, from the games with K and K / 2 steps.

    Each is corrected by its leading bias and by the rest of the proxy market's. What is left is of
    second order, and is extrapolated away. An exact proxy leaves nothing.
    """

    def corrected(measured: Measurement) -> Estimate:
        estimate = game_welfare(measured)
        bias = measured.leading_step_bias + proxy.linear.higher_step_bias(measured.game.steps)
        return replace(estimate, value=estimate.value + bias)

    near = corrected(fine)
    if coarse is None:
        return Estimate.from_parts(near.value, {**near.parts, "time step": ROUNDING * near.value})
    far = corrected(coarse)
    change = near.value - far.value
    # A quarter covers any order from 1.5 up. The second term guards against chance agreement.
    bias = abs(change) / 4 + abs(proxy.linear.higher_step_bias(fine.game.steps)) / 20
    parts = {
        "sampling": np.hypot(4 * near.parts["sampling"], far.parts["sampling"]) / 3,
        "network": (4 * near.parts["network"] + far.parts["network"]) / 3,
        "time step": bias,
    }
    return Estimate.from_parts(near.value + change / 3, parts)


def restated(estimate: Estimate, value: float | np.ndarray, unit: float | np.ndarray) -> Estimate:
    """An estimate of `value`, whose error is that of `estimate` times `unit`."""
    return Estimate.from_parts(value, {name: unit * e for name, e in estimate.parts.items()})
