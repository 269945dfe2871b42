"""Files of kind "nonlinear", whose keys are those of `NonlinearPDE`."""

import inspect
from dataclasses import dataclass
from typing import Any

from feynkac.core.errors import ProblemError
from feynkac.files.pde import AbstractEquationFile
from feynkac.files.schema import Statement, Value
from feynkac.files.scope import FormulaFunction, Scope

_FIRST_ORDER = ("t", "x", "y", "grad")
_SECOND_ORDER = ("trace", "gamma", "hess")


class NonlinearFile(AbstractEquationFile):
    hamiltonian: Value
    trace_sigma: Value | None = None

    arguments = _SECOND_ORDER

    def statement(self, scope: Scope) -> Statement:
        process = self.process.keywords(scope)
        formula = scope.function("hamiltonian", self.hamiltonian, _FIRST_ORDER + _SECOND_ORDER)
        sigma = None
        if self.trace_sigma is not None:
            sigma = scope.function("trace_sigma", self.trace_sigma, _FIRST_ORDER)
            if not _reads(formula, "trace"):
                raise ProblemError("trace_sigma is given, but the hamiltonian does not use trace")
        keywords = self.keywords(scope, process)

        from feynkac.pde.nonlinear import NonlinearPDE

        return NonlinearPDE, keywords | {"hamiltonian": _Hamiltonian(formula, sigma)}


@dataclass(frozen=True)
class _Hamiltonian:
    """The formula as a function of a lazy Hessian, which is asked only for what it names."""

    formula: FormulaFunction
    sigma: FormulaFunction | None

    @property
    def __signature__(self) -> inspect.Signature:
        names = {*self.formula.parameters, *(self.sigma.parameters if self.sigma else ())}
        return FormulaFunction((*_FIRST_ORDER, "hess"), tuple(sorted(names)), ()).__signature__

    def __call__(self, /, *arguments: Any, **parameters: Any) -> Any:
        *point, hess = arguments

        def call(function: FormulaFunction, *given: Any) -> Any:
            return function(*given, **{name: parameters[name] for name in function.parameters})

        def trace() -> Any:
            return hess.trace(call(self.sigma, *point) if self.sigma else 1.0)

        readers = zip(_SECOND_ORDER, (trace, hess.diagonal, hess.matrix), strict=True)
        second = [read() if _reads(self.formula, name) else None for name, read in readers]
        return call(self.formula, *point, *second)


def _reads(function: FormulaFunction, name: str) -> bool:
    return any(name in formula.names for _, formula in function.plan)
