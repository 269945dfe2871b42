"""Detection of constant indices that are out of bounds, which JAX clamps or drops without error.

The traced program is partially evaluated: a value is known if no argument changes it, and None
otherwise. Indices that depend on the arguments are not checked.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params
from jax.lax import GatherScatterMode

from feynkac.core.jaxprs import CALL_PRIMITIVES, apply_equation, count_scan_operands

type Values = Sequence[Array | None]

_NO_VIOLATION = np.array([0, -1], np.int32)
"""A violation is the pair (index, size of the axis). A negative size means that there is none."""


def check_indices(program: Jaxpr) -> None:
    """Raise an IndexError for a constant index out of bounds, in nested programs too."""
    if not _has_indexing(program):
        return
    search = jax.jit(
        lambda: _evaluate(program, [None] * len(program.invars))[1],
        compiler_options={"xla_backend_optimization_level": 0},
    )
    with jax.core.eval_context():
        index, size = np.asarray(search())
    if size >= 0:
        # JAX has already added the size to a negative index.
        raise IndexError(
            f"index {index - size * (index < 0)} is out of bounds for size {size}. Indices start "
            "at 0; if the entry is masked afterwards, clip the index with jnp.clip"
        )


def _get_type(atom: Any) -> jax.core.ShapedArray:
    return atom.aval


def _has_indexing(program: Jaxpr) -> bool:
    return any(
        _get_indexed_axes(equation) or any(map(_has_indexing, jaxprs_in_params(equation.params)))
        for equation in program.eqns
    )


def _get_indexed_axes(equation: JaxprEqn) -> list[tuple[int, int]]:
    """Return (axis, slice length) for each index of an operation that hides a bad index."""
    name, params = equation.primitive.name, equation.params
    if name == "dynamic_slice":
        return list(enumerate(params["slice_sizes"]))
    if name == "dynamic_update_slice":
        return list(enumerate(_get_type(equation.invars[1]).shape))
    if name == "gather":
        numbers, mode = params["dimension_numbers"], params["mode"]
        # Under vmap, x[i] becomes a clipping gather that collapses no axis.
        is_batched_slice = mode is GatherScatterMode.CLIP and not numbers.collapsed_slice_dims
        if mode is GatherScatterMode.PROMISE_IN_BOUNDS or is_batched_slice:
            return [(axis, params["slice_sizes"][axis]) for axis in numbers.start_index_map]
    # jnp.repeat and its relatives rely on dropped updates of integer arrays.
    elif (
        name.startswith("scatter")
        and params["mode"] is not GatherScatterMode.CLIP
        and jnp.issubdtype(_get_type(equation.invars[0]).dtype, jnp.floating)
    ):
        return [(axis, 1) for axis in params["dimension_numbers"].scatter_dims_to_operand_dims]
    return []


def _find_violations(equation: JaxprEqn, operands: Values) -> list[Array]:
    axes, shape = _get_indexed_axes(equation), _get_type(equation.invars[0]).shape
    if equation.primitive.name.startswith("dynamic"):
        indices = operands[len(operands) - len(axes) :]
    else:
        indices = [None if operands[1] is None else operands[1][..., k] for k in range(len(axes))]
    violations = []
    for (axis, length), index in zip(axes, indices, strict=True):
        if index is not None and index.size:
            lowest, highest = jnp.min(index), jnp.max(index)
            pair = jnp.array([jnp.where(lowest < 0, lowest, highest), shape[axis]], jnp.int32)
            is_outside = (lowest < 0) | (highest + length > shape[axis])
            violations.append(jnp.where(is_outside, pair, _NO_VIOLATION))
    return violations


def _select_first(violations: Sequence[Array]) -> Array:
    none = jnp.asarray(_NO_VIOLATION)
    return reduce(lambda first, later: jnp.where(first[1] >= 0, first, later), violations, none)


def _evaluate(program: Jaxpr, arguments: Values) -> tuple[Values, Array]:
    """Return the program's known results and its first violation."""
    inputs = [*map(jnp.asarray, program.consts), *arguments]
    values = dict(zip([*program.constvars, *program.invars], inputs, strict=True))

    def read(atoms: Sequence[object]) -> Values:
        return [
            jnp.asarray(x.val, _get_type(x).dtype) if isinstance(x, Literal) else values.get(x)
            for x in atoms
        ]

    violations: list[Array] = []
    for equation in program.eqns:
        operands, results = read(equation.invars), [None] * len(equation.outvars)
        nested = list(jaxprs_in_params(equation.params))
        if _get_indexed_axes(equation):
            violations += _find_violations(equation, operands)
        if nested and not equation.primitive.name.startswith(("scatter", "reduce")):
            results, violation = _evaluate_nested(equation, nested, operands)
            violations.append(violation)
        elif not equation.effects and all(operand is not None for operand in operands):
            results = apply_equation(equation, operands)
        values.update(zip(equation.outvars, results, strict=True))
    return read(program.outvars), _select_first(violations)


def _evaluate_nested(
    equation: JaxprEqn, bodies: list[Jaxpr], operands: Values
) -> tuple[Values, Array]:
    name, unknown = equation.primitive.name, [None] * len(equation.outvars)
    if name == "scan":
        return unknown, _check_scan(equation, bodies[0], operands)
    if name == "cond":
        branch, found = operands[0], [_evaluate(body, operands[1:])[1] for body in bodies]
        return unknown, _select_first(found) if branch is None else jnp.stack(found)[branch]
    if name in CALL_PRIMITIVES:
        return _evaluate(bodies[0], operands)
    return unknown, _select_first([_evaluate(x, [None] * len(x.invars))[1] for x in bodies])


def _check_scan(equation: JaxprEqn, body: Jaxpr, operands: Values) -> Array:
    """Run the part of the loop that is known, such as the counter of a `fori_loop`."""
    constant_count, carry_count = count_scan_operands(equation, body)
    end = constant_count + carry_count
    constants, carry = operands[:constant_count], operands[constant_count:end]
    rows = operands[end:]

    def step(carry: Values, row: Values) -> tuple[Values, Array]:
        results, violation = _evaluate(body, [*constants, *carry, *row])
        return [
            y if x is not None else None for x, y in zip(carry, results, strict=False)
        ], violation

    if not (equation.params["length"] and _has_indexing(body)):
        return _select_first([])
    # An entry of the carry stays known only if everything that it is computed from does.
    for _ in range(carry_count):
        later, _ = step(carry, jax.tree.map(lambda x: x[0], rows))
        if all((x is None) == (y is None) for x, y in zip(carry, later, strict=True)):
            break
        carry = [x if y is not None else None for x, y in zip(carry, later, strict=True)]
    length, reverse = equation.params["length"], equation.params["reverse"]
    _, violations = jax.lax.scan(step, list(carry), list(rows), length, reverse)
    return violations[jnp.argmax(violations[:, 1] >= 0)]
