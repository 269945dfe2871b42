import jax
import numpy as np
import pytest

import feynkac as fk
from feynkac.core.precision import precision

CORRELATION = np.array([[1.0, 0.5, -0.2], [0.5, 1.0, 0.3], [-0.2, 0.3, 1.0]])
VOLATILITY = np.array([0.1, 0.4, 2.0])


def step_moments(process, h, push=0.0):
    """A step is affine in its normals, so its mean and covariance follow exactly."""
    with precision("float64"):
        u = process.coordinates(process.x0)
        trend, loading = process.trend({}, 0.0, u), process.loading({}, 0.0, u)
        normals = np.zeros((process.normals_per_noise, process.dimension))

        def step(normals):
            return process.step(u, trend, push, loading, h, normals)

        response = np.asarray(jax.jacobian(step)(normals)).reshape(process.dimension, -1)
        return np.asarray(step(normals)), response @ response.T


def test_geometric_steps_are_lognormal():
    process = fk.GeometricBrownianMotion([1, 20, 300], [0.0, 0.1, -0.2], VOLATILITY, CORRELATION)
    mean, covariance = step_moments(process, 3.0)
    np.testing.assert_allclose(covariance, 3 * np.outer(VOLATILITY, VOLATILITY) * CORRELATION)
    expected = np.array([1, 20, 300]) * np.exp(3 * np.array([0.0, 0.1, -0.2]))
    np.testing.assert_allclose(np.exp(mean + np.diag(covariance) / 2), expected)


@pytest.mark.parametrize("h", [1e-3, 0.16, 0.17, 0.33])
def test_ornstein_uhlenbeck_steps_have_the_exact_law(h):
    speeds, x0 = np.array([1e-9, -1.0, 3.0]), np.array([1.0, 2.0, 3.0])
    process = fk.OrnsteinUhlenbeck(x0, speeds, 0.5, VOLATILITY, CORRELATION)
    mean, covariance = step_moments(process, h, push=0.7)
    sums = np.add.outer(speeds, speeds)
    expected = np.outer(VOLATILITY, VOLATILITY) * CORRELATION * -np.expm1(-sums * h) / sums
    np.testing.assert_allclose(covariance, expected, rtol=1e-5)
    decayed = 0.5 + (x0 - 0.5) * np.exp(-speeds * h) - 0.7 * np.expm1(-speeds * h) / speeds
    np.testing.assert_allclose(mean, decayed, rtol=1e-7)


def test_a_stiff_step_with_equal_speeds_is_exact():
    process = fk.OrnsteinUhlenbeck([0, 0, 0], 50.0, 0, VOLATILITY, CORRELATION)
    expected = np.outer(VOLATILITY, VOLATILITY) * CORRELATION / 100
    np.testing.assert_allclose(step_moments(process, 1.0)[1], expected)


def test_the_factor_is_lower_triangular_or_symmetric_if_singular():
    regular = fk.BrownianMotion([0, 0, 0], correlation=CORRELATION).sigma
    np.testing.assert_allclose(regular, np.linalg.cholesky(CORRELATION))
    singular = fk.BrownianMotion([0, 0, 0], correlation=1.0).sigma
    np.testing.assert_allclose(singular, np.full((3, 3), 3**-0.5))


@pytest.mark.parametrize("correlation", [None, 0.0, np.eye(4)])
def test_independent_coordinates_form_no_matrix(correlation):
    assert fk.BrownianMotion([0] * 4, correlation=correlation).sigma.shape == (4,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"correlation": -0.9}, "positive semidefinite"),
        ({"correlation": 1.2}, "between -1 and 1"),
        ({"correlation": np.triu(CORRELATION)}, "row 1, column 2"),
        ({"correlation": 0.5 * CORRELATION}, "ones on its diagonal"),
        ({"correlation": np.eye(2)}, r"shape \(3, 3\)"),
        ({"volatility": [0.1, 0.2]}, r"volatility .* got shape \(2,\)"),
        ({"volatility": -0.2}, "must not be negative"),
        ({"drift": float("nan")}, "drift must be finite"),
        ({"drift": "high"}, "drift must be a number"),
        ({"x0": [1, 0, 1]}, "x0 must be positive"),
        ({"x0": []}, r"x0 must have shape \(d,\)"),
        ({"x0": [[1, 2], [3]]}, "rectangular"),
        ({"x0": np.ones(20_001)}, "limit is 20,000"),
        ({"x0": np.ones(6_000), "correlation": 0.3}, "limit is 25,000,000"),
    ],
)
def test_bad_processes_are_refused(arguments, message):
    with pytest.raises(fk.ProblemError, match=message):
        fk.GeometricBrownianMotion(**{"x0": [1, 1, 1], **arguments})
