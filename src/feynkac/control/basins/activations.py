"""The arguments of the saturating and branching operations in a function of the state.

A narrow well, such as exp(-|x - c|^2 / w) or |x - c| < r, has no usable gradient at a distance,
and random points miss it in more than a few dimensions. The argument of the exponential, or the
difference of the compared values, does have one: driving it to zero leads into the well.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Jaxpr, Literal, jaxprs_in_params

from feynkac.core.jaxprs import apply_equation

_UNARY = {
    *("exp", "exp2", "expm1", "logistic", "tanh", "erf", "erfc", "cosh", "atan", "sign"),
    *("log", "log1p", "sqrt", "rsqrt", "pow", "reduce_min", "reduce_max"),
}
_COMPARISONS = {"lt", "le", "gt", "ge", "min", "max"}
_CALLS = {"jit", "closed_call", "custom_jvp_call"}


def compute_activations(function: Callable[[Array], Any], x: Array) -> Array:
    """Return, as one vector, those arguments in the program of `function` that depend on `x`."""
    activations: list[Array] = [jnp.zeros(1)]
    _interpret(jax.make_jaxpr(function)(x), [(x, True)], activations)
    return jnp.concatenate([jnp.ravel(activation) for activation in activations])


def _interpret(
    program: Jaxpr, inputs: Sequence[tuple[Any, bool]], activations: list[Array]
) -> list[tuple[Any, bool]]:
    """Evaluate `program` on pairs (value, whether it depends on x), appending to `activations`."""
    constants = [(constant, False) for constant in program.consts]
    known = dict(zip([*program.constvars, *program.invars], [*constants, *inputs], strict=True))

    def read_atom(atom: Any) -> tuple[Any, bool]:
        return (atom.val, False) if isinstance(atom, Literal) else known[atom]

    for equation in program.eqns:
        operands = [read_atom(atom) for atom in equation.invars]
        values, reads_state = [value for value, _ in operands], any(flag for _, flag in operands)
        if reads_state and equation.primitive.name in _CALLS:
            results = _interpret(next(jaxprs_in_params(equation.params)), operands, activations)
        else:
            results = [(value, reads_state) for value in apply_equation(equation, values)]
            if reads_state and jnp.issubdtype(jnp.result_type(values[0]), jnp.floating):
                activations.extend(_select_activations(equation, operands))
        known.update(zip(equation.outvars, results, strict=True))
    return [read_atom(atom) for atom in program.outvars]


def _select_activations(equation: Any, operands: Sequence[tuple[Any, bool]]) -> list[Array]:
    name = equation.primitive.name
    if name in _COMPARISONS:
        return [jnp.subtract(operands[0][0], operands[1][0])]
    if name == "div":
        return [operands[1][0]] if operands[1][1] else []
    if name in _UNARY or (name == "integer_pow" and equation.params["y"] < 0):
        return [operands[0][0]]
    return []
