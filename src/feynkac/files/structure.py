"""The [structure] table, whose keys are those of `Structure`."""

import math
from typing import Annotated, Any

from pydantic import AfterValidator, PlainValidator, StrictBool, StrictStr, TypeAdapter

from feynkac.core import validation
from feynkac.core.errors import ProblemError, located
from feynkac.core.structure import Structure
from feynkac.files.schema import Section, Value
from feynkac.files.scope import Scope


def _ends(given: Any) -> tuple[Any, ...]:
    """Unlike other values, the end of a range may be TOML's `inf` or `-inf`."""
    if not isinstance(given, list | tuple) or len(given) != 2:
        raise ProblemError(f"expected [low, high], each a number or a formula; got {given!r}")
    value: TypeAdapter[Any] = TypeAdapter(Value)
    return tuple(x if x in (-math.inf, math.inf) else value.validate_python(x) for x in given)


Ends = Annotated[tuple[Any, ...], PlainValidator(_ends)]


class StructureSection(Section):
    driver: Annotated[StrictStr, AfterValidator(str.casefold)] | None = None
    slope: Ends | None = None
    values: Ends | None = None
    z_curvature: Ends | None = None
    convex: StrictBool | None = None
    curvature: Value | None = None

    def build(self, scope: Scope) -> Structure:
        """The declarations. The problem refuses those that do not belong to its kind."""

        def evaluated(key: str, given: Any) -> Any:
            if isinstance(given, tuple):
                return tuple(evaluated(key, end) for end in given)
            if isinstance(given, str | bool | float):
                return given
            return validation.scalar(key, scope.constant(key, given))

        declared = {key: evaluated(f"structure.{key}", x) for key, x in self if x is not None}
        with located("structure"):
            return Structure(**declared)
