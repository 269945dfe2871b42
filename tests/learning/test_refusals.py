import numpy as np
import polars as pl
import pytest

import feynkac as fk


def model_with(**changes):
    keywords = {
        "horizon": 1.0,
        "unknowns": 1,
        "controls": 1,
        "drift": lambda beta, t, x, u: beta * u,
        "diffusion": lambda beta, t, x, u: 0.3,
        "running": lambda t, x, u: u**2,
        "terminal": lambda x: x**2,
    }
    return fk.ParametricModel(**keywords | changes)


@pytest.mark.parametrize(
    ("changes", "mode", "message"),
    [
        (
            {"drift": lambda beta, t, x, u: beta[0] * u + beta[1] * x, "unknowns": 2},
            "parameter",
            r"^beta\[1\] cannot be identified: it does not move the optimal feedback",
        ),
        (
            {"drift": lambda beta, t, x, u: u, "diffusion": lambda beta, t, x, u: beta * u},
            "parameter",
            r"the sign of beta\[0\] cannot be identified",
        ),
        ({"running": None}, "parameter", "the Hamiltonian has no minimum in u"),
        ({"feedback": lambda rho, t, x: -2 * rho * x}, "decision", "`feedback` does not"),
        ({"drift": lambda beta, t, x, u: beta * u * x[1]}, "parameter", "the log has 1 state"),
    ],
)
def test_models_that_hide_an_unknown(stock_log, changes, mode, message):
    with pytest.raises(fk.ProblemError, match=message):
        fk.learn(model_with(**changes), stock_log(), mode=mode)


def test_controls_that_follow_the_state_leave_only_the_likelihood(
    stock, stock_log, assert_band_covers
):
    log = stock_log(jitter=0.0)
    with pytest.raises(fk.ProblemError, match=r"gain cannot be identified.*vary.*'likelihood'"):
        fk.learn(stock, log)
    assert_band_covers(fk.learn(stock, log, mode="likelihood"), lambda t: 1 - 0.8 * t, 0.3)


def test_a_basis_that_the_data_do_not_fill(stock, stock_log):
    log, t = stock_log(), pl.col("t")
    idle = log.with_columns(pl.when(t < 0.7).then("u1").otherwise(0))
    for source, message in (
        (log.filter(t < 0.8), r"0 transitions lie between t = 0\.8 and t = 1"),
        (stock_log(steps=5), "only 5 different time"),
        (stock_log(episodes=3), "from 60 transitions"),
        (idle, "near t = 1"),
    ):
        with pytest.raises(fk.ProblemError, match=f"gain cannot be identified.*{message}"):
            fk.learn(stock, source)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"unknowns": 0}, "unknowns must be from 1"),
        ({"horizon": -1}, "horizon must be positive"),
        ({"drift": lambda t, x, u: u}, r"drift must be a function of \(beta, t, x, u\)"),
        ({"scale": [1, 2]}, r"scale must be one number or have shape \(1,\)"),
        ({"names": ["a", "b"]}, "names must be a list of 1"),
        ({"states": 1, "diffusion": lambda beta, t, x, u: np.ones(2)}, "a matrix of shape"),
    ],
)
def test_bad_models(changes, message):
    with pytest.raises(fk.ProblemError, match=message):
        model_with(**changes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "cost"}, "Did you mean 'costs'"),
        ({"scheme": "Euler"}, "Did you mean 'euler'"),
        ({"basis": 8}, "basis must be Spline"),
        ({"episodes": 0}, "episodes must be from 1"),
        ({"dt": 0.1}, "dt is for environments"),
        ({}, "a pandas or Polars data frame; got list"),
    ],
)
def test_bad_options(stock, options, message):
    with pytest.raises(fk.ProblemError, match=message):
        fk.learn(stock, [], **options)
