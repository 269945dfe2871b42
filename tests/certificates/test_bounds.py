"""Certificates from deliberately bad candidates must widen, and still hold the exact value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from lattice import Lattice

import feynkac as fk
from feynkac.core.options import Options
from feynkac.pde.certification import certify_pde

NOISE = fk.BrownianMotion([0.0], drift=0.1, volatility=0.8)
COEFFICIENTS = ("level", "gain", "kink", "wave")
# The candidate is level + gain * payoff: plausible, of the wrong sign, and wild.
CANDIDATES = [(0.0, 0.8), (1.0, -1.0), (-30.0, 8.0)]
# (level, gain, kink, wave): flat, on the kinks of drivers, huge, and random.
ARBITRARY_CANDIDATES = [
    (0.0, 0.0, 0.0, 0.0),
    (0.0, 0.0, 1.0, 0.0),
    (1e8, 0.0, 0.0, 0.0),
    (-1e30, 0.0, 0.0, 0.0),
    (0.0, 1e8, 0.0, 0.0),
    *np.random.default_rng(0).normal(0, [[0.3], [1], [10]], (3, 4)),
]


def payoff(xp, x):
    return 0.5 + 0.4 * xp.tanh(2 * x)


def terminal(x):
    return payoff(jnp, x[0])


def candidate(t, x, *, level, gain, kink, wave):
    return level + gain * terminal(x) + kink * jnp.maximum(x[0], 0) + wave * jnp.sin(5 * x[0] + t)


def stated(driver, /, horizon=1.0, **declared):
    structure, parameters = fk.Structure(**declared), dict.fromkeys(COEFFICIENTS, 0.0)
    return fk.SemilinearPDE(
        NOISE, horizon, terminal, driver, structure=structure, parameters=parameters
    )


def truth(driver, horizon=1.0):
    return Lattice(0.1, 0.8, horizon, lambda u: payoff(np, u), driver)


def certified(problem, *coefficients, steps=None, effort=0.02):
    problem = problem.with_parameters(**dict(zip(COEFFICIENTS, coefficients, strict=False)))
    return certify_pde(problem, candidate, Options(rtol=0.02, effort=effort, steps=steps))


def assert_any_candidate_is_bounded(problem, expected, steps):
    for coefficients in ARBITRARY_CANDIDATES:
        certificate = certified(problem, *coefficients, steps=steps, effort=0.002)
        assert certificate.low <= expected <= certificate.high, (coefficients, certificate)


def cubic(t, x, y, z):
    return y - y**3


def sine(t, x, y, z):
    return jnp.sin(6 * y) / 3


def test_the_manual_s_example(run_example):
    forward = Lattice(
        -0.045, 0.3, 2.0, lambda u: 100 * np.expm1(u), lambda t, u, y, z: -0.3 * np.maximum(y, 0)
    )
    certificate, value = run_example("certificates")["certificate"], forward.value(8)
    assert certificate.low <= value <= certificate.high < certificate.low + 0.25 * abs(value)
    assert certificate.step_bias == pytest.approx(
        value - forward.value(), abs=certificate.width / 2
    )


@pytest.mark.parametrize(
    ("driver", "exact", "declared"),
    [
        (cubic, cubic, {"driver": "concave", "values": (0, 1)}),
        (sine, lambda t, u, y, z: np.sin(6 * y) / 3, {"slope": (-2, 2)}),
    ],
)
@pytest.mark.slow
def test_a_driver_free_of_z(driver, exact, declared):
    problem, value = stated(driver, **declared), truth(exact).value(4)
    certificates = [certified(problem, *bad, steps=4) for bad in CANDIDATES]
    assert all(c.low <= value <= c.high for c in certificates), (certificates, value)
    assert certificates[0].width < min(0.3, certificates[1].width, certificates[2].width)
    assert certificates[0].scheme == "the explicit backward Euler scheme with 4 steps"
    assert_any_candidate_is_bounded(problem, value, 4)


@pytest.mark.parametrize("horizon", [1.0, 1.5, 2.0])
def test_default_bounds_hold_continuous_time(horizon):
    problem = stated(cubic, horizon, driver="concave", values=(0, 1))
    certificate = certified(problem, 0.6, 0.4)
    assert certificate.low <= truth(cubic, horizon).value() <= certificate.high
    assert abs(certificate.step_bias) < certificate.width / 10 < 0.015


def test_a_false_range_of_values_is_refused_with_its_point():
    # The payoff stays below 0.9, but the solution grows past it.
    with pytest.raises(fk.ProblemError, match=r"leaves values=.* At t = .*, it is at least 0\.9"):
        certified(stated(cubic, driver="concave", values=(0, 0.91)), 0.0, 1.0, steps=4)
    with pytest.raises(fk.ProblemError, match=r"At t = 1, x = \[.*\], it is 0\.[5-9]"):
        certified(stated(cubic, driver="concave", values=(0, 0.5)), 0.0, 1.0, steps=4)


def test_a_convex_driver_of_z_gives_a_lower_bound():
    def funding(xp, y, z):
        return -0.1 * y + 0.2 * xp.maximum(z - 0.2 * y, 0)

    problem = stated(lambda t, x, y, z: funding(jnp, y, z[0]), driver="convex")
    lattice = truth(lambda t, u, y, z: funding(np, y, z))
    for steps, scheme in ((4, "backward Euler"), (None, "continuous time")):
        value = lattice.value(steps)
        good, *bad = (certified(problem, *x, steps=steps) for x in CANDIDATES[: 2 if steps else 1])
        assert scheme in good.scheme and good.high == np.inf
        assert 0.97 * value < good.low <= value
        assert all(certificate.low < good.low for certificate in bad)
    assert_any_candidate_is_bounded(problem, value, None)


def test_a_quadratic_driver_gives_both_bounds():
    def effort(t, x, y, z):
        return -2 * jnp.linalg.norm(z) ** 2 + 0.3 * z[0]  # Its computed slope at z = 0 is NaN.

    problem = stated(effort, driver="quadratic")
    normal, weights = np.polynomial.hermite_e.hermegauss(80)
    value = (
        -np.log(weights @ np.exp(-4 * payoff(np, 0.1 + 0.8 * (normal + 0.3))) / weights.sum()) / 4
    )
    good, *bad = (certified(problem, *x) for x in (CANDIDATES[0], (0.0, -0.5), CANDIDATES[2]))
    assert all(c.low <= value <= c.high for c in (good, *bad)), (good, bad, value)
    assert good.width < 0.05 * value and good.scheme == "continuous time"
    assert bad[-1].low == -np.inf, "a few paths carry the mean"
    vague = certified(stated(effort, z_curvature=(-5, 0)), *CANDIDATES[0])
    assert vague.low < good.low and good.high < vague.high < np.inf
    assert_any_candidate_is_bounded(problem, value, None)
    assert certified(problem).width < 0.15 * value


def test_a_tangent_is_not_taken_at_a_kink():
    def funding(t, x, y, z):
        return -0.1 * jax.nn.relu(y) + 0.3 * jax.nn.relu(-y) - 0.2 * y

    # The solution is positive, so the driver is -0.3 y. Autodiff's slope at 0 is -0.2.
    problem = stated(funding, driver="convex")
    expected = truth(lambda t, u, y, z: -0.3 * y).value(4)
    assert_any_candidate_is_bounded(problem, expected, 4)
    assert certified(problem, steps=4).width < 0.1 * expected


def test_crossed_or_undefined_bounds_prove_nothing():
    for ends in ((1.0, 0.0), (np.nan, np.nan), (np.inf, np.inf)):
        certificate = fk.Certificate(*ends, "continuous time", 1, 0.0, ())
        assert (certificate.low, certificate.high) == (-np.inf, np.inf)
