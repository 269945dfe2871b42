"""What every kind of problem file shares: values, named tables, and readable complaints."""

import abc
import keyword
import re
import reprlib
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    PlainValidator,
    StrictBool,
    ValidationError,
    model_validator,
)

from feynkac.core.errors import ProblemError, suggestion
from feynkac.core.validation import finite_array
from feynkac.files.formulas import Formula
from feynkac.files.kinds import match_keyword
from feynkac.files.parsing import parse
lazy from feynkac.files.scope import Scope

RESERVED_NAMES = ("t", "x", "y", "z", "grad", "d", "i", "j", "pi")


class _UnknownKeyError(ProblemError):
    def __init__(self, key: str, known: Any) -> None:
        super().__init__(f"unknown key {key!r}. {suggestion(key, known)}")
        self.key = key


class Section(BaseModel):
    """A TOML table with fixed keys."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            raise ProblemError(f"expected a table of keys; got {reprlib.repr(table)}")
        for key in table:
            if key not in cls.model_fields:
                raise _UnknownKeyError(key, cls.model_fields)
        return table


class CsvFile(Section):
    """Numbers to be read from a file, whose path is relative to the problem file."""

    csv: str
    column: str | None = None
    decimal: Literal[".", ","] | None = None
    header: StrictBool | None = None
    totals: StrictBool | None = None


def _list_as_text(item: Any, depth: int = 0) -> str:
    if isinstance(item, list) and depth < 2:
        return f"[{', '.join(_list_as_text(entry, depth + 1) for entry in item)}]"
    return parse(item).text if isinstance(item, str) else str(finite_array("each entry", item))


def _holds_formulas(items: list[Any]) -> bool:
    rows = (item if isinstance(item, list) else [item] for item in items)
    return any(isinstance(entry, str) for row in rows for entry in row)


def _value(given: Any) -> Formula | CsvFile | np.ndarray:
    if isinstance(given, dict):
        return CsvFile.model_validate(given)
    if isinstance(given, list) and _holds_formulas(given):
        given = _list_as_text(given)
    if isinstance(given, str):
        if given.lower().endswith(".csv"):
            raise ProblemError(f"to read a file, write {{ csv = {given!r} }}")
        return parse(given)
    array = finite_array("the value", given)
    if array.ndim > 2 or array.size == 0:
        raise ProblemError(f"expected a number, a vector or a matrix; got shape {array.shape}")
    return array


def _name(name: str) -> str:
    if name in RESERVED_NAMES or keyword.iskeyword(name):
        raise ProblemError(f"the name {name!r} has a meaning in formulas; choose another")
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise ProblemError("a name is a letter followed by letters, digits or underscores")
    return name


Value = Annotated[Formula | CsvFile | np.ndarray, PlainValidator(_value)]
Name = Annotated[str, AfterValidator(_name)]


def create_keyword_validator(*keywords: str) -> PlainValidator:
    """Return a validator that accepts `keywords` in any letter case."""
    return PlainValidator(lambda value: match_keyword("value", value, keywords))


Statement = tuple[type, dict[str, Any]]
"""A problem's class, and its keywords."""


class AbstractProblemFile(Section):
    """A whole file. Each kind of problem adds its own keys, and says how to build it."""

    kind: str | None = None
    parameters: dict[Name, Value] = {}
    definitions: dict[Name, Value] = {}

    arguments: ClassVar[tuple[str, ...]] = ()
    """Names that this kind's formulas reserve, besides `RESERVED_NAMES`."""

    @abc.abstractmethod
    def statement(self, scope: Scope) -> Statement:
        """Evaluate every key before importing the problem's class, which loads JAX."""

    def refuse_stray_keys(self, used: set[str]) -> None:
        """A driver typed below [parameters] would otherwise be ignored in silence."""
        unset = type(self).model_fields.keys() - self.model_fields_set
        for name in (*self.parameters, *self.definitions):
            if name in unset and name not in used:
                raise ProblemError(_misplaced(name))


def _misplaced(key: str) -> str:
    return f"{key!r} belongs at the top of the file, before the first [table]"


def validated[File: AbstractProblemFile](kind: type[File], document: dict[str, Any]) -> File:
    """Check a TOML document against its kind, and report the first fault by its key."""
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        # A wrong key also makes the right one missing, and is the better thing to report.
        fault = min(error.errors(include_url=False), key=lambda f: f["type"] == "missing")
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, _UnknownKeyError) and cause.key in kind.model_fields:
        reason = _misplaced(cause.key)
    elif fault["type"] == "missing":
        reason = "this key is required"
    else:
        reason = str(cause or f"{fault['msg']}; got {reprlib.repr(fault['input'])}")
    where = ".".join(str(key) for key in fault["loc"] if key != "[key]")
    raise ProblemError(f"{where}: {reason}" if where else reason)
