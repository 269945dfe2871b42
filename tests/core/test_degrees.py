import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from feynkac.core.degrees import degree_in, degrees, reads_time
from feynkac.core.functions import UserFunction


def frozen(function):
    return UserFunction.of("f", "txa", function).frozen({}, (), (2,), (2,))


@pytest.mark.parametrize(
    ("function", "total", "quadratic_in_a"),
    [
        (lambda t, x, a: jnp.sin(t) * x[::-1] + a / 2, 1, True),
        (lambda t, x, a: jnp.stack([x @ a, jnp.mean(a**2.0)]), 2, True),
        (lambda t, x, a: jnp.exp(x[0]) * a[0] + a @ a, math.inf, True),
        (lambda t, x, a: x[0] * a @ a, 3, False),
        (lambda t, x, a: jnp.where(x[0] > 0, a @ a, 2 * a @ a), math.inf, False),
        (lambda t, x, a: a[jnp.argmax(x)] ** 2, math.inf, False),
        (lambda t, x, a: a @ a / x[0], math.inf, False),
        (lambda t, x, a: a.astype(int) * 1.0, math.inf, False),
        (lambda t, x, a: jax.lax.fori_loop(0, 3, lambda _, y: y * y, a), math.inf, False),
    ],
)
def test_degrees(function, total, quadratic_in_a):
    found = degrees(frozen(function))
    assert (found.total, found.is_polynomial(2)) == (total, quadratic_in_a)


@pytest.mark.parametrize(
    ("function", "smooth"),
    [
        (lambda x: jnp.exp(-x @ x) / (1 + x[0] ** 2), True),
        (lambda x: jnp.sqrt(x[0] + 3) + x[1] ** 0.3, True),
        (lambda x: jnp.sqrt(x @ x), False),
        (lambda x: jnp.exp(jnp.maximum(x[0], 0)), False),
        (lambda x: jax.nn.relu(x[0]), False),
        (lambda x: jnp.sum(jnp.abs(x)), False),
        (lambda x: jnp.where(x[0] > np.pi, 1.0, 0.0), False),
    ],
)
def test_no_kink_passes_for_smooth(function, smooth):
    assert degrees(frozen(lambda t, x, a: function(x))).smooth == smooth


def test_time_is_seen():
    assert reads_time(frozen(lambda t, x, a: t)) and reads_time(frozen(lambda t, x, a: x * t))
    assert not reads_time(frozen(lambda t, x, a: x))


def write_through_reference(a):
    reference = jax.new_ref(jnp.zeros(2))
    reference[...] = jnp.abs(a)
    return -reference[...] / 2


def write_in_nested_call(a):
    reference = jax.new_ref(jnp.zeros(2))
    jax.jit(lambda target, value: target.__setitem__(..., jnp.abs(value)))(reference, a)
    return reference[...]


@pytest.mark.parametrize(
    "function",
    [
        write_through_reference,
        write_in_nested_call,
        jax.jit(write_through_reference),
        lambda a: a.at[0].apply(jnp.abs),
        lambda a: a.astype(jnp.float16),
        lambda a: jax.lax.reduce_precision(a, 5, 2),
        lambda a: jax.random.normal(jax.random.key(a[0].astype(int))),
    ],
)
def test_effects_and_unknown_primitives_are_opaque(function):
    traced = frozen(lambda t, x, a: function(a))
    assert degree_in(traced, "a") == math.inf and not degrees(traced).smooth
    assert not reads_time(traced)


def test_a_scan_through_references_is_opaque():
    def accumulate(t, x, a):
        return jax.lax.scan(lambda total, entry: (total + entry**2, None), 0.0, a)[0]

    previous = jax.config.jax_scan3
    jax.config.update("jax_scan3", True)
    try:
        assert degree_in(frozen(accumulate), "a") == math.inf
    finally:
        jax.config.update("jax_scan3", previous)


def test_an_indexed_assignment_stays_linear():
    assert degree_in(frozen(lambda t, x, a: a.at[0].set(a[1]).at[1].add(a[0])), "a") == 1
