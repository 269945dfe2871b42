"""The bound against exact regrets, on trees small enough to optimise over."""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import norm

import feynkac as fk
from feynkac import catalogue
from feynkac.markets.accounts import accounts
from feynkac.markets.costs import Costs
from feynkac.markets.measurement import bound_samples
from feynkac.markets.pathwise import Play, pathwise_bound, terminal_bound
from feynkac.markets.quadrature import Quadrature, Rule
from feynkac.markets.setting import Setting
from feynkac.markets.strategies import rule_game


def wrong_rule(t, positions, w, *, gain, hedge, inner, outer):
    state = jnp.concatenate([jnp.stack([t, 1.0]), positions.ravel(), w.ravel()])
    rates = (outer @ jnp.tanh(inner @ state) - hedge @ w.ravel()).reshape(positions.shape)
    rates -= gain * positions
    return rates - rates.mean(axis=0)


def random_market(rng, endogenous, assets):
    shape = (3,) if assets == 1 else (3, assets)
    positions, size = rng.standard_normal(shape), 3 * assets
    wrongness = 10 ** rng.uniform(-1.5, 0)
    volatility = rng.uniform(0.7, 1.5) * (1 if assets == 1 else np.array([[1, 0], [0.6, 0.8]]))
    endowments = rng.standard_normal(shape + shape[1:])
    gain = rng.uniform(0, 1.5)
    return fk.Market(
        rng.uniform(0.5, 2, 3),
        endowments,
        positions.sum(axis=0),
        rng.uniform(0.5, 2),
        fk.PowerCost(10 ** rng.uniform(-1, 0.3), rng.choice([1.25, 1.5, 1.75, 2])),
        positions,
        volatility=None if endogenous else volatility,
        dividend=fk.Dividend(1, volatility) if endogenous else None,
        parameters={
            "gain": gain,
            "hedge": gain * endowments.reshape(size, assets) * rng.uniform(0.5, 1.5),
            "inner": rng.standard_normal((4, 2 + size + assets)),
            "outer": wrongness * rng.standard_normal((size, 4)),
        },
    )


def exact_regret(market, agent, rates, w, mu, sigma, branches):
    """The best that the agent can do over all adapted rates, less what she does."""
    paths, steps, assets = rates.shape
    h, gamma = market.horizon / steps, market.risk_aversion[agent]
    scale, q = market.cost.scale, market.cost.exponent
    start = np.reshape(market.initial_positions[agent], assets)
    endowed = w @ market.endowment_volatility[agent].reshape(assets, assets).T
    # Paths that share their first k shocks must share their rate at step k.
    sizes = branches ** np.arange(steps)
    node = np.arange(paths)[:, None] // (paths // sizes) + np.cumsum(sizes) - sizes

    def loss(choice):
        v = choice.reshape(-1, assets)[node]
        held = start + h * np.cumsum(v, axis=1)
        risk = sigma[..., None] * (held @ market.loading) + endowed
        gains = np.sum(mu * held - gamma * risk**2 / 2 - scale * abs(v) ** q / q)
        pull = mu - gamma * sigma[..., None] * (risk @ market.loading.T)
        slope = h * np.cumsum(pull[:, ::-1], axis=1)[:, ::-1] - scale * np.sign(v) * abs(v) ** (
            q - 1
        )
        gradient = np.zeros((sizes.sum(), assets))
        np.add.at(gradient, node, slope)
        return -h * gains / paths, -h * gradient.ravel() / paths

    played = np.zeros((sizes.sum(), assets))
    played[node] = rates
    best = minimize(loss, played.ravel(), jac=True, method="BFGS", options={"gtol": 1e-9})
    return loss(played.ravel())[0] - best.fun


def bounds_and_regrets(market, steps):
    """Under coin flips, on every path."""
    setting = Setting.of(market, steps, "stationary")
    # The theorem holds at any prices, so the control variate's need no correction.
    game = rule_game(setting, wrong_rule, steps, None)
    flips = np.array(list(itertools.product([1.0, -1.0], repeat=market.assets)))
    paths = game.simulate(np.array(list(itertools.product(flips, repeat=steps))))
    entries = accounts(game, paths, None, Rule(flips, np.full(len(flips), 1 / len(flips))))
    units = setting.scaled.units
    w, rates = paths.w[:, :-1] * units.brownian, paths.rate * units.rate
    mu = setting.scaled.excess_return(entries.deviation, entries.sigma, w)
    regrets = [
        exact_regret(market, n, rates[:, :, n], w, mu, entries.sigma, len(flips)) for n in range(3)
    ]
    return bound_samples(game, entries).mean(axis=0) * units.value, np.array(regrets)


@pytest.mark.parametrize(
    ("endogenous", "assets", "steps", "markets"),
    [(False, 1, 4, 40), (True, 1, 4, 40), (False, 2, 3, 10)],
)
def test_epsilon_is_never_below_the_regret_and_seldom_far_above(endogenous, assets, steps, markets):
    rng = np.random.default_rng(0)
    found = [
        bounds_and_regrets(random_market(rng, endogenous, assets), steps) for _ in range(markets)
    ]
    bounds, regrets = np.swapaxes(found, 0, 1)
    assert regrets.min() > 0
    assert np.all(bounds >= regrets * (1 - 1e-9))
    assert np.median(bounds / regrets) <= 1.5


@pytest.mark.parametrize("assets", [1, 2])
def test_the_terminal_loss_bound_is_sharp_for_shooting_and_valid_for_any_play(assets):
    rng, h = np.random.default_rng(0), 0.2
    market = replace(random_market(rng, False, assets), cost=fk.PowerCost(0.7))
    model = Setting.of(market, 6, "stationary").model
    pull, martingale, offsets = rng.standard_normal((3, 5, 6, 3, assets))
    changes = martingale - h * pull
    rolled = offsets[:, :1] + np.cumsum(changes, axis=1) - changes

    def ratios(marginal):
        play = Play(model.costs.rate(marginal), marginal, pull, martingale, np.ones((5, 6)))
        return terminal_bound(model, h, play)[1] / pathwise_bound(model, h, play)

    np.testing.assert_allclose(ratios(rolled), 1, rtol=1e-8)
    assert np.all(ratios(rolled + offsets) > 1)


def scaled_gains(t, positions, w, *, gains, hedge):
    return gains[jnp.round(16 * t).astype(int)] @ (positions + hedge * w)


@pytest.mark.parametrize("factor", [0, 0.8, 1, 1.5])
def test_a_users_rule_is_bounded_by_more_than_it_wastes(factor, quadratic_planner, monkeypatch):
    monkeypatch.setattr("feynkac.markets.strategies.EVALUATIONS", 60_000)
    three = catalogue.get("market-three", exponent=2).problem
    planner = quadratic_planner(three, 32)
    parameters = {"gains": factor * planner.gains, "hedge": planner.hedge[:, 0]}
    market = replace(three, parameters=parameters)
    certificate = fk.certify(market, scaled_gains, steps=32)
    loss = planner.loss_of(parameters["gains"])
    waste = loss - planner.welfare_loss
    assert waste - 1e-12 <= certificate.epsilon.sum() <= 3 * waste + 1e-9
    assert certificate.terminal_bound.sum() >= certificate.epsilon.sum() - 1e-9
    assert certificate.costs == pytest.approx(loss, rel=0.05)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda t, positions, w: positions + 1, "sum to zero over the agents"),
        (lambda t, positions, w: positions[:2], r"must return shape \(3,\); got shape \(2,\)"),
        (lambda t, positions, w: positions * jnp.sqrt(1 - t), "finite rates.* at t = 1.25"),
        (lambda t, positions, w: np.tanh(positions), "jax.numpy"),
        (lambda positions: positions, r"function of \(t, positions, w\)"),
    ],
)
def test_bad_rules_are_refused(rule, message):
    with pytest.raises(fk.ProblemError, match=message):
        fk.certify(catalogue.get("market-three", exponent=2).problem, rule, steps=8)


def test_a_rule_may_take_one_brownian_motion_as_a_number_or_a_vector():
    market, hedge = catalogue.get("market-two", exponent=2).problem, np.array([1.0, -1.0])
    number = fk.certify(market, lambda t, positions, w: -positions - hedge * w, steps=2)
    vector = fk.certify(market, lambda t, positions, w: -positions - hedge * w[0], steps=2)
    assert number.epsilon == pytest.approx(vector.epsilon)


def test_a_rule_under_endogenous_volatility():
    market = catalogue.get("market-dividend", exponent=2).problem
    exact = fk.quadratic_equilibrium(market, steps=8)
    right = fk.certify(market, exact)
    slow = fk.certify(market, lambda *state: exact.trading_rate(*state) / 2, steps=8)
    assert right.steps == 8
    assert max(right.share, right.dividend_mismatch) < 1e-9
    assert min(slow.share, 10 * slow.dividend_mismatch) > 0.01


@pytest.mark.parametrize("noises", [1, 3])
def test_random_rules_are_unbiased_even_for_jumps(noises):
    nodes, weights = Quadrature(noises).unbiased(np.random.default_rng(0), 20_000)
    samples = np.sum(weights * (nodes[..., 0] > 0.7), axis=1)
    assert samples.mean() == pytest.approx(norm.sf(0.7), abs=4 * samples.std() / np.sqrt(20_000))


@pytest.mark.parametrize("exponent", [1.02, 1.2, 1.5, 1.9])
def test_clearing_solves_its_equation(exponent):
    rng = np.random.default_rng(0)
    bids = rng.standard_normal((500, 7, 1)) * np.exp(2 * rng.standard_normal((500, 7, 1)))
    bids /= np.ptp(bids, axis=1, keepdims=True)
    costs = Costs(np.ones(1), np.full(1, exponent), quadratic=False)
    with jax.enable_x64(True):
        marginal = np.asarray(jax.jit(Costs.cleared)(costs, bids))
    rates = np.sign(marginal) * abs(marginal) ** (1 / (exponent - 1))
    assert np.ptp(marginal - bids, axis=1).max() < 1e-12
    assert np.max(abs(rates.sum(axis=1)) / abs(rates).sum(axis=1)) < 1e-6
