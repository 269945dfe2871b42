"""Problems whose action moves the volatility."""

import jax.numpy as jnp
import numpy as np
import pytest

import feynkac as fk

pytestmark = pytest.mark.slow


def test_the_manuals_jumping_policy_under_a_kinked_payoff(run_example, assert_covers):
    solution, truth = run_example("control")["solution"], 11.20456
    assert_covers(solution.estimate, truth, 0.006)
    assert solution.policy(0.5, [[85.0], [115.0]]).tolist() == [[0.2], [0.1]]
    # No theorem bounds the other side, and either constant volatility earns less than 11.
    assert 11 < solution.certificate.low < truth and solution.certificate.high == np.inf


def test_the_gibbs_policy_of_a_linear_case(assert_covers):
    case = fk.LinearCase("diffusion", 0.5)
    problem = fk.ControlProblem(
        [1.0],
        1.0,
        lambda t, x, a: x + a,
        lambda t, x, a: jnp.stack([0.5 * x + a, 0.3 * x], axis=1),
        lambda t, x, a: 0.0,
        lambda x: x[0] ** 2,
        fk.Reals(1),
        "min",
        temperature=0.5,
    )
    solution = fk.solve(problem, rtol=5e-3)
    assert_covers(solution.estimate, case.value(0, 1, 0.5), 6e-3)
    mean, variance = case.control_density(0.3, 0.7, 0.5)
    assert solution.policy(0.3, [0.7])[0] == pytest.approx(mean, rel=0.01)
    assert solution.policy_variance(0.3, [0.7])[0, 0] == pytest.approx(variance, rel=0.01)
    peak = 1 / np.sqrt(2 * np.pi * variance)
    assert solution.density(mean, 0.3, [0.7]) == pytest.approx(peak, rel=0.01)


def test_verification_tells_the_solution_from_an_impostor():
    merton = fk.catalogue.get("merton").problem
    parameters = {"rate": 0.18, "shift": 0.0, "kink": 0.0, "jump": 0.0}
    problem = fk.ControlProblem(**merton._keywords(), parameters=parameters)

    def candidate(t, x, *, rate, shift, kink, jump):
        defects = kink * jnp.abs(x[0] - merton.x0[0] - 0.1) + jump * (t < 0.4)
        return shift + defects - jnp.exp(-x[0] / 2 - rate * (1 - t))

    assert fk.verify(problem, candidate).gap < 1e-8
    check = fk.verify(problem.with_parameters(rate=0.1, shift=0.01), candidate)
    assert check.terminal_mismatch == pytest.approx(0.01)
    assert check.residual == pytest.approx(0.08 * 0.6, rel=0.4)
    # Neither defect shows in the residual at sampled points.
    assert fk.verify(problem.with_parameters(jump=0.5), candidate).gap == np.inf
    assert fk.verify(problem.with_parameters(kink=0.01), candidate).gap == np.inf
