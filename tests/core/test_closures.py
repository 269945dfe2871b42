import jax
import jax.numpy as jnp
import numpy as np
import pytest

from feynkac.core.errors import ProblemError
from feynkac.core.functions import UserFunction
from feynkac.core.precision import precision


def test_a_function_that_reads_a_numpy_array_keeps_its_digits_in_float64():
    weights = np.array([1 / 3, 2.0])
    function = UserFunction.of("f", ("x",), lambda x: x * weights).frozen({}, (2,))
    with precision("float64"):
        assert np.array_equal(jax.jit(lambda x: function({}, x))(np.ones(2)), weights)


@pytest.mark.parametrize(
    ("theirs", "ours"), [("float32", "float64"), ("float64", "float32"), ("float64", "float64")]
)
def test_an_array_that_the_user_has_traced_in_another_precision(theirs, ours):
    weights = np.array([0.25, 3.0])

    def function(x):
        return jax.nn.relu(weights * x[0] + 2 * jnp.sin(weights)) @ (weights + x) + weights @ x

    with precision(theirs):
        kept_alive = jax.make_jaxpr(function)(np.ones(2))
    frozen = UserFunction.of("terminal", ("x",), function).frozen({}, (2,))
    with precision(ours):
        found = jax.jit(lambda x: frozen({}, x))(np.ones(2))
    assert kept_alive.consts
    assert found.dtype == ours
    assert found == pytest.approx((weights + 2 * np.sin(weights)) @ (weights + 1) + 3.25, rel=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_numpy_array_of_one_number(dtype):
    third = np.array(1 / 3)

    def function(x):
        return jnp.where(x > third, x + third, third) * jnp.clip(x, third, 2) + jnp.exp(third)

    frozen = UserFunction.of("f", ("x",), function).frozen({}, (2,))
    with precision(dtype):
        found = jax.jit(lambda x: frozen({}, x))(np.array([0.0, 1.0]))
    truth = np.array([1 / 9, 4 / 3]) + np.exp(1 / 3)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, truth, rtol=4 * np.finfo(dtype).eps)


def test_index_arrays_may_count_back_be_clipped_or_follow_the_state():
    def function(x):
        clipped = x.at[np.array([1, 2])].get(mode="clip")
        return x[np.array([-1, 0])] + clipped + x[(x - 3).astype(int)]

    frozen = UserFunction.of("f", ("x",), function).frozen({}, (2,))
    np.testing.assert_array_equal(jax.jit(frozen)({}, np.array([3.0, 4.0])), [11, 11])


def sum_entries(x, count):
    return jax.lax.fori_loop(0, count, lambda i, total: total + x[i], 0.0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.at[2].set(1.0),
        lambda x: x.at[np.array([0, 2])].add(1.0),
        jax.jit(lambda x: x[2]),
        lambda x: jax.lax.cond(x[0] > 5, lambda: x[2], lambda: x[0]),
        lambda x: sum_entries(x, 3),
        lambda x: jax.lax.map(lambda i: x[i], jnp.arange(3)),
        lambda x: jax.lax.while_loop(lambda total: total < 0, lambda total: total + x[2], x[0]),
        lambda x: jax.vmap(lambda row: row[2])(jnp.stack([x, x])),
        lambda x: jax.vmap(lambda i: x[i])(jnp.arange(3)),
    ],
)
def test_an_index_out_of_bounds_is_refused_wherever_it_is(function):
    with pytest.raises(ProblemError, match="index 2 is out of bounds for size 2"):
        UserFunction.of("f", ("x",), function).frozen({}, (2,))


def test_indices_in_bounds_are_accepted_in_loops_branches_and_library_functions():
    def function(x):
        def add_next(i, total):
            return total + jax.lax.cond(i < 1, lambda: x[i + 1], lambda: 0.0)

        guarded = jax.lax.fori_loop(0, 2, add_next, 0.0)
        moving = jax.lax.fori_loop(0, 3, lambda i, k: (x[k] > 3).astype(int), 0)
        repeated = jnp.repeat(x, np.array([2, 0])).sum()
        table = jnp.interp(x[0], jnp.array([0.0, 6.0]), jnp.array([0.0, 2.0]))
        return sum_entries(x, 2) + guarded + moving + repeated + table + x.at[-1].set(0.0).sum()

    frozen = UserFunction.of("f", ("x",), function).frozen({}, (2,))
    assert jax.jit(frozen)({}, np.array([3.0, 4.0])) == 7 + 4 + 0 + 6 + 1 + 3


def test_a_function_may_capture_a_random_key():
    def freeze(seed):
        key = jax.random.key(seed)
        function = UserFunction.of("f", ("x",), lambda x: x @ jax.random.uniform(key, (2,), "f4"))
        return function.frozen({}, (2,))

    expected = jax.random.uniform(jax.random.key(0), (2,)).sum()
    assert freeze(0)({}, np.ones(2)) == pytest.approx(expected)
    assert freeze(0).fingerprint == freeze(0).fingerprint != freeze(1).fingerprint
    assert freeze(0).anatomy()[1]
