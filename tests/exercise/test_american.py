"""American exercise: under a nonlinear driver in units of a millionth, and with little noise."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from families.exercise import compute_perpetual_value, create_vanilla
from lattice import Lattice

import feynkac as fk
from feynkac.pde.exercise.hindsight import Hindsight

UNIT = 1e-6


def driver(xp, y):
    return -0.1 * y - 0.8 * xp.maximum(y - 0.1 * UNIT, 0)


def put(xp, ratio):
    return UNIT * xp.maximum(1 - ratio, 0)


@pytest.mark.slow
def test_the_estimate_and_the_bounds_cover_continuous_time(assert_covers, monkeypatch):
    """The option to exchange one asset for another depends on their ratio alone."""
    problem = fk.SemilinearPDE(
        fk.GeometricBrownianMotion([3.0, 3.0], [0.3, 0.0], [0.4, 0.3], correlation=-0.5),
        1.0,
        lambda x: put(jnp, x[0] / x[1]),
        lambda t, x, y, z: driver(jnp, y),
        obstacle=lambda t, x: put(jnp, x[0] / x[1]),
        structure=fk.Structure(driver="concave"),
    )
    truth = Lattice(
        drift=0.3 - (0.4**2 - 0.3**2) / 2,
        volatility=np.sqrt(0.4**2 + 0.3**2 + 0.4 * 0.3),
        horizon=1.0,
        terminal=lambda u: put(np, np.exp(u)),
        driver=lambda t, u, y, z: driver(np, y),
        obstacle=lambda t, u: put(np, np.exp(u)),
    )
    value = truth.value()
    assert replace(truth, driver=None).value(100) > 1.07 * value
    assert replace(truth, obstacle=None).value(100) < 0.8 * value

    solution = fk.solve(problem, fk.Regression(training_steps=80), rtol=0.02, effort=0.02)
    assert_covers(solution.estimate, value, 0.03)
    certificate = solution.certificate
    assert certificate.low <= value <= certificate.high < 1.2 * certificate.low

    # The same certificate refutes a wrong estimate, whose bar then contains it.
    monkeypatch.setattr("feynkac.pde.certification._certified", lambda *_: certificate)
    wrong = replace(solution, estimate=fk.Estimate(2 * value, 0.01 * value), converged=True)
    with pytest.warns(fk.ConvergenceWarning, match="excludes the estimate"):
        assert wrong.certificate == certificate
    assert not wrong.converged and wrong.estimate.error >= 2 * value - certificate.low


PEGGED_CALL = (7.8, 7.8, 1.0, -0.04, 0.002, 0.01)


@pytest.mark.filterwarnings("ignore::feynkac.ConvergenceWarning")
@pytest.mark.parametrize(
    ("arguments", "expected", "rtol"),
    [
        ((*PEGGED_CALL, 3.0), compute_perpetual_value(*PEGGED_CALL), 0.3),
        ((50.0, 50.0, -1.0, -0.08, 0.0, 0.04, 20.0), 50 * (3**-0.5 - 3**-1.5), 0.01),
    ],
    ids=["low volatility", "zero volatility"],
)
def test_drift_that_outruns_the_noise(arguments, expected, rtol, assert_covers):
    method = fk.Regression(training_steps=100)
    solution = fk.solve(create_vanilla(*arguments), method, rtol=rtol, effort=0.002)
    assert_covers(solution.estimate, expected, rtol)
    certificate = solution.certificate
    assert certificate.low <= expected <= certificate.high
    assert certificate.low <= solution.estimate.value <= certificate.high


def test_nodes_are_added_only_where_stopping_is_concentrated():
    ordinary, pegged = (
        Hindsight.from_origin(create_vanilla(*arguments, 3.0), 0.0, np.log([7.8]), 0)
        for arguments in ((7.8, 7.8, -1.0, 0.05, 0.2, 0.05), PEGGED_CALL)
    )
    even = np.linspace(0, 3, 33)
    assert not ordinary.nodes.size and not ordinary.estimate_unresolved_bias(even)
    assert pegged.estimate_unresolved_bias(even) > compute_perpetual_value(*PEGGED_CALL)
    assert pegged.nodes[0] < (0.002 / 0.04) ** 2
