"""Certifying a solution afresh, or a user's own trading rule."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.errors import ProblemError
from feynkac.core.functions import UserFunction
from feynkac.core.options import Options
from feynkac.core.randomness import stream
from feynkac.core.validation import summary
from feynkac.markets.certificate import MarketCertificate
from feynkac.markets.field import Field
from feynkac.markets.game import Quote, trade_once
from feynkac.markets.market import Market
from feynkac.markets.measurement import Measurement
from feynkac.markets.run import GAME_CAP
from feynkac.markets.scaling import Model, Scaled
from feynkac.markets.setting import Setting, check_size
from feynkac.markets.simulation import Game
from feynkac.markets.solution import MarketSolution
from feynkac.markets.solver import solve_market
from feynkac.markets.surfaces import Surfaces
from feynkac.markets.timetable import Stage

CLEARING_SLACK = 1e-4
"""How far a rule's rates may be from summing to zero, as a share of their size."""

EVALUATIONS = 500_000
"""Paths times steps times agents times assets. A poor rule's large bound needs many."""


class Strategy(eqx.Module):
    """A user's rule as a candidate. `pricer` corrects the control variate's price."""

    rule: UserFunction = eqx.field(static=True)
    shapes: tuple[tuple[int, ...], tuple[int, ...]] = eqx.field(static=True)
    parameters: Any
    scaled: Scaled
    steps: Any
    step_length: Any
    pricer: Field | None

    def quote(self, model: Model, stage: Stage, x: Array, w: Array) -> Quote:
        """The marginal costs of the rule's rates."""
        units, (position_shape, noise_shape) = self.scaled.units, self.shapes
        k = jnp.round(self.steps * (1 - stage.remaining / model.horizon))
        level = w * units.brownian
        positions = self.scaled.positions(x, level).reshape(position_shape)
        rate = self.rule(
            self.parameters, k * self.step_length, positions, level.reshape(noise_shape)
        )
        rate = jnp.where(k < self.steps, rate.reshape(x.shape) / units.rate, 0)
        price = self.pricer.quote(model, stage, x, w).price if self.pricer else jnp.zeros(())
        return Quote(model.costs.marginal(rate), None, price)


def certify_market(market: Market, candidate: Any, options: Options) -> MarketCertificate:
    """See `feynkac.certify`."""
    check_size(market, options.steps)
    # Apart from the streams that `solve` trained on with the same seed.
    rng = stream(options.seed, 1)
    if isinstance(candidate, MarketSolution) and candidate.market is market:
        setting = candidate.assessment.setting
        game = setting.game(
            candidate.assessment.field, options.steps or candidate.certificate.steps
        )
        measured = Measurement.of(game, rng, candidate.certificate.paths)
    else:
        if isinstance(candidate, Surfaces):
            candidate = candidate.trading_rate
        if isinstance(owner := getattr(candidate, "__self__", None), Surfaces):
            options = replace(options, steps=options.steps or owner.steps)
        setting = Setting.of(market, options.steps, "stationary")
        steps = options.steps or setting.natural_steps(GAME_CAP / 4)
        game = rule_game(setting, candidate, steps, None)
        _check_clearing(game, setting, rng)
        if market.dividend and not setting.proxy.exact:
            # A rule does not say what the dividend is worth; the solved market does.
            solved = solve_market(market, None, replace(options, steps=steps))
            game = rule_game(setting, candidate, steps, solved.assessment.field)
        paths = int(np.clip(EVALUATIONS / (game.steps * game.model.start.size), 64, 4096))
        # Nothing limits a rule's growth, so rare states can carry most of its regret.
        measured = Measurement.of(game, rng, paths, sample_tails=True)
    return MarketCertificate.of(measured, setting.scaled.units)


def rule_game(setting: Setting, rule: Any, steps: int, pricer: Field | None) -> Game:
    """The game in which the agents follow `rule`."""
    market = setting.market
    shapes = (market.initial_positions.shape, market.noise_shape)
    function = UserFunction.of("candidate", ("t", "positions", "w"), rule)
    try:
        function = function.require_shape([shapes[0]], market.parameters, (), *shapes)
    except ProblemError as error:
        # With one Brownian motion, a rule may take w as a number or as a vector of length one.
        if shapes[1] or not isinstance(error.__cause__, IndexError):
            raise
        shapes = (shapes[0], (1,))
        function = function.require_shape([shapes[0]], market.parameters, (), *shapes)
    numbers = (np.float64(steps), np.float64(market.horizon / steps))
    strategy = Strategy(function, shapes, market.parameters, setting.scaled, *numbers, pricer)
    return setting.game(strategy, steps)


def _check_clearing(game: Game, setting: Setting, rng: np.random.Generator) -> None:
    count, market = 32, setting.market
    paths = game.simulate(game.shocks(rng, count))
    for k in range(game.steps):
        stages = game.timetable.stages.take(np.full(count, game.steps - k))
        bids = trade_once(game.trader, stages, paths.x[:, k], paths.w[:, k]).bids
        rates = game.model.costs.rate(bids)
        where = f"at t = {k * market.horizon / game.steps:g}"
        if not np.isfinite(rates).all():
            raise ProblemError(f"candidate must give finite rates; it does not {where}")
        excess = np.abs(rates.sum(axis=1)) - CLEARING_SLACK * (np.abs(rates).sum(axis=1) + 1e-2)
        if excess.max() > 0:
            worst = rates[excess.max(axis=1).argmax()].sum(axis=0) * setting.scaled.units.rate
            raise ProblemError(
                "candidate must give rates that sum to zero over the agents, so that the market "
                f"clears; {where} they sum to {summary(worst.reshape(market.asset_shape))}"
            )
