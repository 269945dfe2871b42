"""The exact equilibrium under quadratic costs, in modes that decouple the agents.

With xi = loads' x, marginal costs are Y = -loads (gain xi + loading W). Under endogenous volatility
the price exceeds the expected dividend by level + slope W - shares . Y.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feynkac.core.errors import DivergenceError
from feynkac.markets.scaling import Model
from feynkac.markets.timetable import Stage, Timetable, continuous_grid

# Volatility this many times the dividend's has left the range where an equilibrium exists.
EXPLOSION = 1e4


@dataclass(frozen=True, eq=False)
class Linear:
    """A market with quadratic costs, which may differ from agent to agent.

    Mode j reverts at `speeds[j]`, starts at `start[j]` and is driven by `noise[j] @ dW`.
    `coupling[j]` is its weight in the price.
    """

    model: Model
    scales: np.ndarray
    loads: np.ndarray
    speeds: np.ndarray
    start: np.ndarray
    noise: np.ndarray
    coupling: np.ndarray

    @classmethod
    def of(cls, model: Model, scales: np.ndarray) -> Linear:
        """`model` with its costs replaced by scales v^2 / 2, for `scales` of shape (N, A)."""
        agents, assets = model.start.shape
        scales = np.broadcast_to(scales, (agents, assets))
        root = np.sqrt(scales).reshape(-1, 1)
        totals = np.tile(np.eye(assets), (agents, 1)) / root
        clearing = np.linalg.qr(totals, mode="complete").Q[:, assets:] / root
        risk = np.kron(np.diag(model.aversion), model.covariance)
        squares, rotation = np.linalg.eigh(clearing.T @ risk @ clearing)
        loads = root**2 * (clearing @ rotation)
        return cls(
            model,
            scales,
            loads,
            speeds=np.sqrt(np.maximum(squares, 1e-16 * squares[-1])),
            start=model.start.ravel() @ loads,
            noise=loads.T @ model.noise.reshape(agents * assets, -1),
            coupling=np.repeat(model.shares, assets) @ loads,
        )

    def timetable(self, steps: int | None) -> Timetable:
        """The solution of the game with this many steps, or of continuous time."""
        horizon = self.model.horizon
        if steps is None:
            remaining, h = continuous_grid(horizon, self.speeds[-1]), 0.0
        else:
            remaining, h = np.linspace(0, horizon, steps + 1), horizon / steps
        if not self.model.pricing:
            gain = self._gain(remaining[:, None], h)
            zero = np.zeros_like(remaining)
            stages = Stage(remaining, zero + h, gain, 0 * gain, zero + 1, zero, zero)
        else:
            stages = self._recurred(steps, h) if steps else self._integrated(remaining)
            stages = stages._replace(remaining=remaining)
        return Timetable(stages, steps, self)

    def earlier(self, later: Stage, h: Any) -> Stage:
        """The stage one step of length h before `later`. Takes NumPy or JAX arrays."""
        sigma, (gain, loading, slope, level) = self._forcing(later)
        gain = later.gain + h * gain
        return later._replace(
            remaining=later.remaining + h,
            gain=gain / (1 + h * gain),
            loading=(later.loading + h * loading) / (1 + h * gain),
            sigma=sigma,
            slope=later.slope + h * slope,
            level=later.level + h * level,
        )

    def uncoupled(self) -> Linear:
        """This market with the prices of the frictionless one."""
        return replace(self, coupling=np.zeros_like(self.coupling))

    def far_from_horizon(self, stages: Stage, weight: Any = 1.0) -> Stage:
        """`stages` with `weight` times the gains that they tend to as costs vanish."""
        sigma, speeds = stages.sigma[:, None], np.reshape(weight, (-1, 1)) * self.speeds
        return stages._replace(gain=speeds * sigma, loading=speeds * (1 - sigma) * self.noise[:, 0])

    def welfare_loss(self, steps: int | None) -> float:
        """The exact loss, for exogenous volatility."""
        horizon, variance = self.model.horizon, np.sum(self.noise**2, axis=1)
        if steps is None:
            first, span = self._gain(horizon, 0.0), self.speeds * horizon
            # log cosh, in forms that neither cancel when small nor overflow when large.
            near = np.log1p(2 * np.sinh(np.minimum(span, 20) / 2) ** 2)
            later = near + np.maximum(span - 20, 0)
        else:
            gains = self._gain(np.linspace(0, horizon, steps + 1)[:, None], horizon / steps)
            first, later = gains[-1], gains[:-1].sum(axis=0) * horizon / steps
        return float(first @ self.start**2 + later @ variance) / 2

    def higher_step_bias(self, steps: int) -> float:
        """What `Measurement.leading_step_bias` leaves of this market's bias."""
        model, h = self.model, self.model.horizon / steps
        first_trade = np.sum((self._gain(model.horizon, h) * self.start) ** 2) / 2
        leading = h * (first_trade + model.horizon * model.risk_growth) / 2
        return float(self.welfare_loss(None) - self.welfare_loss(steps) - leading)

    def _gain(self, remaining: Any, h: float) -> np.ndarray:
        half = h * self.speeds / 2
        ramp = np.tanh(remaining * (2 * np.arcsinh(half) / h if h else self.speeds))
        return self.speeds * ramp / (np.hypot(1, half) + half * ramp)

    def _forcing(self, later: Stage) -> tuple[Any, tuple[Any, ...]]:
        """The volatility just before `later`, and what each coefficient gains per unit of time."""
        impact, supply, endowment = self.model.pricing or (0.0, 0.0, 0.0)
        noise = self.noise[:, 0]
        sigma = 1 + impact * (later.slope + (later.gain * noise + later.loading) @ self.coupling)
        risk = sigma[..., None] * self.speeds**2
        gain, loading = risk * sigma[..., None], risk * (1 - sigma[..., None]) * noise
        return sigma, (gain, loading, -endowment * sigma, -supply * sigma**2)

    def _recurred(self, steps: int, h: float) -> Stage:
        zero, flat = np.float64(0), np.zeros_like(self.speeds)
        stages = [Stage(zero, zero + h, flat, flat, zero + 1, zero, zero)]
        for _ in range(steps):
            stages.append(self.earlier(stages[-1], h))
            self._refuse_explosion(stages[-1].sigma, stages[-1].remaining)
        return Stage(*map(np.stack, zip(*stages, strict=True)))

    def _integrated(self, remaining: np.ndarray) -> Stage:
        from scipy.integrate import solve_ivp  # Slow to import, and only this case needs it.

        modes = len(self.speeds)

        def unpacked(state: np.ndarray) -> Stage:
            gain, loading = state[..., :modes], state[..., modes:-2]
            zero = np.zeros(state.shape[:-1])
            return Stage(zero, zero, gain, loading, zero, state[..., -2], state[..., -1])

        def derivative(time: float, state: np.ndarray) -> np.ndarray:
            stage = unpacked(state)
            sigma, (gain, loading, slope, level) = self._forcing(stage)
            self._refuse_explosion(sigma, time)
            decay = stage.gain * stage.loading
            return np.hstack([gain - stage.gain**2, loading - decay, slope, level])

        solved = solve_ivp(
            derivative,
            (0, remaining[-1]),
            np.zeros(2 * modes + 2),
            "LSODA",
            remaining,
            rtol=1e-11,
            atol=1e-13,
        )
        if not solved.success:
            raise DivergenceError(f"the price's Riccati equations failed: {solved.message}")
        stages = unpacked(solved.y.T)
        return stages._replace(sigma=self._forcing(stages)[0])

    def _refuse_explosion(self, sigma: Any, remaining: Any) -> None:
        if not abs(sigma) < EXPLOSION:
            raise DivergenceError(
                f"the price's volatility explodes with {remaining / self.model.horizon:.0%} of the "
                "horizon to go, so this market seems to have no equilibrium. Shorten the horizon, "
                "or lower the endowment volatilities or the cost; with few steps, raise `steps`"
            )
