"""What the library raises and warns about. Importing this module does not load JAX."""

import difflib
import sys
import warnings
from collections.abc import Generator, Iterable
from contextlib import contextmanager


class ProblemError(ValueError):
    """Bad input. The message names the argument, what was expected and what arrived."""


class WarmStartError(ProblemError):
    """The warm start does not fit. The problem can still be solved without it."""


class CheckpointError(ProblemError):
    """A checkpoint is damaged, or belongs to another problem, method or options."""


class OutputError(ProblemError):
    """A file cannot be written, or exists and may not be replaced."""


class DivergenceError(ArithmeticError):
    """A computation left the finite numbers, so there is no answer to give."""


class PeerError(ConnectionError):
    """Another process of a distributed job has stopped."""


class ConvergenceWarning(UserWarning):
    """The tolerance was not met. The error bar is wider than requested, and may be infinite."""


def describe_error(error: BaseException) -> str:
    """The message of one of the library's errors, or the type and message of any other."""
    if isinstance(error, ProblemError | DivergenceError | PeerError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a misspelt one."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Known: {', '.join(names) or 'none'}."


@contextmanager
def located(where: object) -> Generator[None]:
    """Put the key or file at fault in front of any complaint."""
    try:
        yield
    except ProblemError as error:
        raise ProblemError(f"{where}: {error}") from None


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep in the library this is called."""
    frame, level = sys._getframe(), 1
    inside = ("feynkac.", "functools")  # A cached property is called from the latter.
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(inside):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
