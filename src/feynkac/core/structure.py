"""Facts that a certificate needs, and that cannot be read off a Python function."""

import math
import numbers
from dataclasses import dataclass, field, fields
from typing import Any

from feynkac.core import validation
from feynkac.core.errors import ProblemError

Range = tuple[float, float]


@dataclass(frozen=True, repr=False)
class Structure:
    """What the user vouches for. Each declaration is tested at sampled points, and one that fails
    is refused. Passing that test is not a proof: a certificate lists these as its hypotheses.

    Args:
        driver: The shape of a PDE's driver: "convex" or "concave" in (y, z), or "quadratic" for
            c |z|^2 / 2 + b(t, x).z + a(t, x) with a constant c.
        slope: (low, high): bounds on the driver's derivative in y.
        values: (low, high): a range that the solution stays in. Its ends may be infinite. The
            other declarations then need hold only for y in this range.
        convex: For a control problem: drift and diffusion are affine in (x, a), and the costs are
            convex in (x, a), or the rewards concave.
        curvature: For a control problem or a game: the running cost less curvature |a|^2 / 2 is
            still convex.
        z_curvature: (low, high): bounds on the eigenvalues of the Hessian in z of a PDE's driver
            that does not read y. One end may be infinite.
    """

    driver: str | None = None
    slope: Range | None = None
    values: Range | None = None
    convex: bool = False
    curvature: float | None = None
    z_curvature: Range | None = None

    def __post_init__(self) -> None:
        if self.driver not in (None, "convex", "concave", "quadratic"):
            raise ProblemError(
                f"driver must be 'convex', 'concave' or 'quadratic'; got {self.driver!r}"
            )
        if not isinstance(self.convex, bool):
            raise ProblemError(f"convex must be True or False; got {self.convex!r}")
        for name in ("slope", "values", "z_curvature"):
            if (ends := getattr(self, name)) is not None:
                object.__setattr__(self, name, _range(name, ends))
        if self.curvature is not None:
            object.__setattr__(self, "curvature", validation.positive("curvature", self.curvature))

    @property
    def declared(self) -> dict[str, Any]:
        """The declarations that were made."""
        given = {slot.name: getattr(self, slot.name) for slot in fields(self)}
        return {name: value for name, value in given.items() if value}

    def __repr__(self) -> str:
        return f"Structure({', '.join(f'{k}={v!r}' for k, v in self.declared.items())})"


@dataclass(frozen=True)
class Declared:
    """A problem's structure as a static field. All are equal, so that none causes a compilation."""

    structure: Structure | None = field(compare=False)


def checked_structure(structure: Any, subject: str, *allowed: str) -> Structure | None:
    """`structure`, which may declare only what is `allowed` for this subject."""
    if structure is None:
        return None
    if not isinstance(structure, Structure):
        raise ProblemError(f"structure must be a Structure; got {type(structure).__name__}")
    for name in structure.declared:
        if name not in allowed:
            raise ProblemError(
                f"the structure of {subject} may declare {', '.join(allowed)}; got {name}"
            )
    return structure


def _range(name: str, ends: Any) -> Range:
    pair = tuple(ends) if hasattr(ends, "__iter__") else ()
    if len(pair) != 2 or not all(isinstance(x, numbers.Real) and not math.isnan(x) for x in pair):
        raise ProblemError(f"{name} must be two numbers, (low, high); got {ends!r}")
    if pair[0] > pair[1] or pair[0] == math.inf or pair[1] == -math.inf:
        raise ProblemError(f"{name} must be (low, high) with low <= high; got {ends!r}")
    return float(pair[0]), float(pair[1])
