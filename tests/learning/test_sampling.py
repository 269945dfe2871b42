"""Estimates do not depend on how coarsely the SDE is sampled."""

import learning_logs as logs
import numpy as np
import pytest
from scipy.linalg import expm

import feynkac as fk
from feynkac.learning.moments import compute_moments
from feynkac.learning.transitions import Transitions


def assert_constants_covered(fit, expected, max_widths):
    """Within 3.3 standard errors, and with 95% bands no wider than `max_widths`."""
    low, high = fit.band(0.0, level=0.999)
    assert fit.converged and ((low <= expected) & (expected <= high)).all(), fit
    assert (fit.band(0.0)[1] - fit.parameter(0.0) <= max_widths).all(), fit


@pytest.mark.parametrize("mode", ["parameter", "decision", "likelihood"])
def test_ten_steps_give_the_gain_in_every_mode(mode):
    log = logs.simulate_linear_log(logs.create_times(1000, 10), 0)
    fit = fk.learn(logs.GAIN_MODEL, log, mode=mode, basis=fk.Constant())
    assert_constants_covered(fit, 1.0, 0.03)  # One Euler step gives 0.906.
    assert fit.scheme == "continuous" and not fit.diagnostics


@pytest.mark.parametrize("reversion", [2.0, 12.0])
def test_coarse_steps_give_the_reversion_and_the_volatility(reversion):
    log = logs.simulate_linear_log(logs.create_times(250, 10), 0, reversion)
    fit = fk.learn(logs.LINEAR_MODEL, log, mode="likelihood", basis=fk.Constant())
    assert_constants_covered(fit, [reversion, 1, 0.3], [0.04 * reversion, 0.08, 0.012])


def test_a_change_of_step_is_no_change_of_the_parameter(assert_band_covers):
    fit = fk.learn(logs.GAIN_MODEL, logs.simulate_linear_log(logs.create_mixed_times(1000), 0))
    assert_band_covers(fit, lambda t: 1.0, 0.06)
    assert fit.change_test().p_value[0] > 0.01


def test_a_wrong_known_volatility_does_not_bias_the_drift():
    log = logs.simulate_linear_log(logs.create_times(50, 100), 0, 8.0, 0.0, volatility=0.9)
    with pytest.warns(UserWarning, match=r"noise of x1 has (2\.9\d|3(\.0\d)?) times"):
        fit = fk.learn(
            logs.RATIO_MODEL, log.with_columns(u1=0.0), mode="likelihood", basis=fk.Constant()
        )
    assert_constants_covered(fit, [8, 0], [1, 0.04])


def test_the_moments_of_coupled_states_match_the_matrix_exponential():
    def create_matrix(beta):
        return np.array([[0, 1], [-beta, -0.5]])

    def compute_expected(beta, dt):
        """Van Loan's block exponential."""
        matrix = create_matrix(beta)
        blocks = expm(dt * np.block([[-matrix, np.diag([0, 0.16])], [0 * matrix, matrix.T]]))
        return np.vstack([blocks[2:, 2:].T @ x - x, blocks[2:, 2:].T @ blocks[:2, 2:]])

    model = logs.create_model(
        lambda beta, t, x, u: create_matrix(0) @ x - beta * x[0] * np.array([0, 1]),
        lambda beta, t, x, u: np.array([0, 0.4]),
        ["stiffness"],
    ).with_states(2, "x")
    x, steps = np.array([1.0, -0.5]), [0.1, 1.0, 5.0]
    rows = np.array([[0, dt, *x, 0, 0, 0] for dt in steps])
    data = Transitions(rows, 2, 3, "continuous", np.arange(3))
    moments = compute_moments(model, np.full((3, 1), 9.0), data)
    for dt, values, derivatives in zip(steps, *moments, strict=True):
        expected = compute_expected(9.0, dt)
        deviations = np.sqrt(np.diag(expected[1:]))
        scales = np.vstack([deviations, np.outer(deviations, deviations)])
        np.testing.assert_allclose(values / scales, expected / scales, rtol=0, atol=3e-3)
        differences = (compute_expected(9 + 1e-6, dt) - expected) / 1e-6
        np.testing.assert_allclose(derivatives[..., 0] / scales, differences / scales, 0.02, 1e-3)


@pytest.mark.slow
def test_a_strongly_nonlinear_drift_is_simulated():
    log = logs.simulate_double_well_log(logs.create_times(300, 20, horizon=12.0), 0)
    fit = fk.learn(logs.DOUBLE_WELL_MODEL, log, mode="likelihood", basis=fk.Constant())
    assert_constants_covered(fit, [1, 1], [0.1, 0.03])


def test_the_default_simulator_samples_the_sde():
    environment = fk.Simulator(logs.GAIN_MODEL, 1.0, 1.0, steps=5).vector(4000)
    environment.reset(seed=0)
    x = environment.step(np.zeros((4000, 1)))[0][:, 1]
    assert x.mean() == pytest.approx(np.exp(-0.4), abs=3.5 * x.std() / np.sqrt(4000))
