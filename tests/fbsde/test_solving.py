"""Solutions against closed forms and grids. Most cases are one family, and so one compilation."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import feynkac as fk
from feynkac.core.options import Options
from feynkac.fbsde.audit import Audit
from feynkac.fbsde.frozen import Frozen
from feynkac.fbsde.run import select_best_stage
from feynkac.report.fbsde import report
from feynkac.report.summary import Extras


def drift(t, x, y, z, *, wave):
    return (1 - wave) * y - wave * jnp.sin(t + x) * jnp.cos(t + x) * (y**2 + z) / 2


def diffusion(t, x, y, z, *, wave):
    return 0.3 * (1 - wave) + wave * jnp.cos(t + x) * (y * jnp.sin(t + x) + z + 1) / 2


def driver(t, x, y, z, *, wave):
    return (1 - wave) * x + wave * (y * z - jnp.cos(t + x))


def terminal(x, *, wave):
    return wave * jnp.sin(1 + x)


def family(wave, horizon=1.0, x0=1.0):
    """Y is sin(t + X) if `wave` is 1 and the horizon is 1, and tan(T - t) X if it is 0."""
    return fk.CoupledFBSDE(
        x0, horizon, drift, diffusion, driver, terminal, parameters={"wave": wave}
    )


def relative_error(found, true):
    return np.linalg.norm(found - true) / np.linalg.norm(true)


@pytest.fixture(scope="module")
def sine():
    return fk.solve(family(1))


def test_the_value_and_the_fields_along_paths(sine, assert_covers):
    assert sine.converged
    assert_covers(sine.estimate, np.sin(1), 1e-3)
    assert sine.network_value == pytest.approx(np.sin(1), rel=2e-3)
    # A hundredth of the paths hold over half of the squared error, so a few would misjudge it.
    paths = 20_000
    rng, h, states = np.random.default_rng(0), 0.02, [np.ones(paths)]
    for t in h * np.arange(49):
        s, c = np.sin(t + states[-1]), np.cos(t + states[-1])
        states.append(states[-1] - h * s * c / 2 + c * np.sqrt(h) * rng.standard_normal(paths))
    t, x = np.repeat(h * np.arange(0, 50, 3), paths), np.concatenate(states[::3])
    errors = (
        relative_error(sine.value(t, x[:, None]), np.sin(t + x)),
        relative_error(sine.z(t, x[:, None])[:, 0], np.cos(t + x) ** 2),
    )
    assert errors[0] < 3e-3
    assert errors[1] < 0.02
    for measured, true in zip(vars(sine.surface_error).values(), errors, strict=True):
        assert true / 2 < measured < 2 * true


def test_corrected_figures_at_other_points(sine, assert_covers):
    assert_covers(sine.at(0.5, [1.2]), np.sin(1.7), 1e-3)
    assert_covers(sine.gradient_at(0, [1.0]).entry(0), np.cos(1), 1e-2)
    assert sine.at(1, [3.0]).value == pytest.approx(np.sin(4))
    assert jax.grad(sine.value, 1)(0.2, np.ones(1)) == pytest.approx(np.cos(1.2), rel=0.02)
    with pytest.raises(fk.ProblemError, match="between 0 and the horizon"):
        sine.at(2, [1.0])


def test_newtons_step_mends_a_spoilt_field(sine, assert_covers):
    audit = sine.audit
    field = replace(audit.frozen.field, guide=1.2 * audit.frozen.field.guide)
    found = Audit.pilot(Frozen(field, 32, True), audit.point, audit.pace, Options(), 0)
    before, after = (abs(value[0] - np.sin(1)) for value in (found.figure, found.estimate.value))
    assert after < before / 5
    assert_covers(found.estimate.entry(0), np.sin(1), 0.1)
    assert select_best_stage([audit, found]) is audit


def test_a_small_loss_with_a_wrong_answer_does_not_converge():
    # No field exists past pi / 2, yet one can be fitted along the paths.
    with pytest.warns(fk.ConvergenceWarning, match="fields move by .* whatever the training loss"):
        solution = fk.solve(family(0, horizon=2), effort=1 / 8)
    assert [record.loss for record in solution.history if record.loss][-1] < 0.01
    assert not solution.converged
    assert solution.estimate.error == np.inf


def test_a_seed_fixes_the_result_and_a_warm_start_is_only_audited(sine):
    first, again, other = (fk.solve(family(1), rtol=1, effort=0.004, seed=n) for n in (0, 0, 1))
    assert first.estimate == again.estimate != other.estimate
    assert fk.solve(family(1), rtol=0.01, warm_start=sine).history[-1].step == 0
    with pytest.raises(fk.ProblemError, match=r"width 8 and continuous time; got .* width 32"):
        fk.solve(family(1), fk.FeedbackBSDE(width=8), warm_start=sine)


@pytest.mark.parametrize(("horizon", "x0"), [(0.8, 1.0), (0.8, 1e7)])
@pytest.mark.slow
def test_a_warm_start_of_another_size_does_no_harm(horizon, x0, assert_covers):
    solution = fk.solve(family(0), warm_start=fk.solve(family(0, horizon, x0)))
    assert solution.converged
    assert_covers(solution.estimate, np.tan(1), 1e-3)


@pytest.mark.slow
def test_a_pulse_between_the_nodes_of_every_grid_is_seen(assert_covers):
    def pulse(t):
        return jnp.where((t > 0.505) & (t < 0.505 + 1e-7), 0.004 / 1e-7, 0.0)

    problem = fk.CoupledFBSDE(
        1.0,
        1.0,
        lambda t, x, y, z: pulse(t) - y,
        lambda t, x, y, z: 0.3,
        lambda t, x, y, z: 2 * pulse(t) + x,
        lambda x: x,
    )
    solution = fk.solve(problem, fk.FeedbackBSDE(width=8, iterations=100))
    assert solution.converged
    assert_covers(solution.estimate, 1 + 3 * 0.004 * np.exp(-0.505), 1e-3)


def test_plain_shooting_from_a_users_formula_solves_the_named_scheme(euler_grid, assert_covers):
    functions = (
        lambda t, x, y, z: -y / 2,
        lambda t, x, y, z: 0.3 + 0.1 * y,
        lambda t, x, y, z: x - 0.2 * y + 0.5 * z,
        lambda x: x,
    )
    y, z = euler_grid(*functions, 1.0, 4, np.linspace(-8, 8, 81))[0]
    method = fk.ShootingBSDE(
        control_variate=lambda t, x: x,
        second_order=False,
        optimiser=optax.adam(optax.linear_schedule(0.01, 0.0, 1200)),
        width=8,
        iterations=600,
    )
    solution = fk.solve(fk.CoupledFBSDE(1.0, 1.0, *functions), method, steps=4, rtol=5e-3)
    assert solution.scheme == "implicit Euler with 4 steps"
    assert_covers(solution.estimate, y(1.0), 6e-3)
    assert solution.z(0, [1.0])[0] == pytest.approx(z(1.0), rel=0.02)
    with pytest.raises(fk.ProblemError, match=r"multiple of the step, 0\.25"):
        solution.at(0.1, [1.0])


def test_the_manuals_example_needs_only_its_expansion(run_example):
    names = run_example("fbsde")
    problem, solution = names["traders"], names["solution"]
    gains, estimate = np.array([np.tanh(2), 2 * np.tanh(1)]), solution.estimate
    assert solution.converged
    assert solution.history[-1].step == 0
    assert np.all(abs(estimate.value - gains * [-1, 2]) <= 1.8 * estimate.error)
    np.testing.assert_allclose(solution.z(0, problem.x0), gains[:, None], rtol=1e-4)
    told = report(problem, solution, Extras(surface=True))
    assert "value[1]  3.046" in told.text()
    assert json.loads(told.json())["value"] == estimate.value.tolist()
    assert len(repr(solution)) < 200
