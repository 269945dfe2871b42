"""The named methods, control variates and `audit`, on one problem with a closed form."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import feynkac as fk
from feynkac.core.history import Recorder
from feynkac.core.options import Options
from feynkac.pde.approximations import value_function
from feynkac.pde.solver import learn

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compilation")]

D = 10


def exact(t, x, *, lam):
    growth = 4 * lam * (1 - t)
    return (x @ x) / (1 + growth) + D * jnp.log1p(growth) / (2 * lam)


def distorted(t, x, *, lam, tilt, shift):
    return exact(t, x, lam=lam) + tilt * jnp.sin(x[0] + 3 * t) + shift


@pytest.fixture(scope="module")
def example(run_example, quick_compilation):
    return run_example("methods")


@pytest.fixture
def problem(example):
    return example["hjb"]


TRUTH = D * np.log(1.4) / 0.2
TIMES = np.linspace(0, 0.99, 512)
POINTS = np.sqrt(2 * TIMES)[:, None] * np.random.default_rng(0).standard_normal((512, D))
GRADIENTS = 2 * POINTS / (1 + 0.4 * (1 - TIMES[:, None]))
SMALL = {"width": 12, "depth": 1, "batch": 64}


def relative_error(learned, true):
    return np.linalg.norm(learned - true) / np.linalg.norm(true)


def uncorrected(problem, method):
    """The method's value at x0, and its slopes at the test's points."""
    surface = learn(problem, method, Options(), Recorder())[1]
    points = POINTS[:, : problem.dimension]
    values, slopes = jax.jit(lambda surface: jax.vmap(surface)(TIMES, points))(surface)
    return values[0], slopes


def test_deep_galerkin_needs_no_hand_coded_laplacian(problem):
    # With random traces, the square of one estimate would bias the curvature and so the value.
    method = fk.DeepGalerkin(training_steps=400, probes=1, **SMALL)
    value, slopes = uncorrected(problem.with_parameters(lam=0.0), method)
    assert value == pytest.approx(20, rel=5e-3)
    assert relative_error(slopes, 2 * POINTS) < 0.03
    value, slopes = uncorrected(problem, method)
    assert value == pytest.approx(TRUTH, rel=0.01)
    assert relative_error(slopes, GRADIENTS) < 0.05


def test_deep_bsde_trains_a_users_network_with_a_users_optimiser(problem):
    network = eqx.nn.Linear(D + 1, D, key=jax.random.key(0))
    optimiser = optax.adam(optax.linear_schedule(0.1, 0.0, 500))
    method = fk.DeepBSDE(
        network=network, optimiser=optimiser, time_steps=30, training_steps=500, **SMALL
    )
    value, slopes = uncorrected(problem, method)
    # No linear map of (t, x) is within 7% of the gradient. Without the driver, the value is 20.
    assert 0.07 < relative_error(slopes, GRADIENTS) < 0.15
    assert value == pytest.approx(TRUTH, rel=0.02)


def test_a_coarse_dbdp_is_corrected_and_keeps_its_own_surface(example, assert_covers):
    solution = example["solution"]
    assert solution.converged
    assert_covers(solution.estimate, TRUTH, 0.0101)

    # Three steps of the method's own scheme keep the form a |x|^2 + b, and are 5% low.
    a, b = 1.0, 0.0
    for _ in range(3):
        a, b = a - 0.4 * a**2 / 3, b + 2 * a * D / 3
    assert abs(b / TRUTH - 1) > 0.04
    assert solution.network_value == pytest.approx(b, rel=0.015)
    true_error = relative_error(solution.gradient(TIMES, POINTS), GRADIENTS)
    assert solution.surface_error.z == pytest.approx(true_error, rel=0.35)


@pytest.mark.parametrize(("tilt", "shift"), [(0, 0), (3, 0), (0, 4), (100, 0), (0, 1e4)])
def test_an_audit_is_honest_whatever_the_function(tilt, shift, problem, assert_covers):
    # As parameters the distortions are traced, so that all cases share their programs.
    parameters = {"lam": 0.1, "tilt": tilt, "shift": shift}
    holder = fk.SemilinearPDE(problem.process, 1.0, jnp.sum, parameters=parameters)
    candidate = value_function(holder, distorted, "value_function")
    assert_covers(fk.audit(problem, candidate, rtol=0.01), TRUTH, 0.0101)


def test_reflected_dbdp_exercises_only_on_the_dates():
    # The obstacle pays 1 - t + x, so the holder stops at the first date, whatever x is.
    problem = fk.SemilinearPDE(
        fk.BrownianMotion([0.0]),
        1.0,
        terminal=lambda x: x,
        obstacle=lambda t, x: 1 - t + x,
        exercise_times=[0.3, 0.8],
    )
    value, slopes = uncorrected(problem, fk.DBDP(form=2, time_steps=4, training_steps=0, **SMALL))
    assert value == pytest.approx(0.7, abs=0.01)
    assert np.median(slopes) == pytest.approx(1, abs=0.02)
    for method in (fk.DeepBSDE(), fk.DeepGalerkin()):
        with pytest.raises(fk.ProblemError, match=r"no early exercise.*DBDP\(\)"):
            fk.solve(problem, method)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fk.DBDP(form=3), "form must be from 1 to 2"),
        (lambda: fk.DBDP(form=2, z_network=eqx.nn.Identity()), "z_network needs form=1"),
        (lambda: fk.DeepGalerkin(network="lstm"), "'plain' or an Equinox module; got 'lstm'"),
        (lambda: fk.DeepBSDE(optimiser=optax.adam), "must be an Optax optimiser"),
        (lambda: fk.DeepBSDE(time_steps=100_000), "the limit is .* use Regression"),
        (lambda: fk.DeepBSDE(network=eqx.nn.Identity()), r"to shape \(10,\); got shape \(11,\)"),
        (lambda: fk.Regression(control_variate=lambda t, x: x), "must return one number"),
        (lambda: fk.DBDP(control_variate=lambda t, x: 1 / x[0]), "control_variate.* be finite"),
    ],
)
def test_bad_options_are_refused_by_name(make, message, problem):
    with pytest.raises(fk.ProblemError, match=message):
        fk.solve(problem, make())


def test_z_alone_cannot_feed_a_gradient_driver_without_noise():
    process = fk.BrownianMotion([0.0, 0.0], volatility=[1.0, 0.0])
    problem = fk.SemilinearPDE(process, 1.0, jnp.sum, gradient_driver=lambda t, x, y, p: p[1])
    with pytest.raises(fk.ProblemError, match=r"rank 1 in dimension 2\. Use Regression"):
        fk.solve(problem, fk.DeepBSDE())


def test_a_method_prints_only_what_was_changed():
    assert repr(fk.DBDP(form=2, optimiser=optax.sgd(0.1))) == "DBDP(optimiser=..., form=2)"
