"""One regulator serves most tests: its numbers are parameters, so it compiles once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import feynkac as fk
from feynkac.catalogue.regulators import Regulator
from feynkac.control import bounds, theorems
from feynkac.control.candidates import assessed
from feynkac.core.entropy import ExponentialMean
from feynkac.core.precision import precision

pytestmark = pytest.mark.slow

LQ = Regulator(
    x0=np.array([1.0, -0.6]),
    A=np.array([[0.1, 0.7], [-0.4, -0.2]]),
    B=np.array([[1.0, 0.6], [0.2, 0.8]]),
    sigma=np.array([[0.9, 0.0], [0.3, 0.7]]),
    Q=np.array([[1.0, 0.3], [0.3, 0.5]]),
    R=np.array([[0.9, 0.4], [0.4, 1.1]]),
    G=np.diag([0.4, 0.9]),
)
STEPS = 6


def optimum(regulator):
    curvature, level = regulator.riccati(1.0)
    return regulator.x0 @ curvature @ regulator.x0 + level


def euler_cost(gain=None):
    """The cost of a = -gain x in the Euler problem; its optimum, if there is no gain."""
    x0, A, B, sigma, Q, R, P = LQ
    h, level = 1 / STEPS, 0.0
    F = np.eye(2) + h * A
    for _ in range(STEPS):
        K = np.linalg.solve(R + h * B.T @ P @ B, B.T @ P @ F) if gain is None else gain
        level += h * np.trace(sigma.T @ P @ sigma)
        P = h * (Q + K.T @ R @ K) + (F - h * B @ K).T @ P @ (F - h * B @ K)
    return x0 @ P @ x0 + level


@pytest.fixture(scope="module")
def problem():
    plain = LQ.problem()
    functions = (plain.drift, plain.diffusion, plain.running, plain.terminal)
    parameters = plain.parameters | {"gain": np.zeros((2, 2))}
    return fk.ControlProblem(
        LQ.x0, 1.0, *functions, fk.Box([-np.inf] * 2, np.inf), "min", parameters=parameters
    )


@pytest.fixture(scope="module")
def solution(problem):
    return fk.solve(problem)


def test_value_policy_and_surface_follow_riccati(solution, assert_covers):
    assert solution.converged and solution.is_global and "local" not in repr(solution)
    assert "±" in repr(solution) and "restart" not in {x.stage for x in solution.history}
    assert_covers(solution.estimate, optimum(LQ), 1.2e-3)
    paths = solution.simulate(256, steps=STEPS)
    for t, states, actions in list(
        zip(paths.times, *(x.swapaxes(0, 1) for x in (paths.states, paths.actions)), strict=False)
    ):
        P, level = LQ.riccati(1 - t)
        best = -states @ np.linalg.solve(LQ.R, LQ.B.T @ P).T
        value = np.sum(states @ P * states, axis=1) + level
        assert np.linalg.norm(actions - best) < 0.02 * np.linalg.norm(best)
        assert np.linalg.norm(solution.value(t, states) - value) < 0.005 * np.linalg.norm(value)
    slope = jax.jit(jax.grad(solution.value, 1))(0.0, jnp.asarray(LQ.x0))
    np.testing.assert_allclose(slope, 2 * LQ.riccati(1.0)[0] @ LQ.x0, rtol=0.02)


def test_units_do_not_matter_and_a_seed_fixes_the_result(problem, assert_covers):
    scaled = problem.with_parameters(B=LQ.B * 1e-5, Q=LQ.Q * 1e9, R=LQ.R * 1e-1, G=LQ.G * 1e9)
    method = fk.PolicyIteration(training_steps=150)
    first, again, other = (fk.solve(scaled, method, rtol=0.01, seed=seed) for seed in (0, 0, 1))
    assert first.estimate == again.estimate != other.estimate
    assert_covers(first.estimate, 1e9 * optimum(LQ), 0.01)


def test_a_starved_run_warns_and_still_covers(problem, assert_covers):
    with pytest.warns(fk.ConvergenceWarning, match="Raise `effort`"):
        starved = fk.solve(problem, effort=0.002)
    assert not starved.converged
    assert_covers(starved.estimate, optimum(LQ), 0.5)


def test_a_warm_start_needs_less_training(problem, solution, assert_covers):
    nearby = fk.solve(problem.with_parameters(Q=1.02 * LQ.Q), rtol=0.01, warm_start=solution)
    assert_covers(nearby.estimate, optimum(LQ._replace(Q=1.02 * LQ.Q)), 0.01)
    assert nearby.history[-1].step < solution.history[-1].step


def test_steps_name_the_euler_problem(problem, assert_covers):
    stepped = fk.solve(problem, steps=STEPS, rtol=3e-3)
    assert_covers(stepped.estimate, euler_cost(), 3.6e-3)
    assert abs(euler_cost() / optimum(LQ) - 1) > 0.03


def linear_policy(t, x, *, gain):
    return -gain @ x


@pytest.mark.parametrize("strength", [0.0, 0.6, 2.0])
def test_bad_policies_widen_certificates_and_show_their_shortfall(problem, strength):
    gain = strength * np.linalg.solve(LQ.R, LQ.B.T @ LQ.G)
    given = problem.with_parameters(gain=gain)
    assessment = assessed(given, linear_policy, 0)
    with precision("float64"):
        convex, entropic = theorems.convexity(given, STEPS), theorems.entropy(given, [0], STEPS)
        cost, regret = bounds.sample_paths(assessment.candidate, convex.theorem, STEPS, 4096, 0)
        hedged = bounds.sample_paths(assessment.candidate, entropic.theorem, STEPS, 4096, 0)[0]
    noise = 4 * cost.std() / 64
    assert cost.mean() == pytest.approx(euler_cost(gain), abs=noise)
    true_regret = euler_cost(gain) - euler_cost()
    assert true_regret < regret.mean() < 10 * true_regret + 0.1
    tilted = ExponentialMean.of(hedged[:, 0], -1 / entropic.theorem.price[0], hedged.mean())
    assert -np.inf < tilted.limit(-2.6) < euler_cost()

    def rates(_, flat):
        P, closed = flat[:4].reshape(2, 2), LQ.A - LQ.B @ gain
        change = closed.T @ P + P @ closed + LQ.Q + gain.T @ LQ.R @ gain
        return np.append(change, np.trace(LQ.sigma.T @ P @ LQ.sigma))

    end = solve_ivp(rates, (0, 1), np.append(LQ.G, 0), rtol=1e-9).y[:, -1]
    shortfall = LQ.x0 @ end[:4].reshape(2, 2) @ LQ.x0 + end[4] - optimum(LQ)
    assert abs(assessment.regret.value[0] - shortfall) < assessment.regret.error[0]


def test_certify_takes_a_policy_and_refuses_false_claims(problem):
    certificate = fk.certify(problem, linear_policy, steps=STEPS)
    assert certificate.low < euler_cost() < euler_cost(np.zeros((2, 2))) < certificate.high
    assert certificate.low > -np.inf and certificate.hypotheses[0].startswith("proved")
    keywords = problem._keywords() | {"parameters": problem.parameters | {"gain": np.eye(2)}}
    with pytest.raises(fk.ProblemError, match=r"must stay in Box.* at t = "):
        fk.certify(fk.ControlProblem(**keywords | {"actions": fk.Box([0, 0], 1)}), linear_policy)
    claim = fk.Structure(convex=True, curvature=2.0)
    with pytest.raises(fk.ProblemError, match=r"is false.*declared curvature.* between x = "):
        fk.certify(fk.ControlProblem(**keywords | {"structure": claim}), linear_policy)


def test_direct_minimisation_reaches_the_optimum(problem, assert_covers):
    direct = fk.solve(problem, fk.PolicyGradient(training_steps=450), rtol=0.01)
    assert_covers(direct.estimate, optimum(LQ), 0.01)
