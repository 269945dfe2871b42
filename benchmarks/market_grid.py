"""Reference solutions of two-agent dividend markets, by backward induction on a grid.

The recursion follows the definition of the K-step game and shares no code with the library.
"""

import numpy as np
from scipy.interpolate import make_interp_spline

SPLINE_DEGREE = 5
STENCIL_SIZE = 6
GRADING = (3.0, 1.5)
"""The spacing of the u and W axes grows by cosh of these from the centre to the edge."""


def solve_game(market, step_count, shape=(121, 49), node_count=41):
    """Return the initial price and volatility of the game with `step_count` steps."""
    segments = [(market.horizon / step_count, step_count)]
    return _solve_backward(market, segments, shape, node_count, _estimate_volatility(market))


def solve_market(market, step_count=12, shape=(101, 37)):
    """Return the continuous-time initial price and volatility, and their extrapolation errors.

    A mesh of `step_count` steps is refined three times for Richardson extrapolation. It is graded
    towards t = 0, because the trading rate is not smooth where it changes sign: on a uniform mesh
    the initial volatility would have an error term of fractional order.
    """
    h, sigma = market.horizon / step_count, _estimate_volatility(market)
    mesh = [(h, step_count - 1), (h / 4, 3), (h / 16, 3), (h / 64, 4)]
    meshes = [[(length / 2**n, count * 2**n) for length, count in mesh] for n in range(4)]
    table = np.array([_solve_backward(market, refined, shape, 13, sigma) for refined in meshes])
    for order in (1, 2):
        table = table[1:] + np.diff(table, axis=0) / (2**order - 1)
    correction = (table[1] - table[0]) / 7
    return table[1] + correction, np.abs(correction)


def _solve_backward(market, segments, shape, node_count, typical_volatility):
    """Return the initial price and volatility. `segments` has (step length, step count) from T.

    The grid has `shape` points in u = position + shear W and in W, where the position is the first
    agent's. Her frictionless u is constant if the price's volatility is `typical_volatility`.
    """
    gamma, beta, cost = market.risk_aversion, market.endowment_volatility, market.cost
    supply, dividend = market.supply, market.dividend
    shear = (gamma[0] * beta[0] - gamma[1] * beta[1]) / gamma.sum() / typical_volatility
    u, w = _build_axes(market, shape, shear, typical_volatility)
    position = u[:, None] - shear * w

    # The trapezoidal rule converges exponentially for a Gaussian weight.
    nodes = np.linspace(-6, 6, node_count)
    weights = np.exp(-(nodes**2) / 2) / np.exp(-(nodes**2) / 2).sum()
    nodes /= np.sqrt(weights @ nodes**2)

    marginal = np.zeros_like(position)
    price = dividend.drift * market.horizon + dividend.volatility * w + marginal
    for h, step_count in segments:
        increments = np.sqrt(h) * nodes
        u_shifts = _build_shift_matrices(u, shear * increments)
        w_shifts = _build_shift_matrices(w, increments).mT
        for _ in range(step_count):
            marginals, prices = (u_shifts @ field @ w_shifts for field in (marginal, price))
            sigma = np.tensordot(weights * increments, prices, 1) / h
            first = gamma[0] * sigma * (sigma * position + beta[0] * w)
            second = gamma[1] * sigma * (sigma * (supply - position) + beta[1] * w)
            excess_return = (first + second) / 2
            marginal = np.tensordot(weights, marginals, 1) + h * (excess_return - first)
            price = np.tensordot(weights, prices, 1) - h * excess_return
            rate = np.sign(marginal) * np.abs(marginal / cost.scale) ** (1 / (cost.exponent - 1))
            fields = np.stack([marginal, price, sigma])
            marginal, price, sigma = _interpolate_columns(u[:, None] - h * rate, fields, u)
    at_origin = np.stack([price, sigma], axis=-1)[:, len(w) // 2]
    return make_interp_spline(u, at_origin, SPLINE_DEGREE)(market.initial_positions[0])


def _estimate_volatility(market):
    """Return the geometric mean of the price's volatility at both ends of the horizon."""
    terminal, segments = market.dividend.volatility, [(market.horizon / 16, 16)]
    return np.sqrt(terminal * abs(_solve_backward(market, segments, (61, 25), 13, terminal)[1]))


def _build_axes(market, shape, shear, sigma):
    """Return the u and W axes, sized by the stationary deviation and the risk-neutral drift."""
    gamma, cost, horizon = market.risk_aversion, market.cost, market.horizon
    pooled_aversion = gamma.prod() / gamma.sum()
    w_limit = 6 * np.sqrt(horizon) + abs(pooled_aversion * market.supply * sigma) * horizon
    length = (cost.scale * abs(shear) ** (2 * cost.exponent) / (gamma.mean() * sigma**2)) ** (
        1 / (cost.exponent + 2)
    )
    centre = pooled_aversion * market.supply / gamma[0]
    u_limit = (
        5 * min(length, abs(shear) * np.sqrt(horizon))
        + abs(market.initial_positions[0] - centre)
        + abs(shear * (sigma / market.dividend.volatility - 1)) * w_limit
    )
    u, w = (
        np.sinh(g * np.linspace(-1, 1, n)) / np.sinh(g) for g, n in zip(GRADING, shape, strict=True)
    )
    return centre + u_limit * u, w_limit * w


def _build_shift_matrices(axis, shifts):
    """Return matrices that map values on `axis` to values on `axis + shift`.

    Extrapolation is linear, since higher degrees make the recursion unstable.
    """
    identity, targets = np.eye(len(axis)), axis + shifts[:, None]
    inside = np.clip(targets, axis[0], axis[-1])
    excess = (targets - inside)[..., None] / (axis[1] - axis[0])  # The axis is symmetric.
    slopes = np.where(excess > 0, identity[-1] - identity[-2], identity[1] - identity[0])
    matrices = make_interp_spline(axis, identity, SPLINE_DEGREE)(inside) + excess * slopes
    # Subnormal entries would slow every matrix product.
    return np.where(np.abs(matrices) > 1e-16, matrices, 0)


def _interpolate_columns(abscissae, fields, targets):
    """Evaluate `fields` (F, U, W), given at increasing `abscissae` (U, W), at `targets` (U,)."""
    row_count, column_count = abscissae.shape
    upper = np.stack([np.searchsorted(column, targets) for column in abscissae.T], axis=1)
    first = np.clip(upper - STENCIL_SIZE // 2, 0, row_count - STENCIL_SIZE)
    rows, columns = first + np.arange(STENCIL_SIZE)[:, None, None], np.arange(column_count)
    knots, values = abscissae[rows, columns], fields[:, rows, columns]
    offsets = np.clip(targets[:, None], abscissae[0], abscissae[-1]) - knots
    # Neville's algorithm.
    for level in range(1, STENCIL_SIZE):
        left, right = offsets[:-level], offsets[level:]
        values = (left * values[:, 1:] - right * values[:, :-1]) / (left - right)
    return values[:, 0]
