"""The deep BSDE methods and fictitious play, on one quadratic market so that they compile once."""

import numpy as np
import optax
import pytest

import feynkac as fk
from feynkac import catalogue
from feynkac.report.market import report
from feynkac.report.summary import Extras

THREE = catalogue.get("market-three", exponent=2).problem
STEPS = 8
UNSTABLE_ADAM = optax.adam(optax.piecewise_constant_schedule(0.01, {100: 100}))
"""Its learning rate jumps to 1 after 100 steps."""


def rate_error(solution, planner):
    paths = solution.simulate(100)
    truth = planner(THREE, STEPS).rates(paths)
    return np.linalg.norm(paths.rates - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize(
    ("method", "tolerance"),
    [
        (fk.FeedbackBSDE(iterations=100), 1e-3),
        (fk.FeedbackBSDE(iterations=400, control_variate=None), 0.02),
        (fk.ShootingBSDE(iterations=400, control_variate=1), 0.02),
    ],
)
@pytest.mark.slow
def test_both_algorithms_reach_the_equilibrium(method, tolerance, quadratic_planner):
    solution = fk.solve(THREE, method, steps=STEPS, rtol=0.01)
    certificate = solution.certificate
    assert solution.history[-1].step >= method.iterations
    assert rate_error(solution, quadratic_planner) < tolerance
    assert 1 <= certificate.terminal_bound.sum() / certificate.epsilon.sum() < 20


@pytest.mark.slow
def test_fictitious_play_clears_the_market_from_the_frictionless_return(quadratic_planner):
    solution = fk.solve(THREE, fk.FictitiousPlay(chi=0, training_steps=200), steps=STEPS, rtol=3e-3)
    first, *_, last = solution.stages
    assert solution.converged
    assert rate_error(solution, quadratic_planner) < 0.01
    assert first.clearing_error > 0.1 > 10 * last.clearing_error
    assert first.epsilon > 10 * last.epsilon
    assert last.terminal_loss < 1e-3
    assert len(report(THREE, solution, Extras()).table) == len(solution.stages) + 1


def test_a_users_optimiser_keeps_its_rate_and_the_best_round_is_returned(quadratic_planner):
    method = fk.FeedbackBSDE(
        control_variate=None, iterations=100, learning_rate=1e-9, optimiser=UNSTABLE_ADAM
    )
    with pytest.warns(fk.ConvergenceWarning, match="best earlier field"):
        solution = fk.solve(THREE, method, steps=STEPS, rtol=1e-6, effort=2 / 8)
    initial, first, second = solution.epsilon_history[1]
    assert first < initial / 20
    assert second > 5 * first
    assert solution.certificate.epsilon.sum() == pytest.approx(first, rel=0.5)
    loss, expected = solution.welfare_loss, quadratic_planner(THREE, STEPS).welfare_loss
    assert abs(loss.value - expected) <= loss.error < 0.1 * expected


def test_training_that_only_diverges_raises():
    method = fk.ShootingBSDE(iterations=20, learning_rate=10)
    with pytest.raises(fk.DivergenceError, match="summed epsilon rose from"):
        fk.solve(THREE, method, steps=STEPS, rtol=1e-6, effort=2 / 8)


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("dividend", fk.FeedbackBSDE(), "FeedbackBSDE needs an exogenous volatility"),
        ("dividend", fk.FictitiousPlay(), "FictitiousPlay needs an exogenous volatility"),
        ("two", fk.FictitiousPlay(solver="policy"), "solver must be 'bsde'"),
        ("two", fk.ShootingBSDE(control_variate=abs), "an order or a name"),
        ("two", fk.ShootingBSDE(control_variate="quadratik"), "Did you mean 'quadratic'"),
    ],
)
def test_unsound_choices_are_refused(name, method, message):
    with pytest.raises(fk.ProblemError, match=message):
        fk.solve(catalogue.get(f"market-{name}").problem, method)
