import jax.numpy as jnp
import pytest

import feynkac as fk
from feynkac.core import memory


def test_a_solve_that_cannot_fit_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CGROUP_LIMIT_PATH", tmp_path / "memory.max")
    memory.CGROUP_LIMIT_PATH.write_text("2400000000\n")
    problem, records = fk.SemilinearPDE(fk.BrownianMotion([0.0] * 10_000), 1.0, jnp.sum), []
    with pytest.raises(fk.ProblemError, match=r"10,000 coordinates needs at least 2\.5 GB"):
        fk.solve(problem, progress=records.append)
    assert not records


def test_an_unlimited_container_leaves_the_decision_to_the_allocator(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CGROUP_LIMIT_PATH", tmp_path / "memory.max")
    memory.CGROUP_LIMIT_PATH.write_text("max\n")
    memory.check_memory(10**6, "a small array")
    with pytest.raises(fk.ProblemError, match="a huge array needs"):
        memory.check_memory(10**18, "a huge array")


def test_a_failed_allocation_during_a_solve_is_a_problem_error():
    def allocate(record):
        jnp.zeros((10**7, 10**7)).block_until_ready()

    problem = fk.SemilinearPDE(fk.BrownianMotion([0.0]), 1.0, jnp.sum)
    with pytest.raises(fk.ProblemError, match="ran out of memory"):
        fk.solve(problem, progress=allocate)
