"""What a solver reports as it works. Importing this module does not load JAX."""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

logger = logging.getLogger("feynkac")


def print_diagnostic(message: object) -> None:
    """Write a line to stderr, or discard it if stderr is closed: the run must continue."""
    if sys.stderr is not None:
        with suppress(OSError, ValueError):
            print(message, file=sys.stderr, flush=True)


@dataclass(frozen=True, repr=False)
class Record:
    """One moment of a run. `step` counts training steps; `fraction` is the stage's share done."""

    stage: str
    step: int
    fraction: float = 1.0
    loss: float | None = None
    value: float | None = None
    error: float | None = None
    epsilon: float | None = None

    def __str__(self) -> str:
        figures = {
            "loss": (self.loss, ".3g"),
            "value": (self.value, ".6g"),
            "error": (self.error, ".2g"),
            "epsilon": (self.epsilon, ".3g"),
        }
        shown = [f"{name} {x:{form}}" for name, (x, form) in figures.items() if x is not None]
        return ", ".join([f"{self.stage}: step {self.step}", *shown])

    def __repr__(self) -> str:
        return f"Record({self})"


class History(tuple[Record, ...]):
    """The records of a run, oldest first."""

    def __repr__(self) -> str:
        return f"History({len(self)} records" + (f"; last: {self[-1]})" if self else ")")


Progress = Callable[[Record], None] | bool | None


class Recorder:
    """Keeps a run's records, and passes each to the log and to the user's `progress`."""

    def __init__(self, progress: Progress = None) -> None:
        self._progress = progress
        self._records: list[Record] = []

    def __call__(self, record: Record) -> None:
        self._records.append(record)
        logger.debug("%s", record)
        if callable(self._progress):
            self._progress(record)
        elif self._progress:
            print_diagnostic(record)

    @property
    def history(self) -> History:
        """Everything recorded so far."""
        return History(self._records)
