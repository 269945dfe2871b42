"""Options that hold several values: NAME=VALUE pairs, and lists with commas."""

from collections.abc import Sequence
from typing import Any

from feynkac.core.errors import ProblemError


def parse_headings(text: str) -> list[str]:
    """The names in a list with commas."""
    return [name.strip() for name in text.split(",") if name.strip()]


def parse_value_lists(assignments: Sequence[str]) -> dict[str, list[float]]:
    """The numbers that NAME=A,B,C pairs give."""
    lists: dict[str, list[float]] = {}
    for assignment in assignments:
        name, _, values = (part.strip() for part in assignment.partition("="))
        if name in lists:
            raise ProblemError(f"--vary names {name!r} twice")
        try:
            lists[name] = [float(value) for value in values.split(",")]
        except ValueError:
            raise ProblemError(
                f"--vary takes NAME=A,B,C, such as strike=90,100,110; got {assignment!r}"
            ) from None
    return lists


def parse_settings(flag: str, assignments: Sequence[str]) -> dict[str, Any]:
    """The numbers, or else the words, that NAME=VALUE pairs give."""
    return dict(_parse_setting(flag, assignment) for assignment in assignments)


def _parse_setting(flag: str, assignment: str) -> tuple[str, Any]:
    name, _, value = (part.strip() for part in assignment.partition("="))
    if not (name and value):
        raise ProblemError(f"{flag} takes NAME=VALUE, such as strike=110; got {assignment!r}")
    try:
        return name, float(value)
    except ValueError:
        return name, value
