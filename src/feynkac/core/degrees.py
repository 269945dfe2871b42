"""Facts proved from a function's program: its degree in the state and the action, and smoothness.

The analysis is one-sided. It may call a polynomial something worse, but never the reverse.
An equation with effects, or with a primitive that is not listed here, is opaque: its results have
infinite degree in every argument that can reach it.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product, zip_longest
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal
from jax.ref import AbstractRef

from feynkac.core.functions import UserFunction

_ABSENT, _ANY = -math.inf, math.inf
# Each is linear in all its floating-point operands together.
_LINEAR = {
    *("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "convert_element_type", "copy"),
    *("reshape", "squeeze", "broadcast_in_dim", "transpose", "rev", "slice", "concatenate"),
    *("pad", "split", "stack", "unstack", "tile", "gather", "scatter", "scatter-add"),
    *("dynamic_slice", "dynamic_update_slice", "select_n"),
}
_ANALYTIC = {
    *("div", "integer_pow", "reduce_prod", "exp", "exp2", "expm1", "log", "log1p", "logistic"),
    *("sin", "cos", "tanh", "sinh", "cosh", "atan", "asinh", "erf", "erfc"),
}
# A root of a square has a kink; a root of an affine function has none inside its domain.
_ROOTS = {"sqrt", "rsqrt", "pow"}
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}


class Degrees(NamedTuple):
    """`of_state[k]` is the degree in x of the coefficient of a^k. From k = 3 on, all is one."""

    of_state: tuple[float, ...]
    smooth: bool = True

    @property
    def in_action(self) -> float:
        """The degree in a; infinite from three on."""
        return len(self.of_state) - 1 if len(self.of_state) <= 3 else _ANY

    @property
    def total(self) -> float:
        """The degree in x and a together."""
        return max(self.in_action, *(k + degree for k, degree in enumerate(self.of_state)))

    def is_polynomial(self, degree: int) -> bool:
        """Whether it has at most this degree in a, with a top coefficient that is free of x."""
        return self.in_action < degree or (self.in_action == degree and self.of_state[-1] <= 0)


_CONSTANT, _STATE, _ACTION = Degrees((0,)), Degrees((1,)), Degrees((_ABSENT, 0))


def degrees(function: UserFunction) -> Degrees:
    """The degrees of a frozen function in its arguments named x and a."""
    return _analyse_function(function, {"x": _STATE, "a": _ACTION})


def degree_in(function: UserFunction, *names: str) -> float:
    """The degree of a frozen function in these arguments together; infinite from three on."""
    return _analyse_function(function, dict.fromkeys(names, _ACTION)).in_action


def reads_time(function: UserFunction) -> bool:
    """Whether a frozen function may depend on t."""
    return degree_in(function, "t") > 0


def _analyse_function(function: UserFunction, roles: Mapping[str, Degrees]) -> Degrees:
    program = function.programs[np.dtype("float64")]
    given = [roles.get(name, _CONSTANT) for name in function.arguments]
    return _analyse_program(program, [_CONSTANT] * (len(program.invars) - len(given)) + given)[0]


def _analyse_program(program: Jaxpr, inputs: Sequence[Degrees]) -> list[Degrees]:
    known = dict(zip(program.invars, inputs, strict=True))
    # References can alias, so an effect can read whatever any earlier effect was given.
    mutable_state = _CONSTANT

    def get_degrees(variable: Any) -> Degrees:
        return _CONSTANT if isinstance(variable, Literal) else known.get(variable, _CONSTANT)

    for equation in program.eqns:
        operands = [get_degrees(variable) for variable in equation.invars]
        if is_stateful := _is_stateful(equation):
            operands.append(mutable_state)
        if all(operand == _CONSTANT for operand in operands):
            continue
        if is_stateful:
            mutable_state = _make_opaque(operands, smooth=False)
            results = [mutable_state] * len(equation.outvars)
        elif equation.primitive.name in _CALLS:
            results = _analyse_program(equation.params[_CALLS[equation.primitive.name]], operands)
        else:
            results = [_analyse_equation(equation, operands)] * len(equation.outvars)
        known.update(zip(equation.outvars, results, strict=True))
    return [get_degrees(variable) for variable in program.outvars]


def _is_stateful(equation: JaxprEqn) -> bool:
    """Whether it has effects or takes a reference: under `jax_scan3`, a scan declares no effect."""
    return bool(equation.effects) or any(isinstance(v.aval, AbstractRef) for v in equation.invars)


def _is_real(variable: Any) -> bool:
    """Whether a variable is an array of float32 or float64. Coarser types round to steps."""
    dtype = getattr(variable.aval, "dtype", bool)
    return jnp.issubdtype(dtype, jnp.floating) and jnp.finfo(dtype).bits >= 32


def _analyse_equation(equation: JaxprEqn, operands: list[Degrees]) -> Degrees:
    name = equation.primitive.name
    varying = [v for v, x in zip(equation.invars, operands, strict=True) if x != _CONSTANT]
    # `x.at[i].apply(f)` is a scatter that carries f.
    applies_function = name == "scatter" and equation.params["update_jaxpr"] is not None
    if applies_function or not all(map(_is_real, (*varying, *equation.outvars))):
        return _make_opaque(operands, smooth=False)
    if name in _LINEAR:
        return reduce(_add_degrees, operands)
    if name in {"mul", "dot_general"}:
        return _multiply_degrees(*operands)
    if name == "div":
        divisor = operands[1]
        reciprocal = divisor if divisor == _CONSTANT else _make_opaque([divisor], smooth=True)
        return _multiply_degrees(operands[0], reciprocal)
    if (exponent := _get_exponent(equation)) in {1, 2, 3, 4}:
        return reduce(_multiply_degrees, [operands[0]] * int(exponent))
    return _make_opaque(operands, name in _ANALYTIC or (name in _ROOTS and operands[0].total <= 1))


def _get_exponent(equation: JaxprEqn) -> float:
    name, last = equation.primitive.name, equation.invars[-1]
    if name == "pow" and isinstance(last, Literal):
        return float(last.val)
    return {"square": 2, "integer_pow": equation.params.get("y")}.get(name) or math.nan


def _add_degrees(first: Degrees, second: Degrees) -> Degrees:
    pairs = zip_longest(first.of_state, second.of_state, fillvalue=_ABSENT)
    return Degrees(tuple(map(max, pairs)), first.smooth and second.smooth)


def _multiply_degrees(first: Degrees, second: Degrees) -> Degrees:
    terms = [_ABSENT] * min(len(first.of_state) + len(second.of_state) - 1, 4)
    for (i, one), (j, other) in product(enumerate(first.of_state), enumerate(second.of_state)):
        if _ABSENT not in (one, other):
            terms[min(i + j, 3)] = max(terms[min(i + j, 3)], one + other)
    return Degrees(tuple(terms), first.smooth and second.smooth)


def _make_opaque(operands: Sequence[Degrees], smooth: bool) -> Degrees:
    powers = 4 if any(operand.in_action for operand in operands) else 1
    return Degrees((_ANY,) * powers, smooth and all(operand.smooth for operand in operands))
