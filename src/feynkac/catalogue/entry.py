"""What the catalogue holds about a problem."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

ExactSolution = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Reference:
    """The true value, how far off that figure may itself be, and how it is known."""

    value: float
    uncertainty: float
    method: str


class Listing(NamedTuple):
    """What is known of a problem before it is built."""

    name: str
    number: str | None
    description: str


class Case(NamedTuple):
    """What a builder returns for one choice of settings."""

    problem: Any
    reference: Reference | None
    exact: ExactSolution | None = None


@dataclass(frozen=True, repr=False)
class Entry:
    """A catalogue problem, built for one choice of `settings`.

    `reference` is None where no value is known for those settings. `exact(t, x)` is the solution
    as a `jax.numpy` function of one point, where it has a closed form.
    """

    name: str
    number: str | None
    description: str
    settings: Mapping[str, float]
    problem: Any
    reference: Reference | None
    exact: ExactSolution | None

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value:g}" for name, value in self.settings.items())
        reference = f"{self.reference.value:.8g}" if self.reference else None
        return f"Entry({self.name!r}{settings}, reference={reference})"
