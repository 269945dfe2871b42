"""Independent streams of random numbers, named on the host so that naming compiles nothing."""

from functools import cache
from statistics import NormalDist
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.compiling import stored

Seed = np.ndarray | Array


def derive_seed(*path: int) -> np.ndarray:
    """A seed to pass into a compiled function. Different paths give independent streams."""
    # SeedSequence pads with zeros, so the length keeps (1,) and (1, 0) apart.
    return np.random.SeedSequence([len(path), *path]).generate_state(2)


def stream(*path: int) -> np.random.Generator:
    """A generator on the host. Different paths give independent streams."""
    return np.random.default_rng(derive_seed(*path))


def draw_seed(rng: np.random.Generator) -> np.ndarray:
    """The next seed of a stream."""
    return rng.integers(0, 2**32, 2, dtype=np.uint32)


def key_from(seed: Seed, index: Array | int = 0) -> Array:
    """One of a seed's JAX keys. Philox draws normals 1.7 times faster than the default on CPU.

    Any two of its keys give independent streams, so the index needs no hashing.
    """
    return jax.random.wrap_key_data(jnp.add(seed, jnp.uint32(index)), impl="philox4x32")


def is_key(value: object) -> bool:
    """Whether `value` is a typed JAX key, which NumPy cannot convert."""
    return isinstance(value, Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def unwrap_key(value: Any) -> np.ndarray:
    """`np.asarray`, which for a typed JAX key gives its integers."""
    with jax.core.eval_context():
        return np.asarray(jax.random.key_data(value) if is_key(value) else value)


def coarse_normals(key: Array, count: int, true: Array | bool) -> Array:
    """`stored_normals` for training only: twice as fast, but from 65,536 values within 4.4."""
    table = jnp.asarray(_normal_quantiles().astype(jnp.result_type(float)))
    half = -(-count // 2)
    words = stored(lambda: jax.random.bits(key, (half,), jnp.uint32), jnp.zeros(half, "u4"), true)

    def read() -> Array:
        entries = (words & 0xFFFF, words >> 16)
        return jnp.concatenate([table.at[x].get(mode="promise_in_bounds") for x in entries])[:count]

    return stored(read, jnp.zeros(count), true)


@cache
def _normal_quantiles() -> np.ndarray:
    quantiles = np.vectorize(NormalDist().inv_cdf)((np.arange(2**16) + 0.5) / 2**16)
    return quantiles / quantiles.std()


def stored_normals(key: Array, count: int, true: Array | bool) -> Array:
    """Standard normals that are `stored`: drawn anew for each reader, they triple a path's cost."""
    limits, like = jnp.finfo(jnp.result_type(float)), jnp.zeros(count)

    def draw_uniforms() -> Array:
        """Midpoints of a lattice on (-1, 1), since the normal of either end is infinite."""
        words = jax.random.bits(key, (count,), f"uint{limits.bits}")
        index = (words >> (limits.bits - limits.nmant)).astype(int)
        return index.astype(float) * (2 * limits.eps) + (limits.eps - 1)

    uniform = stored(draw_uniforms, like, true)
    return stored(lambda: np.sqrt(2) * jax.lax.erf_inv(uniform), like, true)
