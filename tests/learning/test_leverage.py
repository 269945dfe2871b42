"""Unknowns that act on few rows get an honest band or a refusal."""

import contextlib

import numpy as np
import polars as pl
import pytest

import feynkac as fk


@pytest.fixture(scope="module")
def threshold():
    return fk.ParametricModel(
        1.0,
        2,
        1,
        drift=lambda beta, t, x, u: (beta[0] + beta[1] * (x > 0.5)) * u,
        diffusion=lambda beta, t, x, u: 0.5,
        running=lambda t, x, u: u**2,
        terminal=lambda x: x**2,
        feedback=lambda rho, t, x: -(rho[0] + rho[1] * (x > 0.5)) * x,
    )


def single_steps(x, t, seed):
    """An episode of one step from each (t, x), with beta = (1, 0.5)."""
    u, noise = np.random.default_rng(seed).standard_normal((2, len(x)))
    later = x + (1 + 0.5 * (x > 0.5)) * u * 0.02 + 0.5 * 0.02**0.5 * noise
    columns = {"episode": [np.arange(len(x))] * 2, "t": [t, t + 0.02], "x": [x, later], "u": [u, u]}
    return pl.DataFrame({name: np.concatenate(parts) for name, parts in columns.items()})


@pytest.mark.parametrize("mode", ["parameter", "likelihood"])
def test_no_band_collapses_when_eight_rows_inform_an_unknown(threshold, mode):
    x, ratios = np.where(np.arange(100) < 8, 1.0, -1.0), []
    for seed in range(15):
        log = single_steps(x, 0 * x, seed)
        least_squares_error = 0.5 / np.sqrt(0.02 * np.sum(log["u"][:8].to_numpy() ** 2))
        with contextlib.suppress(fk.ProblemError):
            fit = fk.learn(threshold, log, mode=mode, basis=fk.Constant())
            ratios.append(np.sqrt(fit.covariance[1, 1]) / least_squares_error)
    assert len(ratios) >= 8
    assert 0.95 < min(ratios) <= np.median(ratios) < 1.6


@pytest.mark.parametrize("mode", ["parameter", "likelihood"])
def test_an_unknown_that_hardly_acts_early_is_refused_there(threshold, mode):
    t, place = np.repeat(np.arange(49) / 50, 40), np.tile(np.arange(40), 49)
    x = np.where(place < np.select([t >= 0.2, t == 0.1], [20, 2]), 1.0, -1.0)
    log = single_steps(x, t, 0)
    with pytest.raises(fk.ProblemError, match=r"^beta\[1\] .* near t = 0: in effect it rests on"):
        fk.learn(threshold, log, mode=mode)
    fit = fk.learn(threshold, log, mode=mode, basis=[fk.Spline(8), fk.Constant()])
    low, high = fit.band(0.0, level=0.999)
    assert -0.5 < low[1] < 0.5 < high[1] < 1.5


def test_a_least_cost_that_four_episodes_decide_is_refused(stock):
    rng = np.random.default_rng(0)
    rho = np.append(rng.choice([-2.0, 2.0], 300), [-0.5, 0.5] * 2)
    cost = rho**2 - 10 + 0.01 * rng.standard_normal(304)
    with pytest.raises(fk.ProblemError, match=r"gain cannot be identified.*rests on \d episode"):
        fk.learn(stock, pl.DataFrame({"rho": rho, "cost": cost}), mode="costs")
