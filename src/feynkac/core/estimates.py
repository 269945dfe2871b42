"""A number with an honest error bar."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feynkac.core.validation import summary


@dataclass(frozen=True, repr=False, eq=False)
class Estimate:
    """A value and the half-width of its 95% error bar. An estimate is not a proven bound.

    `value` and `error` are floats, or NumPy arrays of one shape. `parts` gives the share of
    `error` that each source contributes; the shares add up to it.
    """

    value: Any
    error: Any
    parts: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        parts = {name: _plain(part) for name, part in self.parts.items()}
        object.__setattr__(self, "value", _plain(self.value))
        object.__setattr__(self, "error", _plain(self.error))
        object.__setattr__(self, "parts", parts)

    @classmethod
    def from_parts(cls, value: Any, parts: Mapping[str, Any]) -> Estimate:
        """The estimate whose error is the sum of `parts`."""
        return cls(value, sum(parts.values()), parts)

    def entry(self, index: Any) -> Estimate:
        """The estimate of some entries of an array."""
        parts = {
            name: np.broadcast_to(x, self.value.shape)[index] for name, x in self.parts.items()
        }
        return Estimate(self.value[index], self.error[index], parts)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Estimate)
            and np.array_equal(self.value, other.value)
            and np.array_equal(self.error, other.error)
        )

    def __float__(self) -> float:
        return float(self.value)

    def __format__(self, form: str) -> str:
        is_numeric = form.endswith(tuple("eEfFgG%")) and not np.ndim(self.value)
        return (
            f"{self.value:{form}} ± {self.error:{form}}" if is_numeric else format(str(self), form)
        )

    def __str__(self) -> str:
        if np.ndim(self.value):
            return f"{summary(self.value)} ± {summary(self.error)}"
        if not 0 < self.error < math.inf:
            return f"{self.value:.10g} ± {self.error:g}"
        # Two digits of the error bar, and the value to the same place.
        place = math.floor(math.log10(self.error)) - 1
        if -10 <= place <= 0:
            return f"{self.value:.{-place}f} ± {self.error:.{-place}f}"
        digits = math.floor(math.log10(max(abs(self.value), self.error))) - place
        return f"{self.value:.{digits}e} ± {self.error:.1e}"

    def __repr__(self) -> str:
        return f"Estimate({self})"


def _plain(value: Any) -> Any:
    array = np.asarray(value, dtype=np.float64)
    return array if array.ndim else float(array)
