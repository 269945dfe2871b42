"""Non-convex problems. One of them serves most tests: its numbers are parameters."""

import json
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from families import wells
from scipy.stats import norm

import feynkac as fk
from feynkac.control.basins.comparison import compare_policy
from feynkac.control.basins.landscape import Landscape
from feynkac.control.basins.search import search_trajectories
from feynkac.control.basins.tracking import build_tracking_policy
from feynkac.control.basins.trajectories import OpenLoopPolicy, TrajectoryProblem
from feynkac.control.bounds import KINK_OFFSET, Candidate, sample_paths
from feynkac.control.networks import Critic
from feynkac.control.scales import Ranges, Scales
from feynkac.control.theorems import Convexity
from feynkac.core.precision import precision
from feynkac.report import control as control_report
from feynkac.report.summary import Extras

MINUTE = 1 / 525_600
STEP_COUNT = 8
DEFAULTS = {
    **{"noise": 0.1, "quartic": 0.0, "gaussian": 0.0, "quadratic": 0.0, "penalty": 0.0},
    **{"variance_pulse": 0.0, "cost_pulse": 0.0, "coefficients": np.zeros(4)},
}


def evaluate_terminal(x, *, quartic, gaussian, quadratic, penalty):
    double_well = (x**2 - 1) ** 2 + x + 2
    distant_well = x**2 / 20 - 10 * jnp.exp(-((x - 3) ** 2) / 0.18)
    barrier = (1 + jnp.tanh(1e4 * (x - 0.42))) / 2
    return quartic * double_well + gaussian * distant_well + quadratic * x**2 + penalty * barrier


def evaluate_pulse(t):
    return jnp.where((t > 0.37) & (t < 0.37 + MINUTE), 1 / MINUTE, 0)


FUNCTIONS = (
    lambda t, x, a: a,
    lambda t, x, a, *, noise, variance_pulse: jnp.sqrt(
        noise**2 + variance_pulse * evaluate_pulse(t)
    ),
    lambda t, x, a, *, cost_pulse: a @ a / 2 + cost_pulse * evaluate_pulse(t),
    evaluate_terminal,
)


def create_problem(x0, horizon, **parameters):
    return fk.ControlProblem(
        [x0], horizon, *FUNCTIONS, fk.Reals(1), "min", parameters=DEFAULTS | parameters
    )


def solve_briefly(problem, training_steps):
    with warnings.catch_warnings(action="ignore", category=fk.ConvergenceWarning):
        return fk.solve(problem, fk.PolicyIteration(training_steps=training_steps), rtol=0.005)


@pytest.fixture(scope="module")
def solution():
    return fk.solve(create_problem(1.0, 2.0, noise=0.04, quartic=1.0), rtol=0.01)


def test_the_solver_restarts_from_a_cheaper_basin(solution, assert_covers):
    assert solution.converged
    assert_covers(solution.estimate, 2.00227, 0.012)


def test_a_local_optimum_is_printed_with_its_hypotheses(solution, tmp_path):
    solution.save(tmp_path / "solution.fk")
    loaded = fk.load(tmp_path / "solution.fk", solution.problem)
    assert repr(loaded) == repr(solution)
    report = control_report.report(solution.problem, solution, Extras(computes=False))
    assert json.loads(report.json())["optimality"] == "local optimum"
    for text in (repr(solution), report.text(), report.json()):
        assert "local optimum" in text and all(line in text for line in solution.hypotheses)


def test_a_well_thirty_noise_deviations_away_is_found():
    estimate = solve_briefly(create_problem(0.0, 1.0, gaussian=1.0), 150).estimate
    assert abs(estimate.value + 5.0751) <= estimate.error < 1


def test_an_unconverged_bar_covers_the_global_optimum():
    estimate = solve_briefly(create_problem(1.0, 2.0, noise=0.4, quartic=1.0), 10).estimate
    assert abs(estimate.value - 2.2213) <= estimate.error < 0.2


@pytest.mark.parametrize("pulse", [{"variance_pulse": 0.01}, {"cost_pulse": 0.1}])
def test_a_pulse_of_one_minute_prevents_convergence(pulse):
    result = solve_briefly(create_problem(0.3, 1.0, quadratic=1.0, **pulse), 50)
    assert not result.converged and result.estimate.parts["time pulses"] == np.inf


def test_a_rare_terminal_cost_is_inside_the_bar():
    result = solve_briefly(create_problem(0.0, 1.0, quadratic=1e-3, penalty=0.01), 50)
    # The penalty is paid 4.2 deviations away. Cole-Hopf gives the value of each term.
    expected = 0.005 * np.log1p(2e-3) - 0.01 * np.log1p(np.expm1(-1) * norm.sf(4.2))
    assert abs(result.estimate.value - expected) <= result.estimate.error
    assert result.estimate.parts["rare events"] > 0.01 * norm.sf(4.2)


def solve_euler_problem(running, terminal, x0, noise, horizon):
    """The optimum of the one-state Euler problem with STEP_COUNT steps, on a grid."""
    h, states = horizon / STEP_COUNT, np.linspace(-4, 4, 1601)
    kernel = norm.pdf(states[:, None] - states, scale=noise * np.sqrt(h))
    step_costs = h * running((states - states[:, None]) / h)
    values = terminal(states)
    for _ in range(STEP_COUNT):
        values = np.min(step_costs + kernel @ values / kernel.sum(axis=1), axis=1)
    return np.interp(x0, states, values)


def evaluate_candidate(t, x, *, coefficients):
    return coefficients @ jnp.stack([jnp.ones(1), x, jnp.abs(x - 0.9), jnp.sin(5 * x + t)])


CANDIDATES = {
    "flat": [0, 0, 0, 0],
    "optimal in the costlier well": [0.78, -0.9, 0, 0],
    "near the global optimum": [-1, 0, 0, 0],
    "kinked": [0, 0, -2, 0],
    "large": [20, 0, 0, 0],
    "random": np.random.default_rng(0).standard_normal(4),
}


@pytest.mark.parametrize("name", CANDIDATES)
def test_an_entropy_certificate_contains_the_optimum_for_any_candidate(name):
    coefficients = np.array(CANDIDATES[name], float)
    problem = create_problem(1.0, 2.0, noise=0.2, quartic=1.0, coefficients=coefficients)
    certificate = fk.certify(problem, evaluate_candidate, steps=STEP_COUNT)
    expected = solve_euler_problem(
        lambda a: a**2 / 2, lambda x: (x**2 - 1) ** 2 + x + 2, 1.0, 0.2, 2.0
    )
    assert certificate.low <= expected <= certificate.high


def test_the_convexity_bound_holds_at_a_kink_and_for_huge_actions():
    # At a = 0 automatic differentiation gives the slope 0, which is not in [0.5, 1].
    def evaluate_running(a):
        return a**2 / 2 + jax.nn.relu(a) - 0.5 * jax.nn.relu(-a)

    problem = fk.ControlProblem(
        [0.0],
        1.0,
        *FUNCTIONS[:1],
        lambda t, x, a: 0.2,
        lambda t, x, a: evaluate_running(a[0]),
        lambda x: 0.0,
        fk.Reals(1),
        "min",
    )
    ranges = Ranges(*np.ones((3, 1, 1)), np.zeros((2, 1)))
    scales = Scales.blank(problem.x0, 1.0, ranges, None)
    critic = Critic.random(np.random.default_rng(0), scales, 4, anchored=False)
    for action in (0.0, -0.5, 0.3, 1e6, -1e6):
        policy = OpenLoopPolicy(np.full((STEP_COUNT, 1, 1), action))
        with precision("float64"):
            candidate = Candidate(problem, policy, critic, np.arange(1))
            cost, regret = sample_paths(candidate, Convexity(np.ones((1, 1, 1))), STEP_COUNT, 64, 0)
        rounding = 10 * KINK_OFFSET * (cost.mean() + regret.mean() + 1)
        assert np.max(cost - regret) - rounding <= -0.125 <= cost.min()


def find_basins(problem):
    """The tracking policies of the noise-free minima, and the policy of zero actions."""
    size = problem.actions.size
    policy = OpenLoopPolicy(np.zeros((32, 1, size)))
    with precision("float64"):
        trajectories = TrajectoryProblem(*jax.device_put((problem, policy)), 0, np.zeros(size))
        minima = search_trajectories(
            trajectories, np.zeros((32, size)), 1e-3, np.random.default_rng(0)
        )
        return [build_tracking_policy(trajectories, actions) for actions in minima], policy


def test_narrow_running_and_terminal_wells_are_found_in_twenty_states():
    centres = np.random.default_rng(0).normal(0, 0.7, (2, 20))

    def evaluate_running(t, x, a):
        return a @ a / 2 - 40 * jnp.exp(-jnp.sum((x - centres[0]) ** 2) / 0.18)

    problem = fk.ControlProblem(
        np.zeros(20),
        1.0,
        *FUNCTIONS[:1],
        lambda t, x, a: 0.01,
        evaluate_running,
        lambda x: x @ x / 20 - 20 * (jnp.linalg.norm(x - centres[1]) < 0.3),
        fk.Box(np.full(20, -4.0), 4.0),
        "min",
    )
    basins = find_basins(problem)[0]
    for centre in centres:
        distances = [np.linalg.norm(basin.states[-1] - centre) for basin in basins]
        assert min(distances) < 0.301 and basins[np.argmin(distances)].model_cost < 0


def test_costlier_wells_count_by_their_soft_minimum():
    centres = np.array([1.5, -1.5, 1.5])[:, None] * np.eye(20)[:3]
    arguments = {"noise": 0.3, "centres": centres, "stiffness": np.full(centres.shape, 2.0)}
    depths = np.array([0.0, 0.05, 0.1])
    problem = wells.create_mixture_problem(np.zeros(20), 1.0, arguments | {"depths": depths})
    basins, _ = find_basins(problem)
    cheapest = basins[0]
    landscape = Landscape(problem, basins, np.zeros(len(basins), int), np.zeros(1, int), 32, 0)
    (comparison,) = compare_policy(landscape, OpenLoopPolicy(cheapest.actions[:, None]))
    mixed, committed = (
        wells.compute_mixture_value(np.zeros(20), horizon=1.0, depths=x, **arguments)
        for x in (depths, np.array([0, np.inf, np.inf]))
    )
    assert comparison.compute_gains().sum() == pytest.approx(committed - mixed, rel=0.5)
