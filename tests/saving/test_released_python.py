"""Format-1 files of Python problems do all that their writer could."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from python_cases import CASES, RTOL, evaluate_surfaces, get_headline

import feynkac as fk

DIRECTORY = Path(__file__).parents[1] / "saved" / "format-1" / "python"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())


@cache
def load_case(name):
    case = CASES[name]()
    return case, fk.load(DIRECTORY / f"{name}.fk", case.problem, method=case.method)


def assert_agrees(estimate, value, error):
    """Two 95% bars of one quantity, compared at 3.5 standard errors of their difference."""
    assert abs(estimate.value - value) <= 1.8 * np.hypot(estimate.error, error)
    assert estimate.error <= 2 * RTOL * abs(value)


@pytest.mark.parametrize("name", CASES)
def test_figures_are_the_writers_and_survive_saving_again(name, tmp_path):
    (case, solution), expected = load_case(name), EXPECTED[name]
    solution.save(tmp_path / "again.fk")
    for loaded in (solution, fk.load(tmp_path / "again.fk", case.problem, method=case.method)):
        headline = get_headline(loaded)
        np.testing.assert_allclose([headline.value, headline.error], expected["estimate"], 1e-12)
        assert loaded.converged == expected["converged"]
        for surface, values in evaluate_surfaces(case, loaded).items():
            np.testing.assert_allclose(values, expected["surfaces"][surface], rtol=1e-4)


@pytest.mark.parametrize("name", [name for name in CASES if "at" in EXPECTED[name]])
@pytest.mark.slow
def test_corrected_value_at_a_point(name):
    case, solution = load_case(name)
    assert_agrees(solution.at(*case.point), *EXPECTED[name]["at"])


@pytest.mark.parametrize("name", CASES)
def test_certificate(name):
    certificate, expected = load_case(name)[1].certificate, EXPECTED[name]
    if "bounds" in expected:
        low, high = expected["bounds"]
        assert max(low, certificate.low) <= min(high, certificate.high)
        assert np.isfinite(certificate.low) and certificate.width <= 10 * (high - low)
    elif "epsilon" in expected:
        np.testing.assert_array_equal(certificate.epsilon, expected["epsilon"])
    else:
        assert certificate is None


@pytest.mark.parametrize("name", CASES)
def test_plot(name):
    figure = load_case(name)[1].plot()
    assert sum(bool(axes.lines) for axes in figure.axes) >= 2


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_warm_start(name):
    case, solution = load_case(name)
    warm = fk.solve(
        case.problem, case.method, rtol=RTOL, steps=case.steps, seed=1, warm_start=solution
    )
    assert warm.converged
    assert_agrees(get_headline(warm), *EXPECTED[name]["estimate"])
