"""Values that rest on what plain paths rarely see: a tail, a distant branch or a short pulse."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_ndtr, ndtr

import feynkac as fk
from feynkac.core.options import Options
from feynkac.core.tolerance import Tolerance
from feynkac.pde.time_nodes import find_time_nodes

MINUTE = 1 / 525_600


def price_call(forward, strike, variance):
    upper = (np.log(forward / strike) + variance / 2) / np.sqrt(variance)
    return forward * ndtr(upper) - strike * ndtr(upper - np.sqrt(variance))


def compute_payoff(x, *, strike, notional, bonus, band):
    return notional * jnp.maximum(x - strike, 0) + bonus * ((band[0] < x) & (x < band[1]))


def build_option(volatility=0.2, strike=100.0, notional=1.0, bonus=0.0, band=(0, 0)):
    parameters = {"strike": strike, "notional": notional, "bonus": bonus, "band": band}
    asset = fk.GeometricBrownianMotion([100.0], 0.0, volatility)
    return fk.SemilinearPDE(asset, 1.0, compute_payoff, parameters=parameters)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"strike": 250.0}, price_call(100, 250, 0.04)),
        ({"volatility": 5.0}, price_call(100, 100, 25)),
        (
            {"bonus": 1e6, "band": (0, 100 * np.exp(-0.92))},
            price_call(100, 100, 0.04) + 1e6 * ndtr(-4.5),
        ),
    ],
    ids=["one path in a million", "total volatility 5", "a rare bonus beside a call"],
)
@pytest.mark.slow
def test_heavy_tails_are_importance_sampled(changes, expected, assert_covers):
    solution = fk.solve(build_option(**changes), fk.Regression(training_steps=20), rtol=0.02)
    assert solution.converged
    assert_covers(solution.estimate, expected, 0.025)


def test_a_sample_of_zeros_has_an_infinite_error():
    problem = build_option(notional=0.0, bonus=1e9, band=(110, 110 + 1e-7))
    with pytest.warns(fk.ConvergenceWarning, match="one value on every path"):
        solution = fk.solve(problem, fk.Regression(training_steps=0))
    assert not solution.converged
    assert solution.estimate.error == np.inf


def test_a_notional_of_zero_has_a_value_of_zero():
    solution = fk.solve(build_option(notional=0.0), fk.Regression(training_steps=0))
    assert solution.converged
    assert abs(solution.estimate.value) <= solution.estimate.error < 1e-5


@pytest.mark.parametrize(
    "asset",
    [
        fk.GeometricBrownianMotion([100.0], 0.05, 30.0),
        fk.Diffusion([100.0], lambda t, x: 0.05 * x, lambda t, x: 30 * x),
    ],
)
def test_a_volatility_in_percent_is_refused(asset):
    with pytest.raises(fk.ProblemError, match=r"if 30 means 30%, write 0\.3"):
        fk.solve(fk.SemilinearPDE(asset, 1.0, lambda x: jnp.maximum(x - 100, 0)))


def test_the_default_atol_never_admits_an_error_above_a_one_signed_value():
    assert not Tolerance.of(Options(), size=1.0, may_cancel=False).allows(2e-6, 1e-6)
    assert Tolerance.of(Options(atol=1e-5), size=1.0, may_cancel=False).allows(2e-6, 1e-6)


def test_a_distant_branch_is_found_and_mixed_with_the_near_one(assert_covers, tmp_path):
    problem = fk.SemilinearPDE(
        fk.BrownianMotion([0.0]),
        1.0,
        lambda x: jnp.maximum(6 * x, -10 * x - 32.5),
        lambda t, x, y, z: z @ z / 2,
    )
    # The branches are worth 18 and 17.5 alone, and 18.474 together.
    kink = -32.5 / 16
    expected = np.logaddexp(18 + log_ndtr(6 - kink), 17.5 + log_ndtr(kink + 10))
    solution = fk.solve(problem, rtol=5e-3)
    assert solution.converged
    assert_covers(solution.estimate, expected, 6e-3)
    solution.save(tmp_path / "branches.fk")
    loaded = fk.load(tmp_path / "branches.fk", problem)
    assert loaded.estimate == solution.estimate
    assert loaded.network_value == pytest.approx(expected, rel=0.01)


def compute_pulse(t, is_smooth):
    gaussian = jnp.exp(-np.pi * ((t - 0.37) / MINUTE) ** 2)
    return jnp.where(is_smooth > 0, gaussian, (t >= 0.37) & (t < 0.37 + MINUTE)) / MINUTE


PULSED_ASSET = fk.Diffusion(
    [100.0],
    lambda t, x, *, areas, is_smooth: areas[0] * compute_pulse(t, is_smooth) * x,
    lambda t, x, *, areas, is_smooth: jnp.sqrt(0.04 + areas[1] * compute_pulse(t, is_smooth)) * x,
)


def test_pulses_of_one_minute_in_drift_variance_coupon_and_discount(assert_covers):
    def compute_driver(t, x, y, z, *, areas, is_smooth):
        coupon, rate = (compute_pulse(t - delay, is_smooth) for delay in (-0.1, 0.2))
        return areas[2] * coupon - areas[3] * rate * y

    parameters = {"areas": [0.05, 0.01, 1.0, 0.1], "is_smooth": 0}
    problem = fk.SemilinearPDE(
        PULSED_ASSET, 1.0, lambda x: jnp.maximum(x - 100, 0), compute_driver, parameters=parameters
    )
    expected = 1 + np.exp(-0.1) * price_call(100 * np.exp(0.05), 100, 0.05)
    assert_covers(fk.solve(problem, rtol=0.01).estimate, expected, 0.012)


@pytest.mark.parametrize(
    ("is_smooth", "areas", "expected"), [(1, [0, 0.01], True), (0, [0, 0], False)]
)
def test_only_a_pulse_that_changes_a_coefficient_gets_nodes(is_smooth, areas, expected):
    parameters = {"areas": areas, "is_smooth": is_smooth}
    problem = fk.SemilinearPDE(PULSED_ASSET, 1.0, jnp.sum, parameters=parameters)
    nodes = find_time_nodes(problem, 0.0, problem.process.x0)
    assert (nodes is not None) == expected
    if expected:
        assert np.sum(np.abs(nodes.times - 0.37) < 2 * MINUTE) >= 5


def test_a_daily_curve_gets_no_nodes():
    days = np.linspace(0, 1, 251)
    asset = fk.Diffusion([1.0], lambda t, x: 0.0, lambda t, x: jnp.interp(t, days, 0.2 + days**2))
    assert find_time_nodes(fk.SemilinearPDE(asset, 1.0, jnp.sum), 0.0, asset.x0) is None
