"""Files of kind "control", whose keys are those of `ControlProblem`."""

from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator, TypeAdapter

from feynkac.core.errors import ProblemError, located
from feynkac.files.processes import starting_point
from feynkac.files.schema import (
    AbstractProblemFile,
    Section,
    Statement,
    Value,
    create_keyword_validator,
)
from feynkac.files.scope import Scope
from feynkac.files.structure import StructureSection

_ARGUMENTS = {"drift": ("t", "x", "a"), "running": ("t", "x", "a"), "terminal": ("x",)}


def _end(given: Any) -> Any:
    """Unlike other values, the end of a box may hold TOML's `inf` and `-inf`."""
    entries = given if isinstance(given, list) else [given]
    if all(type(x) in {int, float} for x in entries) and np.inf in map(abs, entries):
        return tuple(entries)
    return TypeAdapter(Value).validate_python(given)


End = Annotated[Any, PlainValidator(_end)]


class ActionsSection(Section):
    type: Annotated[str, create_keyword_validator("Reals", "Box", "Simplex")]
    size: Value | None = None
    low: End = None
    high: End = None

    def arguments(self, scope: Scope) -> tuple[Any, ...]:
        """The arguments of the set's class. An end that is left out is infinite."""
        size = 1 if self.size is None else scope.count("actions.size", self.size)
        if self.type != "Box":
            if self.low is not None or self.high is not None:
                raise ProblemError(f'actions: low and high need type = "Box"; got {self.type!r}')
            return (size,)
        ends = []
        for key, end, unbounded in (("low", self.low, -np.inf), ("high", self.high, np.inf)):
            if not isinstance(end, tuple | None):
                end = scope.constant(f"actions.{key}", end)
            end = np.atleast_1d(unbounded if end is None else end)
            if self.size is not None and end.shape not in {(1,), (size,)}:
                raise ProblemError(f"actions.size is {size}, but {key} has shape {end.shape}")
            ends.append(np.repeat(end, size) if end.shape == (1,) else end)
        return tuple(ends)


class AbstractSystemFile(AbstractProblemFile):
    """What control problems and games share."""

    dimension: Value | None = None
    x0: Value
    horizon: Value
    drift: Value
    diffusion: Value
    running: Value
    terminal: Value
    actions: ActionsSection
    structure: StructureSection | None = None

    arguments = ("a",)

    def keywords(
        self, scope: Scope, diffusion_reads: tuple[str, ...], *constants: str
    ) -> dict[str, Any]:
        """The problem's keywords, with those `constants` that only this kind has."""
        keywords: dict[str, Any] = {"x0": starting_point(scope, self.x0, self.dimension)}
        keywords |= scope.constants(self, "horizon", *constants)
        keywords |= scope.functions(self, _ARGUMENTS | {"diffusion": diffusion_reads})
        arguments = self.actions.arguments(scope)
        keywords["structure"] = self.structure and self.structure.build(scope)
        self.refuse_stray_keys(scope.used)

        from feynkac.control import actions

        with located("actions"):
            return keywords | {"actions": getattr(actions, self.actions.type)(*arguments)}


class ControlFile(AbstractSystemFile):
    sense: Annotated[str, create_keyword_validator("min", "max")]
    temperature: Value | None = None

    def statement(self, scope: Scope) -> Statement:
        keywords = self.keywords(scope, ("t", "x", "a"), "temperature")

        from feynkac.control.problem import ControlProblem

        return ControlProblem, keywords | {"sense": self.sense}
