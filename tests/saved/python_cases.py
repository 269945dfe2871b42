"""The Python problems behind format-1/python. The files hold no code, so loading needs these.

`python tests/saved/python_cases.py DIRECTORY` writes the files with the installed release. Those of
format 1 were written by commit c1d96cb, and are never replaced.
"""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import feynkac as fk

RTOL = 0.02


class SavedCase(NamedTuple):
    """`surfaces` names the solution's functions that are recorded at `point`."""

    problem: Any
    surfaces: tuple[str, ...]
    point: tuple
    method: Any = None
    steps: int | None = None


def build_diffusion():
    """A Diffusion with a region and a fixed step count."""
    process = fk.Diffusion(
        [100.0, 40.0],
        lambda t, x, *, rate: rate * x,
        lambda t, x: x * jnp.array([0.2, 0.3]) * (1 + 0.2 * t),
    )
    problem = fk.SemilinearPDE(
        process,
        horizon=1.0,
        terminal=lambda x: jnp.maximum(x[0] + x[1] - 130, 0),
        discount=0.03,
        region=fk.Uniform([90.0, 35.0], [110.0, 45.0]),
        parameters={"rate": 0.03},
    )
    return SavedCase(problem, ("value", "gradient"), (0.25, [104.0, 38.0]), steps=8)


def build_own_network():
    """An OrnsteinUhlenbeck process, with a user's network and control variate."""
    process = fk.OrnsteinUhlenbeck([1.0, -0.5], [0.5, 2.0], 0.2, [0.4, 0.7], correlation=0.3)
    problem = fk.SemilinearPDE(process, horizon=1.0, terminal=lambda x: x @ x, discount=0.1)
    method = fk.DeepGalerkin(
        network=eqx.nn.MLP(3, "scalar", 8, 1, jnp.tanh, key=jax.random.key(0)),
        control_variate=lambda t, x: t * (x @ x),
        training_steps=200,
    )
    return SavedCase(problem, ("value", "gradient"), (0.25, [0.9, -0.3]), method)


def _build_regulator(actions, **keywords):
    return fk.ControlProblem(
        x0=[1.0],
        horizon=1.0,
        drift=lambda t, x, a: a,
        diffusion=lambda t, x, a: 0.4,
        running=lambda t, x, a: a @ a / 2,
        terminal=lambda x: x @ x,
        actions=actions,
        sense="min",
        **keywords,
    )


def build_box():
    """Actions in a Box, with a fixed step count."""
    problem = _build_regulator(fk.Box(-0.6, 0.3))
    return SavedCase(problem, ("value", "policy"), (0.25, [0.5]), steps=8)


def build_temperature():
    """An exploratory control problem."""
    problem = _build_regulator(fk.Reals(1), temperature=0.1)
    return SavedCase(problem, ("value", "policy", "policy_variance"), (0.25, [0.8]))


def build_portfolio():
    """A long-only portfolio: a reward, controlled volatility and actions in a Simplex."""
    excess, volatility = np.array([0.05, 0.08]), np.array([0.2, 0.35])
    problem = fk.ControlProblem(
        x0=[1.0],
        horizon=1.0,
        drift=lambda t, x, a: x * (a @ excess),
        diffusion=lambda t, x, a: x[:, None] * (a * volatility),
        running=lambda t, x, a: 0.0,
        terminal=lambda x: -jnp.exp(-1.5 * x[0]),
        actions=fk.Simplex(2),
        sense="max",
    )
    return SavedCase(problem, ("value", "policy"), (0.25, [1.05]))


def build_market():
    """A Market stated in Python, with power costs."""
    problem = fk.Market([1, 2], [1, -1], 1, 1.0, fk.PowerCost(0.1, 1.5), volatility=1)
    point = (0.5, [0.6, 0.4], 0.3)
    return SavedCase(problem, ("trading_rate", "excess_return"), point, steps=16)


def build_dividend():
    """A Market whose price and volatility are endogenous."""
    cost, dividend = fk.PowerCost(0.1, 1.5), fk.Dividend(2, 1)
    problem = fk.Market([1, 2], [0.5, -1.25], 0.5, 1, cost, dividend=dividend)
    return SavedCase(problem, ("trading_rate", "volatility"), (0.5, [0.3, 0.2], 0.3))


CASES = {
    name.removeprefix("build_").replace("_", "-"): function
    for name, function in globals().items()
    if name.startswith("build_")
}


def get_headline(solution):
    """Return the estimate that the solve held to its tolerance."""
    if isinstance(solution, fk.MarketSolution):
        return solution.welfare_loss or solution.initial_price
    return solution.estimate


def evaluate_surfaces(case, solution):
    return {
        name: np.asarray(getattr(solution, name)(*case.point)).tolist() for name in case.surfaces
    }


def write_case(name, directory):
    """Save one solution, and return what its writer computes from it."""
    case = CASES[name]()
    solution = fk.solve(case.problem, case.method, rtol=RTOL, steps=case.steps)
    solution.save(directory / f"{name}.fk")
    headline = get_headline(solution)
    record = {"estimate": [headline.value, headline.error], "converged": solution.converged}
    record["surfaces"] = evaluate_surfaces(case, solution)
    if isinstance(solution, fk.PDESolution):
        corrected = solution.at(*case.point)
        record["at"] = [corrected.value, corrected.error]
    if isinstance(certificate := solution.certificate, fk.Certificate):
        record["bounds"] = [float(certificate.low), float(certificate.high)]
    elif certificate is not None:
        record["epsilon"] = certificate.epsilon.tolist()
    return record


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    records = {name: write_case(name, output_directory) for name in CASES}
    (output_directory / "expected.json").write_text(json.dumps(records, indent=1) + "\n")
