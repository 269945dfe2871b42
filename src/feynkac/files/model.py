"""Files of kind "model", whose keys are those of `ParametricModel`."""

from typing import Any, ClassVar

from feynkac.files.schema import AbstractProblemFile, Statement, Value
from feynkac.files.scope import Scope
from feynkac.learning.signatures import ARGUMENTS


class ModelFile(AbstractProblemFile):
    arguments: ClassVar[tuple[str, ...]] = ("beta", "rho", "u")

    horizon: Value
    unknowns: Value
    controls: Value
    states: Value | None = None
    names: list[str] | None = None
    guess: Value | None = None
    scale: Value | None = None
    drift: Value
    diffusion: Value
    running: Value | None = None
    terminal: Value
    feedback: Value | None = None
    critic: Value | None = None

    def statement(self, scope: Scope) -> Statement:
        keywords: dict[str, Any] = {"running": None, "names": self.names}
        if self.states is not None:
            keywords["states"] = scope.count("states", self.states)
            scope.set_dimension(keywords["states"])
        for key in ("unknowns", "controls"):
            keywords[key] = scope.count(key, getattr(self, key))
        keywords |= scope.constants(self, "horizon", "guess", "scale")
        keywords |= scope.functions(self, ARGUMENTS)
        self.refuse_stray_keys(scope.used)

        from feynkac.learning.model import ParametricModel

        return ParametricModel, keywords
