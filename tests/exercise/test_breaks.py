"""Problems whose functions jump, bend or pulse at times that an even grid would miss."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import feynkac as fk
from feynkac.pde import timetables
from feynkac.pde.breaks import breaks
from feynkac.pde.budget import TIME_STEP
from feynkac.pde.exercise.certificate import nested_certificate

pytestmark = pytest.mark.slow

NOISE = fk.BrownianMotion([0.0])


def american(obstacle):
    return fk.SemilinearPDE(NOISE, 1.0, jnp.sum, obstacle=obstacle)


@pytest.mark.parametrize(
    ("obstacle", "jumps"),
    [
        (lambda t, x: jnp.maximum(x - 2 + jnp.exp(t) * (1 + 1e-3 * (t < 0.53)), 0), [0.53]),
        (lambda t, x: jnp.where((t > 0.505) & (t < 0.51), x, -jnp.inf), [0.505, 0.51]),
        (lambda t, x: x * jnp.sin(9 * t) + (x > t), []),
    ],
)
def test_each_jump_is_enclosed(obstacle, jumps):
    before, after = breaks(american(obstacle), 0.0).reshape(-1, 2).T
    assert len(before) == len(jumps)
    assert np.all((before < jumps) & (jumps < after) & (after - before < 1e-5))


def test_a_kink_and_a_smooth_pulse_get_nodes():
    problem = american(lambda t, x: x - abs(t - 0.26) + jnp.exp(-(((t - 0.52) / 0.004) ** 2)))
    times = timetables.nodes(problem, 0.0, 8)
    assert np.abs(times - 0.26).min() < 3e-4 and np.sum(np.abs(times - 0.52) < 0.02) >= 5


def test_a_jump_in_a_coefficient_is_a_node_of_every_grid_and_repeats_no_date():
    process = fk.Diffusion([0.0], lambda t, x: 1.0 * (t > 0.75), lambda t, x: 1.0 + (t > 0.47))
    problem = fk.SemilinearPDE(process, 1.0, jnp.sum, obstacle=jnp.add, exercise_times=[0.75])
    fine = timetables.subdivided(timetables.nodes(problem, 0.0, 8), 64)
    for times in (fine, fine[::64]):
        assert np.diff(times) @ (times[:-1] > 0.47) == pytest.approx(0.53, abs=1e-5)
        assert problem.exercisable(times).sum() == 1


def test_a_short_pulse_is_subdivided_and_its_jumps_are_not():
    times = np.cumsum([0, 0.5, 1e-9, 1e-7, 1e-9, 0.5])
    lengths = np.diff(timetables.subdivided(timetables.subdivided(times, 2), 2)).reshape(5, 4)
    assert np.count_nonzero(lengths, axis=1).tolist() == [4, 1, 4, 1, 4]


@pytest.fixture(scope="module")
def bonus():
    """A bonus of t is paid on stopping before t = 0.53, so it is best to stop just then."""
    problem = american(lambda t, x: x + jnp.where(t < 0.53, t, -1))
    return fk.solve(problem, fk.Regression(training_steps=150), rtol=0.02, effort=0.02)


def test_exercise_just_before_a_jump(bonus, assert_covers):
    assert_covers(bonus.estimate, 0.53, 0.04)
    assert bonus.certificate.low <= 0.53 <= bonus.certificate.high


def test_the_upper_bound_allows_for_noise_in_the_step_bias(bonus):
    averages, sure = bonus._budget.averages, bonus.certificate
    steps = averages[TIME_STEP]
    noisy = replace(steps, squares=steps.squares * 0 + steps.count**2, fourths=steps.fourths * 0)
    unsure = nested_certificate(replace(bonus._budget, averages=averages | {TIME_STEP: noisy}))
    assert unsure.low == sure.low and unsure.high > sure.high + 2


def test_a_pulse_between_all_samples_keeps_its_length():
    def compute_drift(t, x):
        return jnp.where((t > 0.37) & (t < 0.37 + 1e-8), 1e8, 0.0)

    problem = fk.SemilinearPDE(fk.Diffusion([0.0], compute_drift, lambda t, x: 1.0), 1.0, jnp.sum)
    times = timetables.subdivided(timetables.nodes(problem, 0.0, 8), 4)
    is_inside = (times[:-1] > 0.37) & (times[:-1] < 0.37 + 1e-8)
    assert np.diff(times) @ is_inside == pytest.approx(1e-8, rel=1e-4)
