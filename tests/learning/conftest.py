import numpy as np
import polars as pl
import pytest

import feynkac as fk


@pytest.fixture(scope="session")
def stock():
    """dX = (-X / 2 + beta u) dt + noise dW, whose feedback -rho x is left to be derived."""
    return fk.ParametricModel(
        1.0,
        1,
        1,
        drift=lambda beta, t, x, u: -0.5 * x + beta * u,
        diffusion=lambda beta, t, x, u, *, noise: noise,
        running=lambda t, x, u: u**2,
        terminal=lambda x: x**2,
        states=1,
        names=["gain"],
        parameters={"noise": 0.3},
    )


@pytest.fixture(scope="session")
def stock_log():
    """Logs of that system, simulated without the library."""

    def log(gain=lambda t: 1 - 0.8 * t, episodes=200, steps=20, seed=0, jitter=1.0, uneven=False):
        rng = np.random.default_rng(seed)
        x, t, records = rng.normal(1, 0.5, episodes), np.zeros(episodes), []
        for _ in range(steps + 1):
            u = -np.tanh(2 * x) + jitter * rng.standard_normal(episodes)
            records.append([np.arange(episodes), t, x, u])
            dt = rng.uniform(0.2, 1.8, episodes) / steps if uneven else 1 / steps
            decay = np.exp(-0.5 * dt)
            shock = 0.3 * np.sqrt(1 - decay**2) * rng.standard_normal(episodes)
            x = decay * x + 2 * (1 - decay) * gain(t + dt / 2) * u + shock
            t = np.round(t + dt, 12)
        columns = np.transpose(records, (1, 2, 0)).reshape(4, -1)
        frame = pl.DataFrame(dict(zip(["episode", "t", "x1", "u1"], columns, strict=True)))
        return frame.cast({"episode": int}).filter(pl.col("t") <= 1)

    return log


@pytest.fixture(scope="session")
def assert_band_covers():
    """Check the 99.9% simultaneous band, and that the 95% pointwise one is narrow."""

    def check(curves, truth, width):
        times = np.arange(20) / 20 * curves.horizon
        true = np.array([np.atleast_1d(truth(t)) for t in times])
        low, high = curves.band(times, level=0.999, simultaneous=True)
        assert ((low <= true) & (true <= high)).all(), curves
        assert ((curves.band(times)[1] - curves.parameter(times)).mean(axis=0) <= width).all(), (
            curves
        )

    return check
