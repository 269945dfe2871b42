"""Bounds on a value that follow from a theorem. Importing this module does not load JAX."""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context

ONE_SIDED_99 = 2.326348
"""Standard errors by which one bound is widened, to hold at 99% Monte Carlo confidence."""

TWO_SIDED_99 = 2.575829
"""The same for each of two bounds that must hold together."""

CONFIDENCE = "Sample means are taken to be normal, for 99% confidence."
_CROSSED = (
    "Nothing is proven: the sampled bounds crossed, so a hypothesis or the sample is at fault."
)


@dataclass(frozen=True, repr=False)
class Certificate:
    """The value of a named, time-discretised problem lies between `low` and `high`.

    Attributes:
        low: The lower bound. A side that no theorem gives is infinite.
        high: The upper one. The two hold together at 99% Monte Carlo confidence.
        scheme: The discretised problem, in words.
        steps: Its number of time steps.
        step_bias: An estimate of its value less the problem's own, outside the bounds; None if it
            was not measured.
        hypotheses: What the theorem assumes, in words.
    """

    low: float
    high: float
    scheme: str
    steps: int
    step_bias: float | None
    hypotheses: tuple[str, ...]

    def __post_init__(self) -> None:
        if is_crossed := self.low > self.high:
            object.__setattr__(self, "hypotheses", (*self.hypotheses, _CROSSED))
        for name, infinite in (("low", -math.inf), ("high", math.inf)):
            if is_crossed or not math.isfinite(getattr(self, name)):
                object.__setattr__(self, name, infinite)

    @property
    def width(self) -> float:
        """high - low."""
        return self.high - self.low

    def __str__(self) -> str:
        digits = 6
        if 0 < self.width < math.inf:
            size = max(abs(self.low), abs(self.high))
            digits = min(max(math.ceil(math.log10(size / self.width)) + 3, 4), 16)
        return f"[{self.low:.{digits}g}, {self.high:.{digits}g}] for {self.scheme}"

    def __repr__(self) -> str:
        return f"Certificate({self})"


def rounded_up(bound: float) -> str:
    """To two digits. A bound that is rounded down is no longer one."""
    if not 0 < bound < math.inf:
        return "no bound" if bound > 0 else "0"
    return f"{float(Context(2, ROUND_CEILING).create_decimal(repr(float(bound)))):g}"
