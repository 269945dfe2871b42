"""Finding a problem by name and building it for the settings asked for."""

import importlib
import inspect
import numbers
import sys
import weakref
from collections.abc import Mapping
from types import MappingProxyType

from feynkac.catalogue.contents import CONTENTS
from feynkac.catalogue.entry import Entry, Listing
from feynkac.core.errors import ProblemError, suggestion
from feynkac.core.limits import MAX_DIMENSION

_INDEX = {listing.name: (module, listing) for module in CONTENTS for listing in CONTENTS[module]}
_SIGNED_SETTINGS = {"correlation"}
_SOURCES: dict[int, tuple[str, Mapping[str, float]]] = {}


def names() -> list[str]:
    """The name of every problem in the catalogue."""
    return list(_INDEX)


def listings() -> list[Listing]:
    """The name, number and description of every problem, without building any."""
    return [listing for _, listing in _INDEX.values()]


def get(name: str, /, **settings: float) -> Entry:
    """Build the problem called `name`, as in `get("hjb", dimension=10, lam=0.5)`."""
    if name not in _INDEX:
        raise ProblemError(f"The catalogue has no problem {name!r}. {suggestion(name, _INDEX)}")
    module, listing = _INDEX[name]
    build = getattr(importlib.import_module(f"{__package__}.{module}"), name.replace("-", "_"))
    chosen = {key: given.default for key, given in inspect.signature(build).parameters.items()}
    for key, value in settings.items():
        if key not in chosen:
            raise ProblemError(f"{name} has no setting {key!r}. {suggestion(key, chosen)}")
        chosen[key] = _checked(key, value)
    entry = Entry(*listing, MappingProxyType(chosen), *build(**chosen))
    _SOURCES[id(entry.problem)] = name, entry.settings
    weakref.finalize(entry.problem, _SOURCES.pop, id(entry.problem), None)
    return entry


def source_of(problem: object) -> tuple[str, Mapping[str, float]] | None:
    """The name and settings of a problem that `get` built, or None for any other."""
    return _SOURCES.get(id(problem))


def _checked(key: str, value: float) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and abs(value) <= sys.float_info.max):
        raise ProblemError(f"{key} must be a finite number; got {value!r}")
    if key in {"dimension", "players"}:
        if value != int(value) or not 1 <= value <= MAX_DIMENSION:
            raise ProblemError(
                f"{key} must be a whole number from 1 to {MAX_DIMENSION:,}; got {value!r}"
            )
        return int(value)
    if value <= 0 and key not in _SIGNED_SETTINGS:
        raise ProblemError(f"{key} must be positive; got {value!r}")
    return float(value)
