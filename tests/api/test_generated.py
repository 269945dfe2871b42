"""A quick slice of benchmarks/honesty.py."""

import pytest
from honesty import run_case


@pytest.mark.parametrize(
    ("family", "seed"), [("manufactured", 1), ("manufactured", 2), ("market", 0), ("market", 1)]
)
def test_a_generated_problem_converges_within_its_bar(family, seed):
    outcome = run_case(family, seed)
    assert outcome.status == "converged" and max(outcome.misses) < 1.8 and outcome.bar < 2e-3
