"""The names of one problem file, and the constants and functions made from them."""

import graphlib
import inspect
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feynkac.core import validation
from feynkac.core.errors import ProblemError, located, suggestion
from feynkac.core.limits import MAX_DIMENSION
from feynkac.files.formulas import Budget, Formula, Step, error_at
from feynkac.files.schema import RESERVED_NAMES, AbstractProblemFile, CsvFile, Section, Value
from feynkac.files.spreadsheets import Spreadsheets

Plan = tuple[tuple[str, Formula], ...]
"""Named formulas, each after those that it reads."""


def _run(plan: Plan, values: dict[str, Any], budget: Budget) -> None:
    for name, formula in plan:
        with located(name):
            values[name] = formula.evaluate(values, budget)


@dataclass(frozen=True)
class FormulaFunction:
    """A formula as a function of `arguments`, with `parameters` as keyword-only arguments."""

    arguments: tuple[str, ...]
    parameters: tuple[str, ...]
    plan: Plan

    @property
    def __signature__(self) -> inspect.Signature:
        slot = inspect.Parameter
        positional = [slot(name, slot.POSITIONAL_ONLY) for name in self.arguments]
        return inspect.Signature(positional + [slot(n, slot.KEYWORD_ONLY) for n in self.parameters])

    def __call__(self, /, *arguments: Any, **parameters: Any) -> Any:
        values = dict(zip(self.arguments, arguments, strict=True)) | parameters
        _run(self.plan, values, Budget())
        return values[self.plan[-1][0]]


class Scope:
    """Names that hold numbers are the problem's `parameters`; those that hold formulas follow."""

    def __init__(self, file: AbstractProblemFile, spreadsheets: Spreadsheets) -> None:
        self._spreadsheets = spreadsheets
        self._budget = Budget()
        self._reserved = (*RESERVED_NAMES, *file.arguments)
        self._formulas: dict[str, Formula] = {}
        self.parameters: dict[str, np.ndarray] = {}
        self.used: set[str] = set()
        if twice := sorted(file.parameters.keys() & file.definitions.keys()):
            raise ProblemError(f"{twice[0]!r} is under both [parameters] and [definitions]")
        for name, value in (file.parameters | file.definitions).items():
            if isinstance(value, Formula):
                self._formulas[name] = value
            else:
                self.parameters[name] = self._numbers(name, value)
        self._constants: dict[str, Any] = dict(self.parameters)
        for name, formula in self._formulas.items():
            self._require_known(name, formula)
        self._order = self._sorted_definitions()

    def set_dimension(self, dimension: int) -> None:
        """Give d, i and j their meaning."""
        self._formulas["d"] = Formula.constant(dimension)
        self._order.insert(0, "d")

    def constant(self, key: str, value: Value, *, symmetric: bool = False) -> np.ndarray:
        """The numbers that `key` states, computed in double precision."""
        if not isinstance(value, Formula):
            return self._numbers(key, value, symmetric)
        plan = self._plan(key, value, ())
        pending = tuple(entry for entry in plan if entry[0] not in self._constants)
        _run(pending, self._constants, self._budget)
        with located(key):
            result = value.evaluate(self._constants, self._budget)
        return validation.finite_array(key, result)

    def count(self, key: str, value: Value) -> int:
        """The dimension that `key` states."""
        return validation.count(key, self.constant(key, value), MAX_DIMENSION)

    def constants(self, section: Section, *keys: str) -> dict[str, np.ndarray]:
        """The numbers of those top-level keys that are stated."""
        stated = ((key, getattr(section, key)) for key in keys)
        return {key: self.constant(key, value) for key, value in stated if value is not None}

    def table(self, title: str, section: Section | None) -> dict[str, Any]:
        """The numbers of a table that holds only constants, or nothing if it is left out."""
        stated = ((key, value) for key, value in section or () if value is not None)
        return {key: self.constant(f"{title}.{key}", value) for key, value in stated}

    def functions(
        self, section: Section, arguments: Mapping[str, tuple[str, ...]]
    ) -> dict[str, FormulaFunction]:
        """The functions of those top-level keys of `arguments` that are stated."""
        stated = ((key, getattr(section, key)) for key in arguments)
        return {key: self.function(key, x, arguments[key]) for key, x in stated if x is not None}

    def function(self, key: str, value: Value, arguments: tuple[str, ...]) -> FormulaFunction:
        """The function that `key` states."""
        for name in arguments:
            if name in self.parameters or name in self._formulas:
                raise ProblemError(f"the name {name!r} is an argument of {key}; choose another")
        if not isinstance(value, Formula):
            # As a parameter the numbers are traced, so changing them compiles nothing.
            name = "_" + key.rpartition(".")[2]
            self.parameters[name] = self._numbers(key, value)
            value = Formula(name, (Step(name),))
        plan = (*self._plan(key, value, arguments), (key, value))
        read = self._reached(value.names) & self.parameters.keys()
        counts = self._reached(name for _, formula in plan for name in formula.counts) & read
        fixed = tuple((name, Formula.constant(self.parameters[name])) for name in sorted(counts))
        return FormulaFunction(arguments, tuple(sorted(read - counts)), fixed + plan)

    def _plan(self, key: str, formula: Formula, arguments: Collection[str]) -> Plan:
        self._require_known(key, formula)
        reached = self._reached(formula.names)
        self.used |= reached
        plan = tuple((name, self._formulas[name]) for name in self._order if name in reached)
        for where, part in (*plan, (key, formula)):
            for name, position in part.names.items():
                if name in self._reserved and name not in arguments and name not in self._formulas:
                    with located(where):
                        raise error_at(part.text, position, _unavailable(name, key, arguments))
        return plan

    def _reached(self, names: Iterable[str]) -> set[str]:
        reached, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in reached:
                reached.add(name)
                pending += self._formulas[name].names if name in self._formulas else []
        return reached

    def _require_known(self, where: str, formula: Formula) -> None:
        for name, position in formula.names.items():
            if not (name in self.parameters or name in self._formulas or name in self._reserved):
                known = [*self.parameters, *self._formulas, *self._reserved]
                reason = f"{where}: unknown name {name!r}. {_advice(name, set(known))}"
                raise error_at(formula.text, position, reason)

    def _sorted_definitions(self) -> list[str]:
        graph = {name: formula.names for name, formula in sorted(self._formulas.items())}
        try:
            order = list(graphlib.TopologicalSorter(graph).static_order())
        except graphlib.CycleError as error:
            circle = " -> ".join(error.args[1][::-1])
            raise ProblemError(f"definitions go round in a circle: {circle}") from None
        return [name for name in order if name in self._formulas]

    def _numbers(
        self, key: str, value: CsvFile | np.ndarray, symmetric: bool = False
    ) -> np.ndarray:
        if isinstance(value, np.ndarray):
            return value
        with located(key):
            numbers = self._spreadsheets.numbers(value, symmetric)
            self._budget.spend(numbers.size)
        return numbers


def _advice(name: str, known: Collection[str]) -> str:
    """Whoever writes x1 or x_1 means the first entry of x."""
    numbered = re.fullmatch(r"(\w+?)_?(\d{1,5})", name)
    if numbered and numbered[1] in known:
        index = max(int(numbered[2]) - 1, 0)
        return f"Did you mean {numbered[1]}[{index}]? Entries are numbered from 0."
    return suggestion(name, known)


def _unavailable(name: str, key: str, arguments: Collection[str]) -> str:
    if name == "d":
        return "d, i and j need the dimension (in a market, agents), and cannot give it"
    if arguments:
        return f"{key} is a function of ({', '.join(arguments)}), so it cannot use {name}"
    return f"{key} is a constant, so it cannot use {name}"
