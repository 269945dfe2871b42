"""Files of kind "fbsde", whose keys are those of `CoupledFBSDE`."""

from typing import Any

from feynkac.files.processes import starting_point
from feynkac.files.schema import AbstractProblemFile, Statement, Value
from feynkac.files.scope import Scope

_COUPLED = ("t", "x", "y", "z")
_ARGUMENTS = {"terminal": ("x",), "drift": _COUPLED, "diffusion": _COUPLED, "driver": _COUPLED}


class FbsdeFile(AbstractProblemFile):
    dimension: Value | None = None
    x0: Value
    horizon: Value
    drift: Value
    diffusion: Value
    driver: Value
    terminal: Value

    def statement(self, scope: Scope) -> Statement:
        keywords: dict[str, Any] = {"x0": starting_point(scope, self.x0, self.dimension)}
        keywords |= scope.constants(self, "horizon") | scope.functions(self, _ARGUMENTS)
        self.refuse_stray_keys(scope.used)

        from feynkac.fbsde.problem import CoupledFBSDE

        return CoupledFBSDE, keywords
