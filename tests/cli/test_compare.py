"""`feynkac compare`, with a saved solution that stands in for each method's solve."""

import json
import math
from dataclasses import replace

import pytest

import feynkac as fk

METHODS = "--method regression --method deep-bsde --method deep-galerkin"
REFERENCE = fk.catalogue.get("black-scholes").reference.value


@pytest.fixture
def compare(invoke, saved, monkeypatch):
    """Each outcome is an exception, or the value and error of an estimate."""
    solution = fk.load(saved("pde"))
    monkeypatch.setattr("jax.clear_caches", lambda: None)
    monkeypatch.setattr(fk.PDESolution, "network_value", 0.5)

    def run_comparison(*outcomes, flags="--json"):
        remaining = iter(outcomes)

        def solve(problem, method, **options):
            if isinstance(outcome := next(remaining), BaseException):
                raise outcome
            return replace(solution, estimate=fk.Estimate(*outcome), converged=outcome[1] < 1)

        monkeypatch.setattr("feynkac.cli.comparing.solve", solve)
        return invoke(f"compare black-scholes {METHODS} {flags}")

    return run_comparison


def test_differences_from_the_reference_have_error_bars(compare):
    outcomes = (REFERENCE + 0.01, 0.02), (REFERENCE - 0.3, 0.1), (0.0, math.inf)
    result = compare(*outcomes)
    answer = json.loads(result.stdout, parse_constant=pytest.fail)
    first, _, unbounded = answer["methods"]
    assert (result.exit_code, answer["baseline"]) == (3, "reference")
    assert first["difference"] == pytest.approx({"value": 0.01, "error": 0.02})
    assert first["network_difference"]["value"] == pytest.approx(0.5 - REFERENCE)
    assert unbounded["error"] is unbounded["difference"]["error"] is None
    text = compare(*outcomes, flags="").stdout
    assert "0.010 ± 0.020" in text and "-0.30 ± 0.10" in text and "%" not in text


def test_a_scheme_is_compared_with_the_most_precise_method(compare):
    result = compare((0.001, 0.2), (0.101, 0.05), fk.ProblemError("no"), flags="--json --steps 4")
    answer = json.loads(result.stdout)
    first, baseline, refused = answer["methods"]
    assert (result.exit_code, answer["baseline"], refused["failure"]) == (0, "DeepBSDE", "no")
    assert first["difference"] == pytest.approx({"value": -0.1, "error": 0.25})
    assert baseline["difference"] is None
    assert baseline["network_difference"] == pytest.approx({"value": 0.399, "error": 0.05})


@pytest.mark.parametrize("first", [(5.0, 0.1), fk.ProblemError("no")])
@pytest.mark.parametrize("error", [fk.DivergenceError("infinite loss"), MemoryError("too large")])
def test_a_method_that_fails_gives_exit_code_1(compare, first, error):
    result = compare(first, error, first)
    answer = json.loads(result.stdout)
    assert (result.exit_code, answer["converged"], len(answer["methods"])) == (1, False, 3)
    assert str(error) in answer["methods"][1]["failure"]


def test_ctrl_c_prints_the_finished_methods(compare):
    result = compare((5.0, 0.1), KeyboardInterrupt())
    answer = json.loads(result.stdout)
    assert (result.exit_code, answer["complete"], answer["converged"]) == (130, False, False)
    assert [row["value"] for row in answer["methods"]] == [5.0]
