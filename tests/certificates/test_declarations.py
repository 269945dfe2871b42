"""What is read off a driver, what must be declared, and what is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import feynkac as fk
from feynkac.pde.bounds.claims import Claim, obstruction
from feynkac.pde.bounds.declarations import Points, check_driver
from feynkac.pde.bounds.envelopes import envelopes

NOISE = fk.BrownianMotion(np.zeros(3))


def stated(driver, /, **declared):
    return fk.SemilinearPDE(NOISE, 1.0, jnp.sum, driver, structure=fk.Structure(**declared))


def check(problem):
    rng, d = np.random.default_rng(0), problem.dimension
    u = problem.process.coordinates(problem.process.x0) + 0.1 * rng.standard_normal((50, d))
    size = max(1.0, np.abs(problem.process.x0).max())
    check_driver(problem, Points(rng.random(50), u, np.zeros(50), np.zeros((50, d))), size, rng)


@pytest.mark.parametrize(
    ("driver", "is_linear"),
    [
        (lambda t, x, y, z: jnp.sin(t) * y / 2 - z @ x + jnp.where(x[0] > 0, z[1], 1.0), True),
        (lambda t, x, y, z: jnp.where(y > 0, 1.0, 0.0), False),
        (lambda t, x, y, z: y * z[0], False),
        (lambda t, x, y, z: 1 / y, False),
        (lambda t, x, y, z: y.astype(int) * 1.0, False),
    ],
)
def test_only_linear_drivers_need_nothing_declared(driver, is_linear):
    problem = stated(driver)
    assert (obstruction(problem) is None) == is_linear
    if not is_linear:
        with pytest.raises(fk.ProblemError, match="needs a declared structure"):
            fk.certify(problem, lambda t, x: 0.0)


def cubic(t, x, y, z):
    return y - y**3


def uneven(t, x, y, z):
    return -(z @ z + z[2] ** 2) / 2


@pytest.mark.parametrize(
    ("driver", "declared", "complaint"),
    [
        (cubic, {"driver": "concave"}, r"not concave\. At t = .*, x = \[.*\], from y = .* above"),
        (cubic, {"driver": "convex", "values": (0, 1)}, "not convex.*below its tangent"),
        (cubic, {"slope": (-1, 1), "values": (0, 1)}, r"its slope is -1\."),
        (cubic, {"driver": "quadratic"}, "do not read y"),
        (uneven, {"driver": "quadratic"}, r"leaves \[-1, -1\].*z = \[.*its curvature is -[12]"),
        (uneven, {"z_curvature": (-1.9, 0)}, r"its curvature is -(1\.9|2)"),
    ],
)
def test_false_declarations_are_refused_with_the_point(driver, declared, complaint):
    with pytest.raises(fk.ProblemError, match=complaint):
        check(stated(driver, **declared))


def test_true_declarations_pass():
    check(stated(cubic, driver="concave", slope=(-2, 1), values=(0, 1)))
    check(stated(uneven, driver="concave", z_curvature=(-2, -1)))
    for name in ("default-risk", "rational-reaction", "two-rates-max"):
        check(fk.catalogue.get(name, dimension=2).problem)


def test_envelopes_lie_on_either_side_and_bend_the_right_way():
    claim, y = Claim.of(stated(cubic, slope=(-3, 3))), np.linspace(-6, 6, 601)

    @jax.jit
    def heights(near, reach, frequency):
        def driver(y):
            return 3 * jnp.abs(jnp.sin(frequency * y)) / frequency

        sides = envelopes(driver, near, Claim(**vars(claim) | {"reach": reach}))
        return *(jax.vmap(side)(y)[0] for side in sides), driver(y)

    for near, reach, frequency in np.random.default_rng(0).uniform(
        [-2, 0, 0.2], [2, 3, 9], (40, 3)
    ):
        below, above, driver = map(np.asarray, heights(near, reach, frequency))
        assert np.all((below <= driver + 1e-5) & (driver <= above + 1e-5))
        assert np.diff(above, 2).min() > -2e-5 and np.diff(below, 2).max() < 2e-5
