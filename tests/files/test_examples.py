import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

import feynkac as fk
from feynkac import catalogue

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def coefficients(problem):
    """Everything that a solver sees of a problem, at one point."""
    u = problem.process.coordinates(problem.process.x0) + np.linspace(0.1, 4.7, problem.dimension)
    parts = jax.jit(
        lambda u: (
            problem.payoff(u),
            problem.trend(0.3, u),
            problem.loading(0.3, u),
            [problem.source(0.3, u, y, u) for y in (-1.0, 2.0)],
        )
    )
    return problem.horizon, problem.process.x0, parts(u)


@pytest.mark.parametrize(
    ("example", "name"),
    [
        ("counterparty_forward.toml", "cva-forward"),
        ("asian_option.toml", "geometric-asian"),
        ("asian_option.py", "geometric-asian"),
    ],
)
def test_examples_state_the_problems_whose_values_they_quote(example, name):
    path = EXAMPLES / example
    problem = runpy.run_path(path)["asian_call"] if path.suffix == ".py" else fk.read_problem(path)
    entry = catalogue.get(name)
    jax.tree.map(
        lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=1e-5),
        coefficients(problem),
        coefficients(entry.problem),
    )
    assert f"{entry.reference.value:.3f}"[:-1] in path.read_text()


def test_the_spreadsheet_example():
    process = fk.read_problem(EXAMPLES / "worst_of" / "put.toml").process
    covariance = process.sigma @ process.sigma.T
    assert process.x0[3] == 412
    assert covariance[0, 1] == pytest.approx(0.28 * 0.32 * 0.55)
