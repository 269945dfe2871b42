"""Bands cover, are infinite, or are refused, when the data are not as the model says."""

import learning_logs as logs
import numpy as np
import polars as pl
import pytest

import feynkac as fk
from feynkac.learning.inflation import compute_inflation_factor
from feynkac.report.fits import fit_report, panels

ROW_INDEX, STATE, CONTROL = pl.int_range(pl.len()), pl.col("x1"), pl.col("u1")


def fit_constants(log, model=logs.LINEAR_MODEL):
    return fk.learn(model, log, mode="likelihood", basis=fk.Constant())


@pytest.fixture(scope="module")
def clean_log():
    return logs.simulate_linear_log(logs.create_times(50, 200), 0)


@pytest.mark.parametrize("seed", range(3))
def test_the_mean_of_a_weak_reversion_is_refused(seed):
    log = logs.simulate_linear_log(logs.create_times(10, 400), seed, reversion=0.1)
    with pytest.raises(fk.ProblemError, match=r"mean cannot be identified"):
        fit_constants(log, logs.RATIO_MODEL)
    low, high = fit_constants(log).band(0.0, level=0.999)
    assert low[0] < 0.1 < high[0] < 3


@pytest.mark.parametrize("draw_noise", [logs.draw_student_noise, logs.draw_garch_noise])
def test_inflated_intervals_for_a_variance_cover(draw_noise):
    squares = draw_noise(np.random.default_rng(0), (100, 4000)) ** 2
    z_scores = np.abs(squares.mean(axis=1) - 1) / squares.std(axis=1) * np.sqrt(4000)
    factors = [compute_inflation_factor(terms, 1, is_heavy_tailed=True) for terms in squares]
    bound = 0.95 - 3 * np.sqrt(0.95 * 0.05 / 100)
    assert np.mean(z_scores < 1.96) < bound < np.mean(z_scores / factors < 1.96)


@pytest.mark.filterwarnings("ignore:.*The bands allow for heavy tails")
@pytest.mark.parametrize(
    ("draw_noise", "min_ratio", "max_ratio"),
    [
        (logs.draw_normal_noise, 0.99, 1.01),
        (logs.draw_student_noise, 1.3, 5),
        (logs.draw_garch_noise, 1.8, 5),
    ],
)
def test_only_the_volatilitys_band_widens(draw_noise, min_ratio, max_ratio):
    times = logs.create_times(10, 400)
    fit = fit_constants(logs.simulate_linear_log(times, 0, draw_noise=draw_noise))
    rng = np.random.default_rng(0)
    rng.standard_normal(times.shape)
    squares = draw_noise(rng, (10, 400)) ** 2
    independent_error = 0.3 * squares.std() / np.sqrt(squares.mean() * 4000) / 2
    errors = np.sqrt(fit.covariance.diagonal())
    assert fit.converged and min_ratio < errors[2] / independent_error < max_ratio
    assert errors[1] == pytest.approx(0.3 / np.sqrt(10), rel=0.2)


@pytest.mark.parametrize("heading", ["run", "episode_id"])
def test_an_unrecognised_episode_column_is_named(heading):
    times = np.sort(np.random.default_rng(1).random((20, 100)), axis=1)
    log = logs.simulate_linear_log(times, 0).rename({"episode": heading})
    with pytest.raises(fk.ProblemError, match=f"20 groups.*episode='{heading}'"):
        fit_constants(log)


def test_steps_between_near_duplicate_times_are_left_out(clean_log):
    copies = clean_log.filter(pl.col("t") < 1).with_columns(pl.col("t") + 1e-9)
    with pytest.warns(UserWarning, match=r"position 10050: .*position 0.* 10,000 such step"):
        fit = fit_constants(pl.concat([clean_log, copies]))
    np.testing.assert_allclose(fit.band(0.0), fit_constants(clean_log).band(0.0), rtol=1e-4)


@pytest.mark.parametrize("mode", ["parameter", "decision", "likelihood"])
def test_a_missing_value_code_is_refused_with_its_row(clean_log, mode):
    log = clean_log.with_columns(x1=pl.when(ROW_INDEX == 5000).then(-999.0).otherwise(STATE))
    with pytest.raises(fk.ProblemError, match=r"largest end at the row at position 500[01]"):
        fk.learn(logs.GAIN_MODEL, log, mode=mode, basis=fk.Constant())


CORRUPTIONS = {
    "logged one row late": CONTROL.shift(1, fill_value=0).over("episode"),
    "depend on the previous control": CONTROL.shift(-1, fill_value=0).over("episode"),
    "are autocorrelated": STATE + 0.01 * pl.Series(np.random.default_rng(1).normal(size=10_050)),
    "does not change in 2,5": pl.when(ROW_INDEX % 4 > 0).then(STATE).forward_fill().fill_null(1),
    "depend on the control": CONTROL**3,
}


@pytest.mark.parametrize(("message", "column"), CORRUPTIONS.items(), ids=CORRUPTIONS)
def test_a_contradicted_model_has_infinite_bands(clean_log, message, column):
    with pytest.warns(fk.ConvergenceWarning, match=message):
        fit = fit_constants(clean_log.with_columns(column))
    assert not fit.converged and message in repr(fit)
    assert np.isinf(fit.band(0.5)).all() and np.isinf(fit.likelihood.band(0.5)).all()


def test_a_basis_that_is_too_small_is_reported_and_saved(clean_log, tmp_path):
    log = clean_log.with_columns(u1=CONTROL * pl.when(pl.col("t") < 0.5).then(1).otherwise(-1))
    with pytest.warns(fk.ConvergenceWarning, match=r"b changes faster than a Constant\(\)"):
        fit = fk.learn(logs.GAIN_MODEL, log, basis=fk.Constant())
    fit.save(tmp_path / "fit.fk")
    loaded = fk.load(tmp_path / "fit.fk", logs.GAIN_MODEL)
    assert repr(loaded) == repr(fit) and np.isinf(loaded.band(0.5)).all()
    assert fit_report(fit, 3).fields["diagnostics"] == fit.diagnostics
    assert all(type(mark).__name__ == "Line" for mark in next(panels(fit)).marks)
