import copy
import gc

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.backend import get_backend

import feynkac as fk
from feynkac.core import compiling
from feynkac.core.identity import facts_of, require_same

PARAMETERS = {"weights": [1.0, 2.0]}
FILE = """
kind = "pde"
horizon = 1
terminal = "sum(weights * x)"
parameters = {weights = [1, 2]}
process = {type = "BrownianMotion", x0 = [0, 0]}
"""


def compute_payoff(x, *, weights):
    return jax.nn.relu(weights @ x)


def build_problem(kind, directory):
    process, keywords = fk.BrownianMotion([0.0, 0.0]), {"parameters": PARAMETERS}
    match kind:
        case "pde":
            process = fk.Diffusion([0.0, 0.0], lambda t, x: -x, lambda t, x: 1.0)
            return fk.SemilinearPDE(process, 1.0, compute_payoff, **keywords)
        case "nonlinear":
            functions = (compute_payoff, lambda t, x, y, grad, hess: hess.trace())
            return fk.NonlinearPDE(process, 1.0, *functions, **keywords)
        case "control":
            functions = (lambda t, x, a: a, lambda t, x, a: 1.0, lambda t, x, a: a @ a)
            ending = (compute_payoff, fk.Box(-1, [1, 2]), "min")
            return fk.ControlProblem([0.0, 0.0], 1.0, *functions, *ending, **keywords)
        case "fbsde":
            functions = [lambda t, x, y, z: y] * 3
            return fk.CoupledFBSDE([0.0, 0.0], 1.0, *functions, compute_payoff, **keywords)
        case "market":
            return fk.Market([1, 2], [1, -1], 1, 1.0, fk.PowerCost(0.1), volatility=1, **keywords)
    (directory / "problem.toml").write_text(FILE)
    return fk.read_problem(directory / "problem.toml")


def assert_read_only(problem):
    with pytest.raises(TypeError, match="with_parameters"):
        problem.parameters["weights"] = 3.0
    owner = getattr(problem, "process", problem)
    start = problem.initial_positions if isinstance(problem, fk.Market) else owner.x0
    for array in (problem.parameters["weights"], start):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 3.0


@pytest.mark.parametrize("kind", ["pde", "nonlinear", "control", "fbsde", "market", "file"])
def test_problems_and_their_copies_are_read_only_and_equal(kind, tmp_path):
    problem = build_problem(kind, tmp_path)
    facts = facts_of(problem)
    for other in (problem, copy.deepcopy(problem), cloudpickle.loads(cloudpickle.dumps(problem))):
        assert_read_only(other)
        assert_read_only(other.with_parameters(weights=[3.0, 4.0]))
        require_same(facts, other, "the original")
    assert (problem.parameters | {"weights": 0})["weights"] == 0


def test_a_loaded_market_is_read_only(saved):
    with pytest.raises(ValueError, match="read-only"):
        fk.load(saved("market")).problem.risk_aversion[0] = 3.0


def test_pickling_refuses_a_function_whose_variable_has_changed():
    strike = 1.0
    problem = fk.SemilinearPDE(fk.BrownianMotion([0.0]), 1.0, lambda x: x[0] - strike)
    strike = 2.0
    with pytest.raises(fk.ProblemError, match="a variable that it reads"):
        cloudpickle.dumps(problem)


def test_a_hamiltonian_keeps_the_values_that_it_read_when_the_problem_was_built():
    variance, rates = 1.0, {"drift": np.array([0.5])}

    def get_drift():
        return rates["drift"]

    def hamiltonian(t, x, y, grad, hess):
        return variance * hess.trace() / 2 + get_drift() @ grad

    def build():
        return fk.NonlinearPDE(fk.BrownianMotion([0.0]), 1.0, lambda x: x @ x, hamiltonian)

    problem = build()
    facts = facts_of(problem)
    variance, rates["drift"][0] = 4.0, 2.0
    problem.hamiltonian.checked.check_unchanged()
    require_same(facts, problem.with_parameters(), "the original")
    with pytest.raises(fk.ProblemError, match="differs"):
        require_same(facts, build(), "the original")


def test_compiled_programs_of_earlier_problems_are_released(monkeypatch):
    """Clearing is redirected to one function, so that later tests keep their programs."""
    evaluate = jax.jit(lambda problem: problem.payoff(jnp.ones(1)))
    monkeypatch.setattr(compiling, "_list_compiled_functions", lambda: [evaluate])
    gc.collect()
    initial_count = len(get_backend().live_executables())
    monkeypatch.setattr(compiling, "_retained_program_count", initial_count)
    monkeypatch.setattr(compiling, "MAX_LIVE_PROGRAMS", 4)
    for strike in range(12):
        problem = fk.SemilinearPDE(fk.BrownianMotion([0.0]), 1.0, lambda x, k=strike: x[0] - k)
        assert evaluate(problem) == 1 - strike
    assert len(get_backend().live_executables()) <= initial_count + 4
