"""Keeping a problem as it was stated, so that a result always belongs to the problem it names."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType
from typing import Any, NoReturn

import jax
import numpy as np


@jax.tree_util.register_pytree_node_class
class FrozenParameters(dict[str, Any]):
    """A problem's `parameters`. `copy()` and `|` return ordinary dictionaries."""

    def _refuse_change(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            "a problem's parameters are read-only: use problem.with_parameters(name=value)"
        )

    __setitem__ = __delitem__ = __ior__ = _refuse_change
    clear = pop = popitem = setdefault = update = _refuse_change

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return FrozenParameters, (dict(self),)

    def tree_flatten(self) -> tuple[list[Any], tuple[str, ...]]:
        names = tuple(sorted(self))
        return [self[name] for name in names], names

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: list[Any]) -> FrozenParameters:
        return cls(zip(names, values, strict=True))


class Immutable:
    """Makes a frozen dataclass's arrays and `parameters` read-only, in copies of it too."""

    def __check_init__(self) -> None:
        """Equinox calls this after `__init__`; other classes call it themselves."""
        attributes = vars(self)
        values = list(attributes.values())
        if attributes.get("parameters") is not None:
            attributes["parameters"] = FrozenParameters(attributes["parameters"])
            values += attributes["parameters"].values()
        for value in values:
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__check_init__()


@dataclass(frozen=True)
class FunctionSnapshot:
    """Calls `function` with the variables that it read when the snapshot was taken.

    This serves functions that cannot be traced in advance. It copies global and enclosing
    variables, containers, arrays and the module's other functions, but no object's attributes.
    """

    function: Callable[..., Any]
    copy: Callable[..., Any] = field(compare=False)

    @classmethod
    def from_function(cls, function: Any) -> Any:
        """Anything but a plain Python function is returned as it is."""
        if not isinstance(function, FunctionType):
            return function
        return cls(function, _copy_variable(function, function.__globals__, {}))

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.copy(*arguments, **keywords)


def _copy_variable(value: Any, namespace: dict[str, Any], copies: dict[int, Any]) -> Any:
    """`copies` maps each original's id to its copy, which ends recursion."""

    def copy(item: Any) -> Any:
        return _copy_variable(item, namespace, copies)

    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) in {list, tuple}:
        return type(value)(map(copy, value))
    if type(value) is dict:
        copies[id(value)] = result = {}
        result.update({key: copy(item) for key, item in value.items()})
        return result
    if not (isinstance(value, FunctionType) and value.__globals__ is namespace):
        return value
    cells, variables = tuple(CellType() for _ in value.__closure__ or ()), dict(namespace)
    copies[id(value)] = function = FunctionType(value.__code__, variables, closure=cells)
    function.__defaults__ = copy(value.__defaults__)
    function.__kwdefaults__ = copy(value.__kwdefaults__)
    for cell, original in zip(cells, value.__closure__ or (), strict=True):
        with suppress(ValueError):  # The enclosing variable is not yet assigned.
            cell.cell_contents = copy(original.cell_contents)
    for name in namespace.keys() & _list_names(value.__code__):
        variables[name] = copy(namespace[name])
    return function


def _list_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)
