"""A problem with some of its numbers changed, each named as `strike` or `process.volatility`."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feynkac.core.errors import ProblemError, suggestion
from feynkac.core.functions import UserFunction


def changed(problem: Any, changes: Mapping[str, Any]) -> Any:
    """A name is a parameter's, or else the dotted path of an argument. In a file it is a key."""
    if hasattr(problem, "origin"):
        stated = {name: _like(problem.origin.varied(name), x) for name, x in changes.items()}
        return problem.with_parameters(**stated)
    given = problem.parameters
    parameters = {name: _like(given[name], x) for name, x in changes.items() if name in given}
    problem = problem.with_parameters(**parameters) if parameters else problem
    for name, value in changes.items():
        if name not in parameters:
            if name not in (known := list(_paths(problem))):
                hint = suggestion(name, [*known, *problem.parameters])
                raise ProblemError(f"the problem has no parameter or number {name!r}. {hint}")
            problem = _rebuilt(problem, name, value)
    return problem


def _arguments(item: Any) -> dict[str, Any]:
    stated, names = getattr(item, "stated", {}), inspect.signature(type(item)).parameters
    return {name: stated[name] if name in stated else getattr(item, name) for name in names}


def _paths(item: Any) -> Iterator[str]:
    for name, value in _arguments(item).items():
        if name in {"parameters", "structure", "actions"} or isinstance(value, UserFunction | str):
            continue
        if dataclasses.is_dataclass(value):
            yield from (f"{name}.{path}" for path in _paths(value))
        elif value is not None or name in {"temperature", "initial_positions"}:
            yield name


def _rebuilt(item: Any, path: str, value: Any) -> Any:
    arguments, (name, _, rest) = _arguments(item), path.partition(".")
    if rest:
        value = _rebuilt(arguments[name], rest, value)
    elif name != "exercise_times":
        value = _like(arguments[name], value)
    return type(item)(**arguments | {name: value})


def _like(present: Any, value: Any) -> Any:
    """One number stands for a whole vector: alone, it would change the problem's dimension."""
    is_vector = np.array(present, object).ndim == 1
    return [value] * len(present) if is_vector and np.isscalar(value) else value
