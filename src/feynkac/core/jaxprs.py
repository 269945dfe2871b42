"""Reading and repairing the program that JAX traces from a user's function."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from feynkac.core.randomness import unwrap_key

CALL_PRIMITIVES = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"}
"""Primitives whose operands and results are those of one nested program."""


def constants_of(program: Jaxpr, literals: bool = False) -> Iterator[np.ndarray]:
    """Every constant of a program, which its text leaves out, with those of nested programs."""
    yield from map(unwrap_key, program.consts)
    for equation in program.eqns:
        if literals:
            yield from (unwrap_key(v.val) for v in equation.invars if isinstance(v, Literal))
        for nested in jaxprs_in_params(equation.params):
            yield from constants_of(nested, literals)


def count_scan_operands(equation: JaxprEqn, body: Jaxpr) -> tuple[int, int]:
    """Count a scan's constants and carries. Only its other operands lose an axis."""

    def count_unscanned(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(x.aval.ndim == y.aval.ndim for x, y in zip(outer, inner, strict=True))

    carry_count = count_unscanned(equation.outvars, body.outvars)
    return count_unscanned(equation.invars, body.invars) - carry_count, carry_count


def apply_equation(equation: JaxprEqn, operands: Sequence[Any]) -> list[Array]:
    """Evaluate one equation of a program, given a value for each of its inputs."""
    parameters = equation.primitive.get_bind_params(equation.params)
    with equation.ctx.manager:
        results = equation.primitive.bind(*operands, **parameters)
    return results if equation.primitive.multiple_results else [results]


def with_own_constants(program: Jaxpr) -> Jaxpr:
    """While JAX's cast of a NumPy array lives, JAX reuses it, even in the other precision."""

    def own(atom: Any) -> Any:
        is_cast = isinstance(atom, Literal) and not getattr(atom.aval, "weak_type", False)
        if is_cast and not isinstance(atom.val, Array):
            return Literal(np.array(atom.val), atom.aval)
        return atom

    return program.replace(
        eqns=[step.replace(invars=list(map(own, step.invars))) for step in program.eqns],
        outvars=list(map(own, program.outvars)),
        consts=[c if isinstance(c, Array) else np.array(c) for c in program.consts],
    )


def in_one_precision(program: Jaxpr, dtype: np.dtype) -> Jaxpr:
    """Mend a program that was given such a cast, which a user's own `jit` can keep alive."""

    def is_foreign(value: Any) -> bool:
        return jnp.issubdtype(value.dtype, jnp.floating) and value.dtype != dtype

    def run(*arguments: Array) -> list[Any]:
        constants = [c if isinstance(c, Array) else np.array(c) for c in program.consts]
        inputs = [*program.constvars, *program.invars]
        known = dict(zip(inputs, [*constants, *arguments], strict=True))

        def read(atom: Any, casts: bool) -> Any:
            if isinstance(atom, Literal):
                return atom.val
            return jnp.asarray(
                known[atom], dtype if casts and is_foreign(atom.aval) else atom.aval.dtype
            )

        for equation in program.eqns:
            # A nested program is at one with itself, so its operands keep their traced types.
            casts = not any(isinstance(p, Jaxpr) for p in equation.params.values())
            results = apply_equation(equation, [read(v, casts) for v in equation.invars])
            known.update(zip(equation.outvars, results, strict=True))
        return [v.val if isinstance(v, Literal) else known[v] for v in program.outvars]

    if not any(isinstance(c, np.ndarray) and is_foreign(c) for c in program.consts):
        return program
    zeros = (np.zeros(given.shape, dtype) for given in program.in_avals)
    return with_own_constants(jax.make_jaxpr(run)(*zeros))
