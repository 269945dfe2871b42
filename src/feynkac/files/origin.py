"""A problem file as it was read, from which its problem is built, with any changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

lazy import equinox as eqx

from feynkac.core.errors import ProblemError, located, suggestion
from feynkac.files.deepbsde import Configuration
from feynkac.files.kinds import DEEPBSDE_TABLE, kind_of
from feynkac.files.schema import AbstractProblemFile, Statement, validated
from feynkac.files.scope import Scope
from feynkac.files.spreadsheets import Spreadsheets

_NAMED_TABLES = ("parameters", "definitions", DEEPBSDE_TABLE)


@dataclass(frozen=True)
class Origin:
    """A file as it was read. All origins are equal, so that none causes a compilation."""

    path: Path = field(compare=False)
    document: dict[str, Any] = field(compare=False, repr=False)
    spreadsheets: Spreadsheets = field(compare=False, repr=False)

    def changed(self, overrides: Mapping[str, Any]) -> Origin:
        document = {k: dict(v) if isinstance(v, dict) else v for k, v in self.document.items()}
        places = _places(document)
        for name, value in overrides.items():
            if name not in places:
                known = [key for key in places if key.partition(".")[0] not in _NAMED_TABLES]
                raise ProblemError(
                    f"{self.path} has no parameter or key {name!r}. {suggestion(name, known)}"
                )
            if value is None:
                raise ProblemError(f"{name} must be numbers or a formula; got None")
            table, key = places[name]
            table[key] = value
        return replace(self, document=document)

    def varied(self, name: str) -> Any:
        """What the file gives for a name that is to be swept, if it has that name."""
        if DEEPBSDE_TABLE in self.document and name.endswith("num_time_interval"):
            raise ProblemError(f"{name} is an option of a method, and no part of the problem")
        table, key = _places(self.document).get(name, ({}, name))
        if isinstance(given := table.get(key), dict) and "csv" in given:
            return self.spreadsheets.vector(given["csv"], given.get("column"))
        return None if key == "exercise_times" else given

    def problem(self) -> Any:
        with located(self.path):
            if DEEPBSDE_TABLE in self.document:
                problem_class, keywords = Configuration.of(self.document).statement()
            else:
                problem_class, keywords = self._statement()
            return _add_origin_field(problem_class)(origin=self, **keywords)

    def _statement(self) -> Statement:
        kind = kind_of(self.document)
        schema = getattr(import_module(f"feynkac.files.{kind}"), f"{kind.title()}File")
        file: AbstractProblemFile = validated(schema, self.document)
        scope = Scope(file, self.spreadsheets)
        problem_class, keywords = file.statement(scope)
        return problem_class, keywords | {"parameters": scope.parameters}


def _places(document: dict[str, Any]) -> dict[str, tuple[dict[str, Any], str]]:
    """For each name that can be changed, its table and its key there."""
    places = {key: (document, key) for key in document}
    for title, table in document.items():
        if isinstance(table, dict):
            places |= {f"{title}.{key}": (table, key) for key in table}
    for title in _NAMED_TABLES:
        if isinstance(table := document.get(title), dict):
            places |= {name: (table, name) for name in table}
    return places


def _with_parameters(self: Any, /, **changes: Any) -> Any:
    """The problem that the file states for these parameters."""
    return self.origin.changed(changes).problem()


def _reduce_problem(self: Any) -> tuple[Any, ...]:
    """A class made at run time cannot be pickled by name, so its base class is."""
    return _allocate_problem, (type(self).__base__,), vars(self)


def _allocate_problem(base: type) -> Any:
    return object.__new__(_add_origin_field(base))


@cache
def _add_origin_field(base: Any) -> Any:
    """Subclass `base` so that a changed parameter reaches every key of the file that uses it."""
    if not issubclass(base, eqx.Module):

        @dataclass(frozen=True, repr=False, eq=False)
        class FileRecord(base):
            origin: Origin = field(kw_only=True)
            with_parameters = _with_parameters
            __reduce__ = _reduce_problem

        return FileRecord

    class FileProblem(base):
        origin: Origin = eqx.field(static=True)
        with_parameters = _with_parameters
        __reduce__ = _reduce_problem
        __repr__ = base.__repr__

        def __init__(self, origin: Origin, **keywords: Any) -> None:
            super().__init__(**keywords)
            self.origin = origin

    return FileProblem
