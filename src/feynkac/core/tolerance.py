"""What an error bar must reach, and what is said when the work cap comes first."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feynkac.core.errors import ConvergenceWarning, warn
from feynkac.core.options import Options

MORE_EFFORT = "Raise `effort`, or loosen `rtol` or `atol`"


@dataclass(frozen=True)
class Tolerance:
    """`atol` may be an array, with an entry for each of several values."""

    rtol: float
    atol: Any
    max_relative_atol: float | None = None
    """Caps `atol` at this fraction of |value|, so that an error above the value never passes."""

    @classmethod
    def of(cls, options: Options, size: Any, may_cancel: bool = True) -> Tolerance:
        """By default `atol` follows the `size` of what paths earn, so that a zero value ends.

        Unless earnings of opposite signs `may_cancel`, a small value needs relative accuracy.
        """
        if options.atol is not None:
            return cls(options.rtol, options.atol)
        cap = None if may_cancel else min(20 * options.rtol, 0.25)
        return cls(options.rtol, 0.2 * options.rtol * size, cap)

    def _get_atol(self, value: Any) -> Any:
        if self.max_relative_atol is None:
            return self.atol
        return np.minimum(self.atol, self.max_relative_atol * np.abs(value))

    def aim(self, value: Any) -> Any:
        """The larger of the two tolerances, which is a little stricter than their sum."""
        return np.maximum(np.maximum(self._get_atol(value), self.rtol * np.abs(value)), 1e-300)

    def allowed(self, value: Any) -> Any:
        """atol + rtol |value|."""
        return self._get_atol(value) + self.rtol * np.abs(value)

    def allows(self, error: Any, value: Any) -> bool:
        """Whether every error is within what is `allowed`."""
        return bool(np.all(error <= self.allowed(value)))


def warn_of_cap(error: float, aim: float, largest_part: str, advice: str = MORE_EFFORT) -> None:
    """Say that an error bar missed its aim, and why."""
    warn(
        f"the work cap came first: the error bar is {error:.2g}, mostly from {largest_part}, "
        f"against a tolerance of {aim:.2g}. {advice}",
        ConvergenceWarning,
    )
