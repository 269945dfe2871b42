"""Formulas as lists of whitelisted steps, and their evaluation. No text is ever run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from feynkac.core.errors import ProblemError
from feynkac.core.limits import MAX_MATRIX_ENTRIES
from feynkac.files.limits import MAX_COMPUTED_ENTRIES, MAX_OPERATIONS
from feynkac.files.operations import Operation, is_constant

_SHOWN_EACH_SIDE = 36


class Step(NamedTuple):
    """Push a constant or a name's value, or apply an operation to the last `operands` values."""

    action: Any
    position: int = 0
    operands: int = 0


class Budget:
    """Stops a computation before it takes too much memory or time."""

    def __init__(self) -> None:
        self._operations = 0
        self._entries = 0

    def spend(self, entries: int) -> None:
        self._operations += 1
        self._entries += entries
        for used, limit, what in (
            (entries, MAX_MATRIX_ENTRIES, "entries in one array"),
            (self._entries, MAX_COMPUTED_ENTRIES, "array entries in all"),
            (self._operations, MAX_OPERATIONS, "operations"),
        ):
            if used > limit:
                raise ProblemError(f"this takes {used:,} {what}; the limit is {limit:,}")


def error_at(text: str, position: int, reason: str) -> ProblemError:
    """An error that shows the formula, with a mark under the character at fault."""
    start, end = max(position - _SHOWN_EACH_SIDE, 0), position + _SHOWN_EACH_SIDE
    before = "..." if start > 0 else ""
    after = "..." if end < len(text) else ""
    shown = "".join(c if c.isprintable() else "?" for c in text[start:end])
    mark = " " * (len(before) + position - start) + "^"
    return ProblemError(f"{reason}\n    {before}{shown}{after}\n    {mark}")


@dataclass(frozen=True)
class Formula:
    """Formulas with the same text are equal, so reading one again compiles nothing."""

    text: str
    steps: tuple[Step, ...] = field(compare=False, repr=False)
    counts: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    """The names used in indices and sizes, which cannot be traced."""

    @classmethod
    def constant(cls, value: Any) -> Formula:
        array = np.asarray(value, np.float64)
        return cls(repr(array.tolist()), (Step(array),))

    @property
    def names(self) -> dict[str, int]:
        """The names that the formula reads, each with a position where it does."""
        return {step.action: step.position for step in self.steps if isinstance(step.action, str)}

    def evaluate(self, values: Mapping[str, Any], budget: Budget) -> Any:
        stack: list[Any] = []
        for action, position, count in self.steps:
            if not isinstance(action, Operation):
                stack.append(values[action] if isinstance(action, str) else action)
                continue
            try:
                stack[-count:] = [_apply(action, stack[-count:], budget)]
            except ProblemError as error:
                raise error_at(self.text, position, str(error)) from None
        return stack.pop()


def _apply(operation: Operation, operands: list[Any], budget: Budget) -> Any:
    xp = next((value.__array_namespace__() for value in operands if not is_constant(value)), np)
    try:
        with np.errstate(all="ignore"):
            budget.spend(operation.size(*operands))
            result = operation.apply(xp, *operands)
    except ProblemError:
        raise
    except np.linalg.LinAlgError as error:
        raise ProblemError(str(error)) from None
    except ValueError, TypeError, IndexError:
        shapes = " and ".join(str(np.shape(value)) for value in operands[:4])
        raise ProblemError(f"this cannot be done with values of shape {shapes}") from None
    if np.ndim(result) > 2:
        raise ProblemError(f"values are numbers, vectors or matrices; got shape {result.shape}")
    return result
