import jax
import jax.numpy as jnp
import numpy as np
import pytest

import feynkac as fk
from feynkac import catalogue
from feynkac.fbsde.roots import fixed_point
from feynkac.files.kinds import template

PLAIN = {
    "x0": [1.0, 2.0],
    "horizon": 1.0,
    "drift": lambda t, x, y, z: x,
    "diffusion": lambda t, x, y, z: 1.0,
    "driver": lambda t, x, y, z: y,
    "terminal": lambda x: x @ x,
}


@pytest.mark.parametrize(
    ("changes", "shape", "noises", "reads_z"),
    [
        ({}, (), 2, False),
        ({"diffusion": lambda t, x, y, z: y * z}, (), 2, True),
        ({"diffusion": lambda t, x, y, z: np.ones((2, 40)) * y}, (), 40, False),
        ({"diffusion": lambda t, x, y, z: np.ones((2, 3)) + z, "terminal": jnp.sin}, (2,), 3, True),
        ({"x0": 1.0, "terminal": jnp.sin}, (), 1, False),
        ({"x0": 1.0, "terminal": jnp.sin, "driver": lambda t, x, y, z: z[0, 0]}, (1,), 1, False),
    ],
)
def test_shapes_follow_from_the_functions(changes, shape, noises, reads_z):
    problem = fk.CoupledFBSDE(**PLAIN | changes)
    assert (problem.value_shape, problem.noises) == (shape, noises)
    assert problem.diffusion_reads_z == reads_z
    assert len(repr(problem)) < 120


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"horizon": 0}, "horizon must be positive"),
        ({"x0": np.zeros(2001)}, "limit is 2,000"),
        ({"terminal": lambda x: jnp.outer(x, x)}, r"one number or a vector; got shape \(2, 2\)"),
        ({"drift": lambda t, x: x}, r"drift must be a function of \(t, x, y, z\)"),
        ({"drift": lambda t, x, y, z: x[:1]}, r"drift\(t, x, y, z\) must return shape \(2,\)"),
        ({"diffusion": lambda t, x, y, z: np.ones((3, 2))}, r"shape \(2, m\).*got shape \(3, 2\)"),
        ({"driver": lambda t, x, y, z: z}, r"driver\(t, x, y, z\) must return one number"),
        ({"driver": lambda t, x, y, z: max(y, 0)}, "jnp.maximum"),
    ],
)
def test_bad_problems(changes, message):
    with pytest.raises(fk.ProblemError, match=message):
        fk.CoupledFBSDE(**PLAIN | changes)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ({"control_variate": 2}, {}, "control_variate must be"),
        ({"control_variate": "stationary"}, {}, "for an FBSDE; got 'stationary'"),
        ({"control_variate": lambda t, x: x}, {}, "must return one number"),
        ({"second_order": 1}, {}, "True or False"),
        ({}, {"steps": 5000}, "steps must be at most 2,048"),
        ({}, {"warm_start": 1}, "warm_start must be an FBSDE's solution"),
    ],
)
def test_bad_options(method, options, message):
    with pytest.raises(fk.ProblemError, match=message):
        fk.solve(fk.CoupledFBSDE(**PLAIN), fk.FeedbackBSDE(**method), **options)


def residuals(problem, exact):
    """Of the PDE that Ito's formula gives, and at the horizon."""

    def value(t, x):
        return jnp.atleast_1d(exact(t, x))

    def one(t, x):
        y, (rate, slope) = value(t, x), jax.jacfwd(value, (0, 1))(t, x)

        def dense(z):
            sigma = problem.loading(t, x, y, z)
            return jnp.diag(sigma) if sigma.ndim == 1 else sigma

        z = jnp.zeros((len(y), problem.noises))
        z = jax.lax.fori_loop(0, 60, lambda _, z: slope @ dense(z), z)
        curvature = jnp.sum(jax.hessian(value, 1)(t, x) * (dense(z) @ dense(z).T), axis=(1, 2))
        inside = rate + slope @ problem.trend(t, x, y, z) + curvature / 2
        return inside + problem.source(t, x, y, z), value(problem.horizon, x) - problem.payoff(x)

    with jax.enable_x64(True):
        x = problem.x0 + np.random.default_rng(0).standard_normal(problem.dimension)
        return np.array(jax.jit(one)(0.3 * problem.horizon, x))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("coupled-sine", {"horizon": 0.7}),
        ("coupled-cubic", {"dimension": 3, "horizon": 0.7}),
        ("pontryagin", {"dimension": 3}),
    ],
)
def test_closed_forms_solve_their_equations(name, settings):
    entry = catalogue.get(name, **settings)
    np.testing.assert_allclose(residuals(entry.problem, entry.exact), 0, atol=1e-7)


def test_the_template_is_bender_and_zhangs_problem(tmp_path):
    (tmp_path / "system.toml").write_text(template("fbsde"))
    entry = catalogue.get("bender-zhang", dimension=3, volatility=0.5)
    ours = fk.read_problem(tmp_path / "system.toml", dimension=3).with_parameters(volatility=0.5)
    assert entry.reference.value == pytest.approx(3 * 0.0904837)
    for problem in (ours, entry.problem):
        np.testing.assert_allclose(residuals(problem, entry.exact), 0, atol=1e-12)


def test_a_repelling_fixed_point_and_its_derivative():
    matrix = np.array([[-3.0, 1.0], [0.5, -2.0]])
    solve = jax.jit(jax.jacrev(lambda b: fixed_point(lambda z: matrix @ z + b, 0 * b)))
    np.testing.assert_allclose(solve(np.ones(2)), np.linalg.inv(np.eye(2) - matrix), rtol=1e-4)
