"""The audit's sampling, against integrals that are known because the candidate is zero."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import feynkac as fk
from feynkac.core.averaging import average
from feynkac.core.history import Recorder
from feynkac.core.options import Options
from feynkac.core.randomness import stream
from feynkac.pde.audit import Column, audit_at
from feynkac.pde.audit_points import where_paths_fare_badly
from feynkac.pde.origin import Origin
from feynkac.pde.run import Run
from feynkac.pde.setting import Setting
from feynkac.pde.survey import blank_network

D = 6
READ, SLOPE = np.arange(1.0, D + 1) / D, np.cos(np.arange(D))


@pytest.fixture(scope="module")
def setting():
    problem = fk.SemilinearPDE(
        fk.BrownianMotion(np.zeros(D)),
        2.0,
        lambda x: SLOPE @ x + 0.3 * (READ @ x) ** 2,
        lambda t, x, y, z: 0.1 * jnp.square(READ @ z),
    )
    origin = Origin.of(problem, 0.0, problem.process.x0)
    run = Run.of(problem, fk.Regression(), origin, Options(), Recorder(), will_train=False)
    return Setting(run.problem, blank_network(D, 48), run.scheme, run.survey, run.grid)


@pytest.mark.parametrize("jumps", [False, True])
@pytest.mark.slow
def test_points_that_are_sought_out_still_give_time_integrals(setting, jumps):
    survey = replace(setting.survey, jumps=jumps)
    setting = replace(setting, survey=survey, grid=setting.grid._replace(grading=3.0))

    def draw(batch):
        chosen = where_paths_fare_badly(setting, 0.0, np.zeros(D), stream(batch))
        return chosen.weight[:, None] * np.stack([chosen.time, chosen.point[:, 0] ** 2], axis=1)

    found = average(draw, range(100))
    assert np.all(np.abs(found.mean - 2) < 4 * found.standard_error)
    assert np.all(found.standard_error < 0.1)


@pytest.mark.parametrize("rounds", [4, 16])
def test_aimed_and_broad_measurements_give_the_same_remainder(setting, rounds):
    # Linearised at zero, v is the mean of g, whose slope is SLOPE + 0.6 (READ.x) READ.
    size = READ @ READ
    truth = 0.1 * (2 * (READ @ SLOPE) ** 2 + 2 * 0.36 * size**3)
    setting = replace(setting, rounds=rounds)

    def draw(batch):
        rng = stream(rounds, batch)
        return audit_at(setting, where_paths_fare_badly(setting, 0.0, np.zeros(D), rng), rng)

    found = average(draw, range(20))
    mean, noise = found.mean[Column.REMAINDER], found.standard_error[Column.REMAINDER]
    assert abs(mean - truth) < 4 * noise < 0.4 * truth
