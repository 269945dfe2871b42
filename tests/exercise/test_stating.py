"""Stating a problem with an obstacle, and the grids that follow."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lattice import Lattice

import feynkac as fk
from feynkac.catalogue import exercise
from feynkac.pde import timetables

NOISE = fk.BrownianMotion([0.0])


def reward(t, x):
    return 1 + x[0]


def stopping(**keywords):
    return fk.SemilinearPDE(NOISE, 2.0, jnp.sum, **({"obstacle": reward} | keywords))


@pytest.mark.parametrize(
    ("keywords", "complaint"),
    [
        ({"obstacle": None, "exercise_times": [1]}, "needs an obstacle"),
        ({"obstacle": lambda x: x}, r"obstacle must be a function of \(t, x\)"),
        ({"exercise_times": [1, 0.5]}, "must increase.*got 1 and then 0.5"),
        ({"exercise_times": [1, 3]}, "horizon, 2; got 3"),
        ({"exercise_times": []}, "from 1 to 1,000 times"),
    ],
)
def test_bad_input_is_refused(keywords, complaint):
    with pytest.raises(fk.ProblemError, match=complaint):
        stopping(**keywords)


def test_dates_must_lie_on_the_grid_of_a_named_scheme():
    with pytest.raises(fk.ProblemError, match=r"multiples of 0\.5; got 0\.7"):
        fk.solve(stopping(exercise_times=[0.7]), steps=4)


def test_the_ends_count_only_if_they_are_listed():
    ends, origin = np.array([0.0, 2.0]), jnp.zeros(1)
    for times, counted in ((None, True), ([0, 2], True), ([1], False)):
        problem = stopping(exercise_times=times)
        assert problem.exercisable(ends).tolist() == [counted] * 2
        assert problem.payoff(origin) == counted


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 200), min_size=1, max_size=12), st.floats(0, 1.9), st.integers(1, 40))
def test_grids_hold_each_later_date_once(hundredths, start, steps):
    dates = np.sort(list(hundredths)) / 100
    problem = stopping(exercise_times=dates)
    times = timetables.nodes(problem, start, steps)
    assert (times[0], times[-1]) == (start, 2.0)
    assert np.diff(times).min() > 0 and np.diff(times).max() <= 1.001 * (2 - start) / steps
    assert problem.exercisable(times[1:]).sum() == np.sum(dates > start + 1e-5)


def test_a_file_states_exercise_and_structure(tmp_path):
    path = tmp_path / "put.toml"
    path.write_text(
        'horizon = 1\nterminal = 0\nobstacle = "1 - t * x[0]"\ndriver = "-rate * max(y, 0)"\n'
        'exercise_times = "cumsum(ones(4)) / 4"\n[parameters]\nrate = 0.1\n'
        '[process]\ntype = "BrownianMotion"\nx0 = 0\n'
        '[structure]\nslope = ["-rate", 0]\nvalues = [0, inf]\n'
    )
    problem = fk.read_problem(path).with_parameters(rate=0.2)
    assert problem.exercise_times.tolist() == [0.25, 0.5, 0.75, 1]
    assert problem.reward(0.5, jnp.ones(1)) == 0.5
    assert problem.structure == fk.Structure(slope=(-0.2, 0), values=(0, np.inf))


def test_recorded_put_values():
    dimension = 5

    def put(u):
        return np.maximum(1 - np.exp(u), 0)

    shape = (0.03 * dimension, 0.2 * np.sqrt(dimension), 1.0, put, None, lambda t, u: put(u))
    for case in (
        exercise.product_put(dimension=dimension),
        exercise.american_put(dimension=dimension),
    ):
        value = Lattice(*shape, case.problem.exercise_times, 0.05).value()
        assert case.reference.value == pytest.approx(value, rel=2e-4)
