"""Evaluating the part of a user's function that depends only on t and on the parameters."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from feynkac.core.functions import UserFunction
from feynkac.core.jaxprs import CALL_PRIMITIVES, apply_equation, count_scan_operands

MAX_UNROLLED_LENGTH = 128
MAX_ARRAY_SIZE = 4096
"""Larger intermediate arrays are skipped: evaluating them at every time is too slow."""
# The branch that each piecewise primitive takes. Discrete outputs are their own branch index.
_BRANCH_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("floor", "ceil", "round", "sign"), lambda output, *_: output),
    **dict.fromkeys(("max", "min"), lambda _, left, right: left > right),
    **dict.fromkeys(
        ("reduce_max", "reduce_min"), lambda output, operand: jnp.isin(operand, output)
    ),
    "abs": lambda _, operand: operand > 0,
    "rem": lambda output, dividend, divisor: jnp.round((dividend - output) / divisor),
    "clamp": lambda _, low, operand, high: (operand > low) & (operand < high),
}


class _Value(NamedTuple):
    array: Any
    depends_on_time: bool


class PartialInterpreter:
    """Evaluates the state-independent part of a jaxpr. None stands for a state-dependent value."""

    def __init__(self) -> None:
        self.values: list[Array] = []
        self.branches: list[Array] = []

    def call(self, function: UserFunction, parameter_values: Sequence[Any], t: Any) -> Any:
        """Evaluate a frozen function in float64. Return None if the result depends on the state."""
        arguments = [_Value(t, True) if name == "t" else None for name in function.arguments]
        constants = [_Value(value, False) for value in parameter_values]
        (result,) = self.run(function.programs[np.dtype("float64")], constants + arguments)
        return result and result.array

    def run(self, jaxpr: Jaxpr, inputs: Sequence[_Value | None]) -> list[_Value | None]:
        """Evaluate `jaxpr`, recording each time-dependent value and branch index."""
        constants = [_Value(constant, False) for constant in jaxpr.consts]
        environment = dict(zip(jaxpr.all_invars, [*constants, *inputs], strict=True))

        def read_atom(atom: Any) -> _Value | None:
            return _Value(atom.val, False) if isinstance(atom, Literal) else environment[atom]

        for equation in jaxpr.eqns:
            outputs = self._run_equation(equation, [read_atom(atom) for atom in equation.invars])
            environment.update(zip(equation.outvars, outputs, strict=True))
        return [read_atom(atom) for atom in jaxpr.outvars]

    def _run_equation(self, equation: JaxprEqn, inputs: list[_Value | None]) -> list[_Value | None]:
        name, nested = equation.primitive.name, list(jaxprs_in_params(equation.params))
        if name in CALL_PRIMITIVES:
            return self.run(nested[0], inputs)
        if name == "scan" and 0 < equation.params["length"] <= MAX_UNROLLED_LENGTH:
            return self._unroll_scan(equation, nested[0], inputs)
        if name == "cond":
            for branch in nested:
                self.run(branch, inputs[1:])
        known = [value for value in inputs if value is not None]
        if name in {"mul", "dot_general"} and any(map(_is_zero, known)):
            aval: Any = equation.outvars[0].aval
            return [_Value(np.zeros(aval.shape, aval.dtype), False)]
        if len(known) < len(inputs) or equation.effects:
            return [None] * len(equation.outvars)

        operands = [value.array for value in known]
        outputs = apply_equation(equation, operands)
        if depends_on_time := any(value.depends_on_time for value in known):
            for output in outputs:
                self._record_output(name, output, operands)
        return [_Value(output, depends_on_time) for output in outputs]

    def _record_output(self, name: str, output: Array, operands: list[Array]) -> None:
        if not 0 < output.size <= MAX_ARRAY_SIZE:
            return
        if jnp.issubdtype(output.dtype, jnp.floating):
            self.values.append(output)
            if name in _BRANCH_RULES:
                self.branches.append(_BRANCH_RULES[name](output, *operands))
        elif jnp.issubdtype(output.dtype, jnp.integer) or output.dtype == bool:
            self.branches.append(output)

    def _unroll_scan(
        self, equation: JaxprEqn, body: Jaxpr, inputs: list[_Value | None]
    ) -> list[_Value | None]:
        constant_count, carry_count = count_scan_operands(equation, body)
        first_scanned, constants = constant_count + carry_count, inputs[:constant_count]
        carries, rows = inputs[constant_count:first_scanned], []
        direction = -1 if equation.params["reverse"] else 1
        for index in range(equation.params["length"])[::direction]:
            slices = [x and x._replace(array=x.array[index]) for x in inputs[first_scanned:]]
            outputs = self.run(body, constants + carries + slices)
            carries = outputs[:carry_count]
            rows.append(outputs[carry_count:])
        return carries + [_stack_values(column) for column in zip(*rows[::direction], strict=True)]


def _stack_values(values: Sequence[_Value | None]) -> _Value | None:
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return None
    return _Value(jnp.stack([x.array for x in known]), any(x.depends_on_time for x in known))


def _is_zero(value: _Value) -> bool:
    return not isinstance(value.array, Tracer) and not np.any(np.asarray(value.array))
