"""Seeded generators of problems with known values, for `honesty.py`.

Each module lists its generators in `FAMILIES`. A generator maps a NumPy `Generator` to a `Case`.
Numbers are problem parameters where possible, so that runs share compiled programs.
"""

from importlib import import_module
from operator import attrgetter
from pkgutil import iter_modules
from typing import Any, NamedTuple


class Case(NamedTuple):
    """A problem and its independently computed value.

    Attributes:
        truth: The value, with the shape of the estimate.
        bounded: Maps a step count to the value that a certificate of that scheme must contain.
        get_estimate: Maps the solution to the `Estimate` that is compared with `truth`.
    """

    problem: Any
    truth: Any
    bounded: Any = None
    get_estimate: Any = attrgetter("estimate")


def load_families():
    """Return every generator by name."""
    modules = [import_module(f"{__name__}.{entry.name}") for entry in iter_modules(__path__)]
    return {family.__name__: family for module in modules for family in module.FAMILIES}
