"""Bounds must hold what a sample, or an even grid, would miss."""

import math
from statistics import NormalDist

import jax.numpy as jnp
import pytest

import feynkac as fk
from feynkac.core.options import Options
from feynkac.pde.certification import certify_pde

NOISE, NORMAL = fk.BrownianMotion([0.0]), NormalDist()


def certified(problem, candidate=lambda t, x: 0 * x[0], steps=None):
    return certify_pde(problem, candidate, Options(rtol=0.02, effort=0.01, steps=steps))


QUADRATIC = fk.SemilinearPDE(
    NOISE,
    1.0,
    lambda x, *, slope, bonus, branch: (
        jnp.maximum(slope * x[0], -10 * x[0] + branch) + bonus * (x[0] > 4.5)
    ),
    lambda t, x, y, z: z @ z / 2,
    structure=fk.Structure(driver="quadratic"),
    parameters={"slope": 0.0, "bonus": 0.0, "branch": -1e9, "hedge": 0.0},
)


def compute_linear_candidate(t, x, *, hedge):
    return hedge * x[0]


def test_a_branch_that_the_candidate_steers_away_from():
    problem = QUADRATIC.with_parameters(slope=6.0, branch=-28.0, hedge=6.0)
    certificate = certified(problem, compute_linear_candidate)
    assert 17.9 < certificate.low <= 18 + math.log1p(math.exp(4)) <= certificate.high < 24


def test_a_call_whose_mean_lies_far_in_the_tail():
    def compute_call(x):
        return jnp.maximum(x[0] - 100, 0)

    # At the longest horizon, every sampled payoff is zero and the mean lies beyond float32.
    process = fk.GeometricBrownianMotion([100.0], 0.0, 4.0)
    for horizon in (1.0, 9.0, 14.0):
        certificate = certified(fk.SemilinearPDE(process, horizon, compute_call))
        assert certificate.low <= 100 * (2 * NORMAL.cdf(2 * horizon**0.5) - 1) <= certificate.high
    with pytest.raises(fk.ProblemError, match=r"write 0\.3"):
        certified(fk.SemilinearPDE(fk.GeometricBrownianMotion([100.0], 0, 30), 1.0, compute_call))


def test_a_rare_payoff_weighs_exponentially_under_a_quadratic_driver():
    for slope, bonus in ((0.0, 20.0), (1.0, 18.0), (0.0, -20.0)):
        value = slope**2 / 2 + math.log1p(NORMAL.cdf(slope - 4.5) * math.expm1(bonus))
        certificate = certified(
            QUADRATIC.with_parameters(slope=slope, bonus=bonus), compute_linear_candidate
        )
        assert certificate.low <= value <= certificate.high
    assert certificate.width < 0.1, "a rare loss has no such weight"


def test_a_slope_in_z_that_makes_a_rare_payoff_common():
    problem = fk.SemilinearPDE(
        NOISE,
        1.0,
        lambda x: 1.0 * (x[0] > 4.3),
        lambda t, x, y, z, *, slope: slope * z[0],
        parameters={"slope": 0.0},
    )
    for slope, scheme in ((1.7, "backward Euler"), (6.0, "continuous time")):
        certificate = certified(problem.with_parameters(slope=slope), steps=64)
        assert scheme in certificate.scheme
        assert certificate.low <= NORMAL.cdf(slope - 4.3) <= certificate.high
        assert certificate.width < 0.25


def compute_huge_candidate(t, x):
    return 1e8


def test_a_pulse_in_the_driver():
    problem = fk.SemilinearPDE(
        NOISE, 1.0, lambda x: x[0] / 50, lambda t, x, y, z: 100.0 * (abs(t - 0.51) < 0.004) - y
    )
    # In float32, a tangent at this candidate would lose the driver to cancellation.
    certificate = certified(problem, compute_huge_candidate)
    assert certificate.low <= 100 * (math.exp(-0.506) - math.exp(-0.514)) <= certificate.high
    assert certificate.width < 0.01
    assert certified(problem, compute_huge_candidate, 16).step_bias is None
