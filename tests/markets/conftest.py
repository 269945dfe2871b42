"""Independent solutions. They follow the model's definition and share no code with the library."""

import numpy as np
import pytest
from scipy.interpolate import CubicSpline, RectBivariateSpline


class TwoAgentGrid:
    """The K-step equilibrium of two agents, by backward induction on a grid of splines.

    The grid is in W and in u = position + shear W, which stays within `reach` of its centre
    if `sigma` is about the price's volatility.
    """

    def __init__(self, market, steps, reach, nodes=(121, 41), width=6, sigma=None):
        gamma, beta, supply = market.risk_aversion, market.endowment_volatility, market.supply
        self.h, self.cost, alpha = market.horizon / steps, market.cost, market.loading[0, 0]
        self.shear = (gamma[0] * beta[0] - gamma[1] * beta[1]) / gamma.sum() / (sigma or alpha)
        u = gamma[1] * supply / gamma.sum() + reach * np.linspace(-1, 1, nodes[0])
        w = width * np.sqrt(market.horizon) * np.linspace(-1, 1, nodes[1])
        held = u[:, None] - self.shear * w
        shocks, weights = np.polynomial.hermite_e.hermegauss(7)
        shocks, weights = np.sqrt(self.h) * shocks, weights / weights.sum()

        def after_shocks(values):
            along_u, total = CubicSpline(u, values), []
            for shock in shocks:
                total.append(CubicSpline(w, along_u(u + self.shear * shock), axis=1)(w + shock))
            return np.array(total)

        drift = market.dividend.drift if market.dividend else 0
        marginal, price = 0 * held, drift * market.horizon + alpha * w + 0 * held
        self.marginals = []
        for _ in range(steps):
            prices = after_shocks(price)
            sigma = np.tensordot(weights * shocks, prices, 1) / self.h if market.dividend else alpha
            first = gamma[0] * sigma * (sigma * held + beta[0] * w)
            second = gamma[1] * sigma * (sigma * (supply - held) + beta[1] * w)
            mu = (first + second) / 2
            marginal = np.tensordot(weights, after_shocks(marginal), 1) + self.h * (mu - first)
            price = np.tensordot(weights, prices, 1) - self.h * mu
            before = u[:, None] - self.h * self.rate_for(marginal)
            fields = np.stack([marginal, price, sigma + 0 * price], axis=-1)
            columns = [CubicSpline(before[:, j], fields[:, j])(u) for j in range(len(w))]
            marginal, price, sigma = np.transpose(columns)
            self.marginals.insert(0, RectBivariateSpline(u, w, marginal))
        start = market.initial_positions[0]
        self.initial_price, self.initial_volatility = (
            float(RectBivariateSpline(u, w, field)(start, 0)[0, 0]) for field in (price, sigma)
        )

    def rate_for(self, marginal):
        return np.sign(marginal) * abs(marginal / self.cost.scale) ** (1 / (self.cost.exponent - 1))

    def rate(self, step, position, w):
        """The first agent's."""
        return self.rate_for(self.marginals[step].ev(position + self.shear * w, w))


class QuadraticPlanner:
    """The K-step equilibrium under quadratic costs, as the planner's linear-quadratic problem."""

    def __init__(self, market, steps):
        agents, (assets, noises) = market.agents, market.loading.shape
        sigma, gamma, self.h = market.loading, market.risk_aversion, market.horizon / steps
        beta = market.endowment_volatility.reshape(agents, noises, noises)
        shares = (1 / gamma) / np.sum(1 / gamma)
        unshared = beta - shares[:, None, None] * beta.sum(axis=0)
        self.hedge = (np.linalg.pinv(sigma.T) @ unshared).reshape(-1, noises)
        self.resting = np.outer(shares, market.supply).ravel()
        self.risk = np.kron(np.diag(gamma), sigma @ sigma.T)
        self.costs = np.kron(np.eye(agents), np.eye(assets) * market.cost.scale)
        self.start = market.initial_positions.ravel() - self.resting
        # The last agent takes the other side of everyone's trades.
        free = np.kron(np.vstack([np.eye(agents - 1), -np.ones(agents - 1)]), np.eye(assets))
        self.gains, value = [], 0 * self.risk
        for _ in range(steps):
            later = self.h * self.risk + value
            hessian = free.T @ (self.costs + self.h * later) @ free
            self.gains.insert(0, -free @ np.linalg.solve(hessian, free.T @ later))
            value = later + self.h * later @ self.gains[0]
        self.gains = np.array(self.gains)
        self.welfare_loss = self.loss_of(self.gains)

    def loss_of(self, gains):
        """The total costs under any linear rule."""
        moments, total = np.outer(self.start, self.start), 0.0
        for gain in gains:
            step = np.eye(len(gain)) + self.h * gain
            total += self.h * np.sum(
                (step.T @ self.risk @ step + gain.T @ self.costs @ gain) * moments
            )
            moments = step @ moments @ step.T + self.h * self.hedge @ self.hedge.T
        return total / 2

    def rates(self, paths):
        """Along simulated paths."""
        count, steps = paths.rates.shape[:2]
        w = paths.w.reshape(count, steps + 1, -1)
        x = paths.positions.reshape(count, steps + 1, -1) - self.resting + w @ self.hedge.T
        return np.einsum("kij,pkj->pki", self.gains, x[:, :-1]).reshape(paths.rates.shape)


@pytest.fixture(scope="session")
def two_agent_grid():
    return TwoAgentGrid


@pytest.fixture(scope="session")
def quadratic_planner():
    return QuadraticPlanner
