"""Judging a field: its certificate, its estimates, and what would improve those that fall short."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from feynkac.core.estimates import Estimate
from feynkac.core.options import Options
from feynkac.markets import estimation
from feynkac.markets.certificate import MarketCertificate
from feynkac.markets.estimation import restated
from feynkac.markets.field import Field
from feynkac.markets.measurement import Measurement
from feynkac.markets.opening import Audit, Opening, corrected, price_and_volatility
from feynkac.markets.setting import Setting

EPSILON = "summed epsilon"

PRICE_FLOOR = 0.1
"""The default `atol` of price and volatility is `rtol` times this share of the dividend's risk."""


class Remedy(Enum):
    """More of which work would help. The values name the parts of an error bar."""

    PATHS = "sampling"
    STEPS = "time step"
    TRAINING = "network"
    NONE = None


class Shortfall(NamedTuple):
    """A figure that is above its tolerance. `bias` is the time step's part of its error."""

    name: str
    error: float
    tolerance: float
    remedy: Remedy
    bias: float = 0.0


@dataclass(frozen=True, eq=False)
class Assessment:
    """A field measured on fresh paths. `coarse` is the game with half the steps, where needed.

    `before` holds the `readings` of one round of training ago.
    """

    setting: Setting
    field: Field
    fine: Measurement
    coarse: Measurement | None
    before: tuple[float, float] | None
    audit_seed: int

    @cached_property
    def opening(self) -> Opening:
        """What the field says of time zero."""
        return Opening.of(self.fine.game, self.setting.timetable(self.setting.steps))

    @cached_property
    def audit(self) -> Audit | None:
        """The field's residuals, unless it is exact."""
        setting = self.setting
        if self.field.network is None:
            return None
        return Audit.of(
            self.fine, setting.timetable(setting.steps), setting.frictionless, self.audit_seed
        )

    @property
    def readings(self) -> tuple[float, float] | None:
        """The scaled initial price and volatility, where they are endogenous."""
        return corrected(self.opening, self.audit) if self.setting.model.pricing else None

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """The figures that `rtol` applies to, in the user's units."""
        setting, scaled = self.setting, self.setting.scaled
        dividend = setting.market.dividend
        if dividend is None:
            loss = estimation.game_welfare(self.fine) if setting.steps else self._continuous_loss
            unit = scaled.units.value
            return {"welfare_loss": restated(loss, loss.value * unit, unit)}
        price, sigma = price_and_volatility(
            setting, self.fine, self.opening, self.audit, self.before
        )
        value, alpha = scaled.price(setting.market, price.value), dividend.volatility
        return {
            "initial_price": restated(price, value, scaled.units.price[0]),
            "initial_volatility": restated(sigma, sigma.value * alpha, alpha),
        }

    @cached_property
    def certificate(self) -> MarketCertificate:
        """The bound for the fine game."""
        bias = None
        if not self.setting.model.pricing:
            bias = self._continuous_loss.value - estimation.game_welfare(self.fine).value
        return MarketCertificate.of(self.fine, self.setting.scaled.units, bias)

    @property
    def summed_epsilon(self) -> float:
        """The certificate's bound, summed over the agents."""
        return float(self.certificate.epsilon.sum())

    def get_sort_key(self) -> tuple[float, float]:
        """Return a key that sorts better fields first. Epsilon ignores an endogenous price."""
        is_endogenous = bool(self.setting.model.pricing)
        error = self.estimates["initial_volatility"].error if is_endogenous else 0.0
        return error, self.summed_epsilon

    def shortfalls(self, options: Options) -> list[Shortfall]:
        """Everything that is above its tolerance, the certificate first."""
        certificate, market = self.certificate, self.setting.market
        rtol, atol = options.rtol, options.atol
        allowed = (atol or 0) + rtol * certificate.costs
        checks = [Shortfall(EPSILON, self.summed_epsilon, allowed, self._bound_remedy())]
        floors = dict.fromkeys(self.estimates, 0.0)
        if market.dividend and atol is None:
            floors["initial_volatility"] = PRICE_FLOOR * market.dividend.volatility
            floors["initial_price"] = floors["initial_volatility"] * np.sqrt(market.horizon)
        for name, estimate in self.estimates.items():
            allowed = (atol or 0) + rtol * (abs(estimate.value) + floors[name])
            remedy, bias = self._remedy(estimate, allowed), estimate.parts[Remedy.STEPS.value]
            checks.append(Shortfall(name, estimate.error, allowed, remedy, bias))
        return [check for check in checks if not check.error <= check.tolerance]

    @cached_property
    def _continuous_loss(self) -> Estimate:
        return estimation.continuous_welfare(self.setting.proxy, self.fine, self.coarse)

    def _bound_remedy(self) -> Remedy:
        if self.field.network is None:
            return Remedy.NONE
        # A continuous-time field fits a game with an error of order h, so a bound of order h^2.
        if self.coarse and self.coarse.bound.mean.sum() > 2 * self.fine.bound.mean.sum():
            return Remedy.STEPS
        return Remedy.TRAINING

    def _remedy(self, estimate: Estimate, allowed: float) -> Remedy:
        largest = Remedy(max(estimate.parts, key=estimate.parts.__getitem__))
        if self.setting.model.pricing:
            # The step that stands for continuous time cannot be shortened.
            stuck = largest is Remedy.STEPS and estimate.parts[largest.value] > allowed
            return Remedy.NONE if stuck else Remedy.TRAINING
        return self._bound_remedy() if largest is Remedy.TRAINING else largest
