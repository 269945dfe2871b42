"""The price and volatility at time zero with their error bars, in scaled units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feynkac.core.averaging import Average
from feynkac.core.estimates import Estimate
from feynkac.core.randomness import stream
from feynkac.markets.accounts import Entry, entries
from feynkac.markets.estimation import MAX_MISFIT, ROUNDING
from feynkac.markets.game import (
    Points,
    local_bounds,
    look_ahead,
    price_residual,
    step_length,
    terms,
)
from feynkac.markets.measurement import Measurement
from feynkac.markets.quadrature import Quadrature, Rule, create_dense_rule
from feynkac.markets.setting import Setting
from feynkac.markets.simulation import Game
from feynkac.markets.timetable import Timetable

AUDIT_PATHS = 48
AUDIT_TIMES = 32
AUDIT_LEAD = 0.25
"""Audit paths start this far to each side of W = 0, which shows the slope of the price's error."""


class Opening(NamedTuple):
    """What a field says of time zero. The biases bound the error of reading it."""

    marginal: np.ndarray
    price: float
    sigma: float
    sigma_bias: float
    price_bias: float = 0.0

    @classmethod
    def of(cls, game: Game, timetable: Timetable) -> Opening:
        """Read `game`'s field under `timetable`, which may be in continuous time."""
        if timetable.steps:
            first, _ = _first_step(game, timetable, game.h)
            if not game.model.pricing:
                return cls(first.marginal[0], first.price[0], first.sigma[0], 0.0)
            # Quadrature errors average out over the random states of later steps, but not at the
            # initial state. The field was trained with them, so they remain in its price.
            dense, _ = _first_step(game, timetable, game.h, create_dense_rule())
            price_bias = abs(dense.price_drift - first.price_drift)[0]
            price_bias += game.h * abs(dense.deviation - first.deviation)[0, 0]
            return cls(first.marginal[0], first.price[0], dense.sigma[0], 0.0, price_bias)
        # The volatility is the price's response to W over ever shorter first steps.
        probes = [_first_step(game, timetable, 2.0**-n) for n in (5, 6, 7)]
        start = timetable.stages.take(-1)
        sigmas = np.array([first.sigma[0] - points.now.sigma[0] for first, points in probes])
        limits = start.sigma + 2 * sigmas[1:] - sigmas[:-1]
        first, _ = _first_step(game, timetable, 1e-9)
        return cls(first.marginal[0], first.price[0], limits[1], abs(limits[1] - limits[0]))


def _first_step(
    game: Game, timetable: Timetable, h: float, rule: Rule | None = None
) -> tuple[Entry, Points]:
    model, rule = game.model, rule or Quadrature.of(game.model, h).fixed()
    origin = np.zeros((1, model.noise.shape[-1]))
    stages = timetable.pair(np.array([timetable.horizon]), h)
    points = Points(*stages, h, model.start[None], origin)
    return entries(model, game.trader, points, rule, rule, origin), points


@dataclass(frozen=True, eq=False)
class Audit:
    """How well a field solves the equations that it was trained on, at fresh points.

    `misfit` is the root of the local bound as a share of the costs, which is about the relative
    error of the marginal costs. `price` and `sigma` are the first-order corrections that the
    price's residuals call for. `tilt` is how far the volatility usually is from the frictionless.
    """

    misfit: float
    price: Average
    sigma: Average
    tilt: float

    @classmethod
    def of(
        cls, measured: Measurement, timetable: Timetable, frictionless: Timetable, seed: int
    ) -> Audit:
        """Audit the field of `measured` under `timetable`."""
        game, model = measured.game, measured.game.model
        rule = Quadrature.of(model, step_length(model, timetable)).fixed()
        bounds, unpaid, tilts = [], [], []
        for lead in (AUDIT_LEAD, -AUDIT_LEAD) if model.pricing else (0.0,):
            rng = stream(seed)
            shocks = game.shocks(rng, AUDIT_PATHS)
            leads = np.full(shocks[:, 0].shape, lead)
            paths = game.simulate(game.tilted(shocks, leads), lead=leads)
            path, stratum = np.divmod(np.arange(AUDIT_PATHS * AUDIT_TIMES), AUDIT_TIMES)
            time = (stratum + rng.random(len(path))) * model.horizon / AUDIT_TIMES
            points = game.points(paths, path, time, timetable, rng)
            outlook = look_ahead(model, game.trader, points, rule.nodes)
            priced = terms(model, points, outlook, rule)
            residual = price_residual(points, outlook, priced, rule)
            unpaid.append(model.horizon * residual.reshape(-1, AUDIT_TIMES).mean(axis=1))
            bounds.append(local_bounds(model, points, priced.residual).mean())
            tilts.append(priced.sigma - frictionless.at(points.now.remaining).sigma)
        impact = model.pricing.impact if model.pricing else 0.0
        return cls(
            misfit=np.sqrt(model.horizon * np.mean(bounds) / max(measured.costs.mean, 1e-300)),
            price=Average.of(np.mean(unpaid, axis=0)),
            sigma=Average.of(impact * (unpaid[0] - unpaid[-1]) / (2 * AUDIT_LEAD)),
            tilt=np.sqrt(np.mean(np.square(tilts))),
        )


def corrected(opening: Opening, audit: Audit | None) -> tuple[float, float]:
    """The initial price beyond the expected dividend, and the volatility as a multiple of its."""
    # The volatility's correction can be as noisy as it is large, so it only widens the bar.
    return float(opening.price + (audit.price.mean if audit else 0)), opening.sigma


def price_and_volatility(
    setting: Setting,
    fine: Measurement,
    opening: Opening,
    audit: Audit | None,
    before: tuple[float, float] | None,
) -> tuple[Estimate, Estimate]:
    """The `corrected` figures with their error bars.

    No theorem bounds the network's part. It is sized from three signs: the change since the round
    `before`, the audit's correction, and the misfit times the effect that the costs have. These
    are of first order in the field's error, so an untrained or far-off field gets infinite bars.
    """
    model, timetable = setting.model, setting.timetable(setting.steps)
    assert model.pricing
    free, guided = setting.frictionless.stages.take(-1), timetable.stages.take(-1)
    price, sigma = corrected(opening, audit)
    size = abs(free.level) + np.sqrt(model.horizon) / model.pricing.impact
    price_parts = {
        "sampling": 0.0,
        "network": 0.0,
        "time step": ROUNDING * size + opening.price_bias,
    }
    sigma_parts = {"sampling": 0.0, "network": 0.0, "time step": ROUNDING + opening.sigma_bias}
    if audit and not (before and audit.misfit < MAX_MISFIT):
        price_parts["network"] = sigma_parts["network"] = np.inf
    elif audit and before:
        effect = abs(price - free.level)
        price_parts["sampling"] = float(audit.price.error)
        price_parts["network"] = (
            abs(price - before[0]) + (abs(audit.price.mean) + audit.misfit * effect) / 2
        )
        expected = audit.misfit * audit.tilt
        seen = 2 * (abs(audit.sigma.mean) - audit.sigma.standard_error)
        sigma_parts["network"] = abs(sigma - before[1]) + max(expected, seen)
        if not setting.steps:
            # What the network adds to the proxy was learned with a short step, and with the
            # game's. The gap between the two sizes the bias that is left. Where the volatility
            # jumps as agents change side, that bias falls only like the root of the step.
            h, stepped = step_length(model, timetable), fine.game.timetable.stages.take(-1)
            ratio = min(h / fine.game.h, 0.5)
            left = np.sqrt(ratio) / 2 if model.kinked else ratio
            price_gap = opening.price - guided.level - fine.opening.price + stepped.level
            sigma_gap = sigma - guided.sigma - fine.opening.sigma + stepped.sigma
            price_parts["time step"] += left * abs(price_gap) + h * effect / 8
            sigma_parts["time step"] += left * abs(sigma_gap) + h * audit.tilt / 8
    return Estimate.from_parts(price, price_parts), Estimate.from_parts(sigma, sigma_parts)
