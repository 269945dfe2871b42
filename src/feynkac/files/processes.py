"""The [process] table: one class for each process, with the keywords of its Python class."""

import reprlib
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import PlainValidator

from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.files.kinds import match_keyword
from feynkac.files.schema import Section, Value
from feynkac.files.scope import Scope


class AbstractProcessSection(Section):
    class_name: ClassVar[str]

    type: str
    dimension: Value | None = None
    x0: Value

    def keywords(self, scope: Scope) -> dict[str, Any]:
        """The arguments of the process's class. This also settles d in `scope`."""
        correlated = self.dimension is None and "correlation" in self.model_fields_set
        if correlated and scope.constant("process.x0", self.x0).ndim == 0:
            raise ProblemError(
                "process: there is a correlation but x0 is one number; give the dimension"
            )
        x0 = starting_point(scope, self.x0, self.dimension, "process.")
        stated = sorted(self.model_fields_set - AbstractProcessSection.model_fields.keys())
        return {"x0": x0} | {key: self._keyword(scope, key, getattr(self, key)) for key in stated}

    def _keyword(self, scope: Scope, key: str, value: Value) -> Any:
        return scope.constant(f"process.{key}", value, symmetric=key == "correlation")


def starting_point(scope: Scope, x0: Value, dimension: Value | None, table: str = "") -> np.ndarray:
    """x0, which a `dimension` lets be one number or a formula in i. This settles d in `scope`."""
    if dimension is None:
        point = validation.state(f"{table}x0", scope.constant(f"{table}x0", x0))
        scope.set_dimension(len(point))
        return point
    count = scope.count(f"{table}dimension", dimension)
    scope.set_dimension(count)
    point = scope.constant(f"{table}x0", x0)
    if point.shape not in {(), (count,)}:
        raise ProblemError(f"{table}dimension is {count}, but x0 has shape {point.shape}")
    return np.broadcast_to(point, count)


class DiffusionSection(AbstractProcessSection):
    class_name = "Diffusion"

    drift: Value
    diffusion: Value

    def _keyword(self, scope: Scope, key: str, value: Value) -> Any:
        return scope.function(f"process.{key}", value, ("t", "x"))


class _AbstractGaussianSection(AbstractProcessSection):
    volatility: Value | None = None
    correlation: Value | None = None


class BrownianSection(_AbstractGaussianSection):
    class_name = "BrownianMotion"

    drift: Value | None = None


class GeometricSection(BrownianSection):
    class_name = "GeometricBrownianMotion"


class OrnsteinUhlenbeckSection(_AbstractGaussianSection):
    class_name = "OrnsteinUhlenbeck"

    reversion: Value
    mean: Value | None = None


_SECTIONS: dict[str, type[AbstractProcessSection]] = {
    section.class_name: section
    for section in (DiffusionSection, BrownianSection, GeometricSection, OrnsteinUhlenbeckSection)
}


def _section(table: Any) -> AbstractProcessSection:
    if not isinstance(table, dict):
        raise ProblemError(f"expected a [process] table; got {reprlib.repr(table)}")
    if "type" not in table:
        raise ProblemError(f"the key 'type' is required: one of {', '.join(_SECTIONS)}")
    return _SECTIONS[match_keyword("type", table["type"], _SECTIONS)].model_validate(table)


Process = Annotated[AbstractProcessSection, PlainValidator(_section)]
