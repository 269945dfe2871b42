"""From any result to what its subject says about it."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from feynkac.core.errors import DivergenceError, ProblemError
from feynkac.report.panels import Panel
from feynkac.report.summary import Extras, Report, is_held

SUBJECTS = {
    "ExerciseSolution": ("exercise", "PDE with early exercise"),
    "PDESolution": ("pde", "Semilinear PDE"),
    "NonlinearSolution": ("nonlinear", "Fully nonlinear PDE"),
    "ControlSolution": ("control", "Stochastic control problem"),
    "FBSDESolution": ("fbsde", "Coupled FBSDE"),
    "GameSolution": ("game", "Stochastic differential game"),
    "MarketSolution": ("market", "Market equilibrium"),
    "Fit": ("fits", "Learned parameters"),
    "Portfolio": ("portfolio", "Mean-variance portfolio"),
}
"""By a result's class: its module here, and its name."""


@dataclass(frozen=True, eq=False)
class Subject:
    """A result, with the module that speaks for it."""

    result: Any
    problem: Any
    name: str
    module: Any

    @classmethod
    def of(cls, result: Any) -> Subject:
        for base in type(result).__mro__:
            if base.__name__ in SUBJECTS and base.__module__.startswith("feynkac."):
                module, name = SUBJECTS[base.__name__]
                problem = getattr(result, "problem", None)
                return cls(result, problem, name, import_module(f"feynkac.report.{module}"))
        raise ProblemError(
            f"result must be what solve, learn or load returns; got {type(result).__name__}"
        )

    def compute_report(self, extras: Extras) -> Report:
        """The summary, with the figures that `extras` asks for."""
        estimate = vars(self.result).get("estimate")
        report = self.module.report(self.problem, self.result, extras)
        if vars(self.result).get("estimate") is not estimate:  # Its certificate has revised it.
            return self.module.report(self.problem, self.result, extras)
        return report

    def report(self, computes: bool = True) -> Report:
        """The summary, with the costly figures that the result holds."""
        extras = Extras(
            gradient=is_held(self.result, "initial_gradient"),
            surface=computes and is_held(self.result, "surface_error"),
            certificate=is_held(self.result, "certificate"),
            computes=computes,
            trains=False,
        )
        try:
            return self.compute_report(extras)
        except (ProblemError, DivergenceError) as error:
            if not computes:
                raise
            report = self.report(computes=False)
            if report.certificate is None:
                report.fields["no_certificate_reason"] = f"its computation failed: {error}"
            return report

    def panels(self) -> list[Panel]:
        """The subject's own pictures. If paths or a surface fail, a note follows the earlier."""
        panels: list[Panel] = []
        try:
            panels.extend(self.module.panels(self.result))
        except (ProblemError, DivergenceError) as error:
            panels.append(Panel("Not drawn", caption=f"Some pictures are missing: {error}."))
        return panels
