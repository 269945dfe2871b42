"""Files of kind "pde", whose keys are those of `SemilinearPDE`."""

from typing import Any

from feynkac.files.processes import Process
from feynkac.files.schema import AbstractProblemFile, Section, Statement, Value
from feynkac.files.scope import Scope
from feynkac.files.structure import StructureSection

_ARGUMENTS = {
    "driver": ("t", "x", "y", "z"),
    "gradient_driver": ("t", "x", "y", "grad"),
    "obstacle": ("t", "x"),
}


class RegionSection(Section):
    low: Value
    high: Value


class AbstractEquationFile(AbstractProblemFile):
    """What semilinear and fully nonlinear PDEs share."""

    process: Process
    horizon: Value
    terminal: Value
    region: RegionSection | None = None

    def keywords(self, scope: Scope, process: dict[str, Any]) -> dict[str, Any]:
        """The shared keywords, given those of the `process`. Call it last: it loads JAX."""
        keywords: dict[str, Any] = scope.constants(self, "horizon")
        keywords["terminal"] = scope.function("terminal", self.terminal, ("x",))
        ends = scope.table("region", self.region)
        self.refuse_stray_keys(scope.used)

        from feynkac.core import processes
        from feynkac.core.regions import Uniform

        keywords["process"] = getattr(processes, self.process.class_name)(**process)
        return keywords | {"region": Uniform(**ends) if ends else None}


class PdeFile(AbstractEquationFile):
    driver: Value | None = None
    gradient_driver: Value | None = None
    discount: Value | None = None
    obstacle: Value | None = None
    exercise_times: Value | None = None
    structure: StructureSection | None = None

    def statement(self, scope: Scope) -> Statement:
        process = self.process.keywords(scope)
        keywords: dict[str, Any] = scope.constants(self, "discount", "exercise_times")
        keywords |= scope.functions(self, _ARGUMENTS)
        keywords["structure"] = self.structure and self.structure.build(scope)
        keywords |= self.keywords(scope, process)

        from feynkac.pde.problem import SemilinearPDE

        return SemilinearPDE, keywords
