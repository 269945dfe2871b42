"""`fk.certify` against the exact regrets of degenerate trading rules, in two-step games."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.optimize.elementwise import find_root
from scipy.stats import norm

import feynkac as fk
from feynkac.markets.quadrature import Quadrature
from feynkac.markets.scaling import scale
from feynkac.markets.tail_sampling import apply_weights, shift_to_tails

SHOCKS = np.linspace(-10, 10, 2001)
WEIGHTS = norm.pdf(SHOCKS) / norm.pdf(SHOCKS).sum()
KINDS = ("flat", "kinked", "huge", "random", "exponential", "rare")


def compute_rates(xp, positions, w, numbers):
    """Return rates that sum to zero. `w` is a scalar, or has shape (P, 1)."""
    gain, band, hedge, constant, wave, frequency, growth, jump, threshold = numbers
    gap = positions + hedge * w
    rates = constant - gain * xp.sign(gap) * xp.maximum(xp.abs(gap) - band, 0)
    rates += wave * xp.sin(frequency * gap) * xp.exp(growth * w) + jump * (w > threshold)
    return rates - rates.mean(axis=-1, keepdims=True)


def trade(t, positions, w, *, numbers):
    return compute_rates(jnp, positions, w, numbers)


def draw_market(rng, kind, exponent):
    """Draw a three-agent market with steps of length 1, whose parameters give a `kind` of rule."""
    positions, endowments, direction = rng.standard_normal((3, 3))
    gain, band, constant, wave, frequency, growth, jump, threshold = np.zeros((8, 3))
    if kind == "flat":
        constant = rng.integers(2) * direction
    else:
        gain += rng.uniform(0.2, 0.8)
    if kind == "kinked":
        band, jump, threshold = rng.uniform(0, 1.5, 3), direction, threshold + rng.normal()
    if kind == "huge":
        gain *= 10 ** rng.uniform(2, 8)
    if kind in {"random", "exponential"}:
        wave, frequency = direction, rng.uniform(0.5, 10 if kind == "random" else 1, 3)
        growth += (kind == "exponential") * rng.uniform(1, 2.5)
    if kind == "rare":
        # A plain sample of 4,096 paths seldom crosses the threshold.
        threshold += rng.uniform(4, 6)
        jump = 10 * direction * norm.sf(threshold) ** (-1 / exponent)
    numbers = [gain, band, endowments, constant, wave, frequency, growth, jump, threshold]
    cost = fk.PowerCost(10 ** rng.uniform(-1, 0.3), exponent)
    return fk.Market(
        *(rng.uniform(0.5, 2, 3), endowments, positions.sum(), 2, cost, positions),
        volatility=1,
        parameters={"numbers": np.array(numbers)},
    )


def compute_regrets(market):
    """Return each agent's regret, from her first-order conditions on a dense grid of shocks."""
    gamma, beta, start = market.risk_aversion, market.endowment_volatility, market.initial_positions
    cost, numbers, w = market.cost, market.parameters["numbers"], SHOCKS[:, None]

    def compute_marginal(rate):
        return cost.scale * np.sign(rate) * np.abs(rate) ** (cost.exponent - 1)

    def compute_rate(marginal):
        return np.sign(marginal) * np.abs(marginal / cost.scale) ** (1 / (cost.exponent - 1))

    first = compute_rates(np, start, 0.0, numbers)
    second = compute_rates(np, start + first, w, numbers)
    # The return that a rule implies is defined by the library's fixed quadrature.
    model = scale(market).model
    nodes, weights = Quadrature.of(model, model.horizon / 2).fixed()
    following = weights @ compute_marginal(compute_rates(np, start + first, nodes, numbers))
    shares, pooled = market.risk_shares, 1 / np.sum(1 / gamma)
    first_return = pooled * market.supply + shares @ (compute_marginal(first) - following)
    second_return = pooled * (market.supply + beta.sum() * SHOCKS)
    second_return += compute_marginal(second) @ shares

    def compute_regret(n):
        def compute_gain(mu, position, w, rate):
            risk = gamma[n] * (position + beta[n] * w) ** 2 / 2
            return mu * position - risk - compute_marginal(rate) * rate / cost.exponent

        def compute_objective(first, second):
            later = compute_gain(second_return, start[n] + first + second, SHOCKS, second)
            return compute_gain(first_return, start[n] + first, 0, first) + WEIGHTS @ later

        def solve_second_marginal(first):
            pull = second_return - gamma[n] * (start[n] + first + beta[n] * SHOCKS)
            bracket = (-np.abs(pull) - 1, np.abs(pull) + 1)
            return find_root(
                lambda y, pull: y + gamma[n] * compute_rate(y) - pull, bracket, args=(pull,)
            ).x

        def compute_gradient(first):
            pull = first_return - gamma[n] * (start[n] + first)
            return pull + WEIGHTS @ solve_second_marginal(first) - compute_marginal(first)

        limit = 100 * (1 + abs(first_return) + WEIGHTS @ np.abs(second_return))
        best = brentq(compute_gradient, -limit, limit, xtol=1e-4, rtol=1e-4)
        best_objective = compute_objective(best, compute_rate(solve_second_marginal(best)))
        return best_objective - compute_objective(first[n], second[:, n])

    return np.array([compute_regret(n) for n in range(3)])


@pytest.mark.parametrize("kind", KINDS)
def test_epsilon_bounds_the_regret_of_a_degenerate_rule(kind, monkeypatch):
    monkeypatch.setattr("feynkac.markets.strategies.EVALUATIONS", 6000)
    for seed, exponent in enumerate([2, 1.5]):
        market = draw_market(np.random.default_rng(seed), kind, exponent)
        ratios = fk.certify(market, trade, steps=2, seed=seed).epsilon / compute_regrets(market)
        assert ratios.min() >= 1
        assert ratios.min() < 5


@pytest.mark.parametrize(("step_count", "noise_count"), [(1, 1), (11, 2)])
def test_tail_sampling_estimates_rare_probabilities(step_count, noise_count):
    rng = np.random.default_rng(0)
    shocks, weights = shift_to_tails(rng, rng.standard_normal((80_000, step_count, noise_count)))
    events = [shocks[:, :, -1].sum(axis=1) > 5 * np.sqrt(step_count), shocks[:, -1, 0] < -5]
    samples = apply_weights(np.transpose(events) / norm.sf(5), weights)
    standard_error = samples.std(axis=0) / np.sqrt(len(samples))
    assert standard_error.max() < 0.25
    assert np.all(np.abs(samples.mean(axis=0) - 1) < 4 * standard_error)
    assert weights.mean() == pytest.approx(1, abs=4 * weights.std() / np.sqrt(len(weights)))
