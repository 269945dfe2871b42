import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize

import feynkac as fk
from feynkac.files import template

PLAIN = {
    "x0": [1.0],
    "horizon": 1.0,
    "drift": lambda t, x, a: a,
    "diffusion": lambda t, x, a: 1.0,
    "running": lambda t, x, a: a @ a,
    "terminal": lambda x: x @ x,
    "actions": fk.Reals(1),
    "sense": "min",
}


def problem(**changes):
    return fk.ControlProblem(**(PLAIN | changes))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fk.Box([0, 2], [1, 1]), "action set is empty: coordinate 1"),
        (lambda: fk.Simplex(0), "action set is empty"),
        (lambda: fk.Box(0, np.nan), "high must be a number"),
        (lambda: problem(sense=None), "sense must be given"),
        (lambda: problem(actions=(0, 1)), "actions must be Reals"),
        (lambda: problem(running=lambda t, x, a: jnp.ones(2)), "running.* must return one number"),
        (lambda: problem(diffusion=lambda t, x, a: jnp.ones((2, 2))), "diffusion.* must return"),
        (lambda: problem(temperature=-1), "temperature must not be negative"),
        (lambda: fk.solve(problem(temperature=1), steps=4), "continuous time"),
        (lambda: fk.solve(problem(), fk.DeepBSDE()), r"method must be PolicyIteration\(\)"),
        (lambda: fk.solve(problem(sense="max")), "reward is unbounded in the action"),
        (lambda: fk.solve(problem(running=lambda t, x, a: a[0])), "cost is unbounded.*linear"),
        (lambda: fk.certify(problem(), lambda t, x: jnp.ones(3)), "policy.* must return shape"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(fk.ProblemError, match=message):
        call()


@pytest.mark.parametrize(
    "actions", [fk.Simplex(4), fk.Box([0, -np.inf, -1, 2], [0.1, 1, np.inf, 2])]
)
def test_projections_are_nearest_points_and_blocked_gradients_are_normals(actions):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((200, 4)) * 10 ** rng.uniform(-1, 1, (200, 1))
    with jax.enable_x64(True):
        nearest = np.asarray(jax.jit(jax.vmap(actions.project))(points))
        blocked = jax.jit(jax.vmap(actions.blocked))
        any_part, whole = (
            np.asarray(blocked(nearest, g)) for g in (points[::-1], nearest - points)
        )
    total = 1 if isinstance(actions, fk.Simplex) else np.inf
    assert np.all((actions.low <= nearest) & (nearest <= actions.high))
    assert np.all(nearest.sum(axis=1) <= total)
    assert np.einsum("nm,knm->kn", any_part, nearest[:, None] - nearest).min() > -1e-12
    np.testing.assert_allclose(whole, nearest - points, atol=1e-12)
    for point, found in zip(points[:5], nearest, strict=False):
        best = minimize(
            lambda a, point=point: np.sum((a - point) ** 2),
            actions.middle(1.0),
            bounds=list(zip(actions.low, actions.high, strict=True)),
            constraints={"type": "ineq", "fun": lambda a: min(total, 1e6) - a.sum()},
            tol=1e-12,
        )
        np.testing.assert_allclose(found, best.x, atol=1e-5)


def test_the_template_states_its_problem(tmp_path):
    path = tmp_path / "control.toml"
    path.write_text(template("control").replace("low = -1.0", "low = [-inf]"))
    read = fk.read_problem(path).with_parameters(effort_cost=2)
    x, action = np.array([3.0, 1.0]), np.array([[0.5]])
    assert repr(read.actions) == "Box(low=[-inf], high=[1])"
    assert read.cost(0.0, x, action)[0] == pytest.approx(9.5)
    np.testing.assert_allclose(read.trend(0.0, x, action), [1.0, 0.3], rtol=1e-6)
    for old, new, message in [
        ('sense = "min"', "", "sense: this key is required"),
        ("low = -1.0", "low = 2.0", "actions: the action set is empty"),
        ("effort_cost = 0.5", "effort_cost = 0.5\na = 1", "'a' is an argument"),
        ('"sum(x**2)"', '"sum(a**2)"', r"terminal is a function of \(x\)"),
    ]:
        path.write_text(template("control").replace(old, new))
        with pytest.raises(fk.ProblemError, match=message):
            fk.read_problem(path)
