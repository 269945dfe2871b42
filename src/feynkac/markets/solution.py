"""The solution of a market."""

from functools import cached_property
from typing import Any

import numpy as np

from feynkac.core import validation
from feynkac.core.estimates import Estimate
from feynkac.core.history import History
from feynkac.core.options import Options
from feynkac.core.randomness import stream
from feynkac.core.results import AbstractResult
from feynkac.markets.assessment import Assessment
from feynkac.markets.certificate import MarketCertificate
from feynkac.markets.estimation import ROUNDING, restated, scale_by_misfit
from feynkac.markets.network import AgentNetwork
from feynkac.markets.setting import check_size
from feynkac.markets.stages import Stages
from feynkac.markets.surfaces import Surfaces
from feynkac.markets.trajectories import MarketPaths, volume

MAX_PATH_ENTRIES = 50_000_000
"""Paths times steps times agents times assets that `simulate` will hold (400 MB an array)."""

MAX_VOLUME_STEPS = 20_000


class MarketSolution(Surfaces, AbstractResult):
    """An equilibrium, with estimates of its figures and a certificate.

    `welfare_loss` is None under endogenous volatility; `initial_price` and `initial_volatility` are
    None under exogenous. See `Surfaces` for the functions of `(t, positions, w)`. `stages` is empty
    unless the method was fictitious play.
    """

    no_certificate_reason = None

    def __init__(
        self,
        assessment: Assessment,
        method: Any,
        options: Options,
        converged: bool,
        history: History,
        stages: Stages,
    ) -> None:
        setting = assessment.setting
        timetable = setting.timetable(setting.steps)
        super().__init__(setting.market, setting.scaled, assessment.field, timetable)
        self.assessment, self.converged, self.history = assessment, converged, history
        self.problem, self.method, self.options, self.stages = self.market, method, options, stages

    @property
    def certificate(self) -> MarketCertificate:
        """What any agent could gain by deviating, at most."""
        return self.assessment.certificate

    @property
    def welfare_loss(self) -> Estimate | None:
        """How much less the agents get, together, than they would without trading costs."""
        return self.assessment.estimates.get("welfare_loss")

    @property
    def initial_price(self) -> Estimate | None:
        """The price at time zero."""
        return self.assessment.estimates.get("initial_price")

    @property
    def initial_volatility(self) -> Estimate | None:
        """The price's volatility at time zero."""
        return self.assessment.estimates.get("initial_volatility")

    @property
    def network(self) -> AgentNetwork | None:
        """The learned correction, or None where the control variate is exact."""
        return self._field.network

    @property
    def epsilon_history(self) -> tuple[np.ndarray, np.ndarray]:
        """The training steps at which the field was certified, and the summed epsilon at each."""
        certified = {r.step: r.epsilon for r in self.history if r.epsilon is not None}
        return np.array(list(certified)), np.array(list(certified.values()))

    @cached_property
    def liquidity_premium(self) -> Estimate:
        """The expected return beyond the frictionless one, averaged over the horizon."""
        market, scaled = self.market, self._scaled
        if self.initial_price:
            free = scaled.price(market, self.assessment.setting.frictionless.stages.level[-1])
            discount = free - self.initial_price.value
            return restated(self.initial_price, discount / market.horizon, 1 / market.horizon)
        # Summing the agents' first-order conditions leaves only their initial marginal costs.
        shares, marginal = scaled.model.shares, self.assessment.opening.marginal
        unit = (scaled.units.price / market.horizon).reshape(market.asset_shape)
        size = np.sqrt(shares @ marginal**2).reshape(market.asset_shape) * unit
        parts = {"network": scale_by_misfit(self._misfit, size), "time step": ROUNDING * size}
        return Estimate.from_parts((shares @ marginal).reshape(market.asset_shape) * unit, parts)

    @cached_property
    def trading_volume(self) -> Estimate | None:
        """Units of each asset that change hands per unit of time, averaged over the horizon.

        It is simulated when first read, and is None if that would take over 20,000 steps.
        """
        if self._path_steps > MAX_VOLUME_STEPS:
            return None
        game, seed = self.assessment.fine.game, self.assessment.audit_seed
        traded = volume(game, self._timetable, self._path_steps, self._misfit, stream(seed, 1))
        shape, unit = self.market.asset_shape, self._scaled.units.rate
        parts = {name: (unit * part).reshape(shape) for name, part in traded.parts.items()}
        return Estimate.from_parts((unit * traded.value).reshape(shape), parts)

    def discretised(self, steps: int | None = None) -> Surfaces:
        """This solution's rates and returns in a K-step game: by default, the certified one."""
        setting, steps = self.assessment.setting, validation.steps(steps)
        check_size(self.market, steps)
        timetable = setting.timetable(steps or self.certificate.steps)
        return Surfaces(self.market, self._scaled, self._field, timetable)

    def simulate(self, paths: int, seed: int = 0) -> MarketPaths:
        """Paths of the positions, rates and returns, from the initial positions."""
        market, scaled, steps = self.market, self._scaled, self._path_steps
        most = MAX_PATH_ENTRIES // (steps * scaled.model.start.size)
        paths = validation.whole_number(f"paths (of {steps:,} steps)", paths, 1, most)
        rng = stream(validation.seed(seed), 2)
        shocks = rng.standard_normal((paths, steps, market.loading.shape[1]))
        played = self.assessment.fine.game.simulate(shocks, self._timetable)
        w = played.w * scaled.units.brownian
        each = market.initial_positions.shape
        positions = scaled.positions(played.x, w).reshape(paths, steps + 1, *each)
        rates = (played.rate * scaled.units.rate).reshape(paths, steps, *each)
        w = w.reshape(paths, steps + 1, *market.noise_shape)
        times = np.linspace(0, market.horizon, steps + 1)
        priced = [self._prices(times[k], positions[:, k], w[:, k]) for k in range(steps)]
        returns, volatilities = (np.stack(part, axis=1) for part in zip(*priced, strict=True))
        prices = None
        if self.initial_price:
            moves = returns * np.diff(times) + volatilities * np.diff(w)
            prices = self.initial_price.value + np.cumsum(np.pad(moves, [(0, 0), (1, 0)]), axis=1)
        return MarketPaths(times, w, positions, rates, returns, volatilities, prices)

    def __repr__(self) -> str:
        lines = [f"{name}: {estimate}" for name, estimate in self.assessment.estimates.items()]
        status = "converged" if self.converged else "NOT converged"
        head = f"MarketSolution({self._scope}, {status})"
        return "\n  ".join([head, *lines, repr(self.certificate)])

    @property
    def _misfit(self) -> float:
        return self.assessment.audit.misfit if self.assessment.audit else 0.0

    @property
    def _path_steps(self) -> int:
        """In continuous time, enough for explicit steps to follow the fastest agents."""
        fastest = self.assessment.setting.proxy.linear.speeds[-1]
        needed = 2 * int(np.ceil(2 * fastest * self._timetable.horizon))
        return self._timetable.steps or max(self.certificate.steps, needed)
