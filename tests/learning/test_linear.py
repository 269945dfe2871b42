import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.stats import norm

import feynkac as fk

pytestmark = pytest.mark.slow


def wave(t):
    return 0.5 + 0.4 * np.sin(2 * np.pi * t)


def pair(t):
    return np.array([1 - 0.8 * t, wave(t)])


BOTH = fk.LinearCase("both", pair)


@pytest.fixture(scope="module")
def fit():
    return fk.learn(BOTH.model, BOTH.simulator().vector(250))


@pytest.mark.parametrize(
    ("case", "variance", "cost"), [("diffusion", 0.189114, 1.028840), ("drift", 0.041272, 6.144771)]
)
def test_the_density_that_ignores_the_state(case, variance, cost):
    linear = fk.LinearCase(case, wave)
    assert linear.trial_density(0.3, 0.5) == pytest.approx((wave(0.3), variance), abs=1e-6)
    assert linear.trial_cost(0.5) == pytest.approx(cost, abs=1e-6)


def test_the_closed_forms_solve_the_exploratory_hjb_equation():
    t, x, heat, h, u = 0.3, 0.7, 0.4, 1e-4, np.linspace(-8, 8, 4001)
    earlier, later = BOTH.value([t - h, t + h], x, heat)
    left, here, right = BOTH.value(t, [x - h, x, x + h], heat)
    slope, bend = (right - left) / (2 * h), (right - 2 * here + left) / h**2
    alpha, beta = pair(t)
    hamiltonian = slope * (x + alpha * u) + bend / 2 * ((beta * x + u) ** 2 + (0.3 * x) ** 2)
    gibbs = np.exp(-hamiltonian / heat)
    total = np.trapezoid(gibbs, u)
    assert (later - earlier) / (2 * h) == pytest.approx(heat * np.log(total), rel=1e-5)
    mean, variance = BOTH.control_density(t, x, heat)
    np.testing.assert_allclose(gibbs / total, norm.pdf(u, mean, variance**0.5), atol=1e-5)
    assert BOTH.trial_density(t, heat, x) == pytest.approx((alpha + beta, variance / x**2))
    assert BOTH.value(1.0, x, heat) == pytest.approx(x**2)


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized|render modes)")
@pytest.mark.filterwarnings("error")
def test_the_simulator_passes_gymnasiums_checker():
    check_env(BOTH.simulator())


def test_the_simulators_cost_is_the_closed_form():
    case = fk.LinearCase("both", [0.3, 0.1], horizon=0.5, x0=2.0)
    environment, cost = case.simulator(steps=25, substeps=2).vector(20_000), 0
    seen = environment.reset(seed=0)[0]
    for _ in range(25):
        seen, reward, ended, _, info = environment.step(-0.4 * seen[:, 1:])
        cost = cost - reward
    assert ended.all() and info == {}
    step_bias = 0.01 * case.value(0, 2.0)
    assert abs(cost.mean() - case.value(0, 2.0)) < 3.5 * cost.std() / 20_000**0.5 + step_bias
    assert (environment.step(seen[:, 1:])[0] == [0, 2]).all()


def test_drift_and_diffusion_are_told_apart(fit, assert_band_covers):
    assert_band_covers(fit, pair, [0.22, 0.02])
    assert_band_covers(fit.likelihood, pair, [0.17, 0.02])
    assert (fit.episodes, fit.transitions, fit.converged) == (1000, 50_000, True)
    assert len(repr(fit).splitlines()) == 7


@pytest.mark.filterwarnings("ignore:the data contradict the model")
def test_a_seed_fixes_the_result():
    environment = BOTH.simulator(steps=10).vector(250)
    first, again, other = (
        fk.learn(BOTH.model, environment, episodes=250, basis=fk.Constant(), seed=seed).coefficients
        for seed in (0, 0, 1)
    )
    assert (first == again).all() and (first != other).all()


def test_a_sum_has_no_density_and_no_best_decision(fit):
    with pytest.raises(fk.ProblemError, match="no Gibbs density"):
        fit.density([0.5, 0.5], 0.5, [1.0])
    with pytest.raises(fk.ProblemError, match="alpha and beta cannot be identified separately"):
        fk.learn(BOTH.model, BOTH.simulator().vector(250), episodes=250, mode="decision")


def test_the_fit_is_handed_on_as_a_control_problem(fit):
    problem, t, x, a = fit.control_problem(), 0.37, np.array([0.8]), np.array([-0.6])
    alpha, beta = fit.parameter(t)
    assert (problem.sense, problem.x0.tolist()) == ("min", [1.0])
    assert problem.drift(problem.parameters, t, x, a) == pytest.approx(x + alpha * a, rel=1e-5)
    loading = problem.diffusion(problem.parameters, t, x, a)
    np.testing.assert_allclose(loading, [[beta * 0.8 - 0.6, 0.24]], rtol=1e-5)


def test_decision_mode_finds_the_best_control_of_a_wrong_model(assert_band_covers):
    model = fk.LinearCase("diffusion", 0.0).model
    real = fk.LinearCase("both", lambda t: np.array([1.5, wave(t)])).simulator().vector(250)
    fit = fk.learn(model, real, mode="decision")
    assert_band_covers(fit, lambda t: wave(t) + 0.5, 0.3)
    assert_band_covers(fit.likelihood, wave, 0.021)


def test_costs_alone_reveal_a_constant(assert_band_covers):
    case = fk.LinearCase("drift", 0.3)
    environment = case.simulator().vector(5000)
    fit = fk.learn(case.model, environment, mode="costs", episodes=20_000)
    assert_band_covers(fit, lambda t: 0.3, 0.06)
    assert fit.likelihood is None and "states" in fit.no_likelihood_reason
    with pytest.raises(fk.ProblemError, match="one constant unknown"):
        fk.learn(case.model, environment, mode="costs", basis=fk.Spline(8))
