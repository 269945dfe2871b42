"""The options that every solver takes, checked once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.core.history import Progress

GRADIENT_LOOSENESS = 10


@dataclass(frozen=True)
class Options:
    """See `feynkac.solve` for what each one means."""

    rtol: float = 1e-3
    atol: float | None = None
    steps: int | None = None
    seed: int = 0
    effort: float = 1.0
    dtype: Any = "float32"
    progress: Progress = None

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            "rtol": validation.non_negative("rtol", self.rtol),
            "seed": validation.seed(self.seed),
            "steps": validation.steps(self.steps),
            "effort": validation.positive("effort", self.effort),
            "dtype": _dtype_name(self.dtype),
        }
        if self.atol is not None:
            checked["atol"] = validation.non_negative("atol", self.atol)
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if self.rtol == 0 and not self.atol:
            raise ProblemError("rtol and atol are both zero; make one of them positive")
        if not (
            self.progress is None or isinstance(self.progress, bool) or callable(self.progress)
        ):
            raise ProblemError(
                f"progress must be True, False or a function of a record; got {self.progress!r}"
            )

    def gradient_rtol(self, given: Any) -> float:
        """The `rtol` of a gradient: the one given, or else a looser one than the value's."""
        if given is None:
            return GRADIENT_LOOSENESS * (self.rtol or Options.rtol)
        return validation.positive("rtol", given)


def _dtype_name(dtype: Any) -> str:
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = None
    if name not in {"float32", "float64"}:
        raise ProblemError(f"dtype must be 'float32' or 'float64'; got {dtype!r}")
    return name
