"""Files of every released format must open, whole, in every later release. Never replace them."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import feynkac as fk

FOLDER = Path(__file__).parents[1] / "saved" / "format-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_gives_what_its_writer_gave_and_saves_again(name, tmp_path):
    expected, result = EXPECTED[name], fk.load(FOLDER / f"{name}.fk")
    assert repr(result) == expected["repr"]
    result.save(tmp_path / "again.fk")
    again = fk.load(tmp_path / "again.fk")
    found = [getattr(x, expected["function"])(*expected["arguments"]) for x in (result, again)]
    np.testing.assert_allclose(found[0], expected["result"], rtol=1e-4)
    np.testing.assert_array_equal(*found)
    assert getattr(again, "history", None) == getattr(result, "history", None)


@pytest.mark.parametrize("name", ["pde", "control", "fbsde", "market"])
def test_a_surface_keeps_full_matmul_precision_under_a_users_jit(name):
    expected, result = EXPECTED[name], fk.load(FOLDER / f"{name}.fk")
    surface = jax.jit(getattr(result, expected["function"]))
    lines = surface.lower(*map(np.array, expected["arguments"])).as_text().splitlines()
    products = [line for line in lines if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)


def test_a_loaded_file_problem_keeps_its_tables_and_can_be_changed():
    problem = fk.load(FOLDER / "pde.fk").problem
    changed = problem.with_parameters(horizon=2 * problem.horizon)
    assert changed.horizon == 2 * problem.horizon and problem.process.sigma.ndim == 2
    np.testing.assert_array_equal(changed.process.sigma, problem.process.sigma)
