"""The kinds of problem, with what solves each. A subject loads only when its problem arrives."""

from collections.abc import Callable
from importlib import import_module
from os import PathLike
from typing import Any, NamedTuple

from feynkac.core.errors import ProblemError


class Kind(NamedTuple):
    """Functions are named as "module:function", below `feynkac`."""

    name: str
    solver: str
    """Takes (problem, method, options, warm_start)."""
    certifier: str | None
    """Takes (problem, candidate, options)."""
    methods: tuple[str, ...]
    """The public classes of its methods, the default first."""

    def check_method(self, method: Any) -> None:
        """Refuse a method of another kind of problem, naming those that can solve this one."""
        if method is not None and not any(c.__name__ in self.methods for c in type(method).__mro__):
            able = " or ".join(f"{name}()" for name in self.methods)
            raise ProblemError(f"method must be {able} for a {self.name} problem; got {method!r}")


KINDS = {
    "SemilinearPDE": Kind(
        "pde",
        "pde.solver:solve_pde",
        "pde.certification:certify_pde",
        ("Regression", "DeepBSDE", "DBDP", "DeepGalerkin"),
    ),
    "NonlinearPDE": Kind(
        "nonlinear", "pde.nonlinear_solver:solve_nonlinear", None, ("DeepGalerkin",)
    ),
    "ControlProblem": Kind(
        "control",
        "control.solver:solve_control",
        "control.certification:certify_control",
        ("PolicyIteration", "PolicyGradient"),
    ),
    "CoupledFBSDE": Kind(
        "fbsde", "fbsde.solver:solve_fbsde", None, ("FeedbackBSDE", "ShootingBSDE")
    ),
    "Game": Kind(
        "game", "games.solver:solve_game", "games.certification:certify_game", ("FictitiousPlay",)
    ),
    "Market": Kind(
        "market",
        "markets.solver:solve_market",
        "markets.strategies:certify_market",
        (
            "CertificateDescent",
            "CostMinimisation",
            "FeedbackBSDE",
            "ShootingBSDE",
            "FictitiousPlay",
        ),
    ),
}
"""By the name of the problem's class."""


def kind_of(problem: Any) -> Kind:
    """The kind that `problem` belongs to."""
    for cls in type(problem).__mro__:
        if cls.__name__ in KINDS and cls.__module__.startswith("feynkac."):
            return KINDS[cls.__name__]
        if cls.__name__ == "ParametricModel":
            raise ProblemError(
                "a ParametricModel is learned from data, not solved: use fk.learn(model, source), "
                "or feynkac learn MODEL LOG.csv"
            )
    is_path = isinstance(problem, str | PathLike)
    hint = ". To read a file, use fk.read_problem(path)" if is_path else ""
    raise ProblemError(
        f"problem must be one of {', '.join(KINDS)}; got {type(problem).__name__}{hint}"
    )


def function_at(address: str) -> Callable[..., Any]:
    """The function that a `Kind` names."""
    module, _, name = address.partition(":")
    return getattr(import_module(f"feynkac.{module}"), name)
