"""A result's objects as JSON and named arrays, and back. Nothing in a file is ever run.

Objects of the library's own classes are stored by their attributes, and rebuilt without calling
them. Code is never stored: it is named by an address, which the reader must be given.

So the names of those classes and attributes are part of the format. Changing one needs a new
`FORMAT`, and a step here that rewrites older files' objects; tests/saved shows when.
"""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING
from functools import cached_property
from importlib import import_module
from typing import Any

import jax
import numpy as np

from feynkac.core.errors import ProblemError
from feynkac.core.identity import stated_class
from feynkac.core.immutability import Immutable
from feynkac.core.precision import precision

_PACKAGE = "feynkac."
_SUBJECTS = ("core", "pde", "control", "fbsde", "games", "markets", "learning")


class Writer:
    """`address_of` gives the name of anything that the reader will be given, or else None."""

    def __init__(self, address_of: Callable[[Any], Any]) -> None:
        self.objects: list[Any] = []
        self.arrays: dict[str, np.ndarray] = {}
        self._address_of = address_of
        self._seen: dict[int, tuple[int, Any]] = {}

    def written(self, item: Any) -> Any:
        """JSON for `item`. Anything but a plain value is an object with one key, its type."""
        if isinstance(item, jax.Array):
            return {"weak" if item.weak_type else "device": self._stored(np.asarray(item))}
        if isinstance(item, np.generic):
            return {"scalar": self._stored(np.asarray(item))}
        if isinstance(item, np.ndarray):
            # The order in memory decides the order of sums, and so the last digit.
            by_column = item.flags.f_contiguous and not item.flags.c_contiguous
            return {"columns": self._stored(item.T)} if by_column else {"array": self._stored(item)}
        if isinstance(item, float) and not math.isfinite(item):
            return {"float": str(item)}
        if item is None or type(item) in {bool, int, float, str}:
            return item
        if type(item) in {list, tuple}:
            return {type(item).__name__: [self.written(part) for part in item]}
        if isinstance(item, Mapping):
            return {"dict": [[self.written(k), self.written(v)] for k, v in item.items()]}
        if (address := self._address_of(item)) is not None:
            return {"given": address}
        return self.whole(item)

    def whole(self, item: Any) -> Any:
        """An object of one of the library's classes, stored once however often it is met."""
        if id(item) not in self._seen:
            cls = stated_class(item)
            if not cls.__module__.startswith(_PACKAGE):
                raise ProblemError(
                    f"this result cannot be saved: it holds a {type(item).__name__} that belongs "
                    "to neither its problem nor its method"
                )
            index = len(self.objects)
            self._seen[id(item)] = index, item
            self.objects.append(None)
            name = f"{cls.__module__.removeprefix(_PACKAGE)}:{cls.__name__}"
            content = _attributes(item, cls)
            self.objects[index] = [name, self.written(content)]
        return {"object": self._seen[id(item)][0]}

    def _stored(self, array: np.ndarray) -> str:
        name = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()
        self.arrays[name[:24]] = array
        return name[:24]


def _attributes(item: Any, cls: type) -> dict[str, Any] | list[Any]:
    """Figures that were worked out on demand are kept; private caches are not."""
    if isinstance(item, tuple):
        return item._asdict() if hasattr(item, "_asdict") else list(item)
    left_out = {"origin"} if type(item) is not cls else set()
    return {
        name: value
        for name, value in vars(item).items()
        if name not in left_out
        and not name.startswith("__")
        and not (name.startswith("_") and isinstance(getattr(cls, name, None), cached_property))
    }


class Reader:
    """`given` turns an address back into its object."""

    def __init__(
        self, objects: list[Any], arrays: Mapping[str, np.ndarray], given: Callable[[Any], Any]
    ) -> None:
        self._objects, self._arrays, self._given = objects, arrays, given
        self._built: dict[int, Any] = {}

    def read(self, node: Any) -> Any:
        """What `Writer.written` was given."""
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        match kind:
            case "array" | "columns" | "scalar":
                array = self._arrays[content].copy()
                return array[()] if kind == "scalar" else array.T if kind == "columns" else array
            case "device" | "weak":
                array = self._arrays[content].copy()
                with precision("float64" if array.dtype.itemsize == 8 else "float32"):
                    weak = kind == "weak" and not array.ndim
                    return jax.device_put(array.item() if weak else array)
            case "float":
                return float(content)
            case "list" | "tuple":
                return (list if kind == "list" else tuple)(map(self.read, content))
            case "dict":
                return {self.read(key): self.read(value) for key, value in content}
            case "given":
                return self._given(content)
        return self._object(content)

    def _object(self, index: int) -> Any:
        if index not in self._built:
            name, content = self._objects[index]
            cls, parts = _class_named(name), self.read(content)
            if tuple in cls.__mro__:
                item = cls(**parts) if isinstance(parts, dict) else tuple.__new__(cls, parts)
            else:
                fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
                # A field that a later release added takes its default.
                parts = {f.name: f.default for f in fields if f.default is not MISSING} | parts
                if missing := [field.name for field in fields if field.name not in parts]:
                    raise LookupError(f"its {name} lacks {', '.join(missing)}")
                item = object.__new__(cls)
                vars(item).update(parts)
                if isinstance(item, Immutable):
                    item.__check_init__()
            self._built[index] = item
        return self._built[index]


def _class_named(name: str) -> Any:
    module, _, title = name.partition(":")
    cls = None
    if module.partition(".")[0] in _SUBJECTS:
        cls = getattr(import_module(_PACKAGE + module), title, None)
    if not (isinstance(cls, type) and cls.__module__.startswith(_PACKAGE)):
        raise LookupError(f"unknown class {name!r}")
    return cls
