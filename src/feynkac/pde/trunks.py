"""The hidden layers of the named methods' networks: plain, gated, or the user's own."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import loadings
from feynkac.core.errors import ProblemError
from feynkac.core.jets import Jet, activate
from feynkac.core.networks import Dense
from feynkac.pde.candidate import TIME_FEATURES, Scales, narrowing
from feynkac.pde.ground import Ground

GATES = 4
SUMMARIES = 2
"""g and a weighted sum of squares of the coordinates, which dense layers learn slowly."""


class Hidden(NamedTuple):
    """What the last layer reads: arrays, or jets."""

    units: Any
    summaries: Any


class Trunk(eqx.Module):
    """Reads time, the whitened state and the summaries.

    Each layer is one matrix, with its bias as a row: the optimiser's cost is by the matrix.
    """

    first: Any
    """Rows for the clock, a constant, the summaries, and then the arguments of `directions`."""
    squares: Any
    """Offsets to each coordinate's weight in the sum of squares, or None to learn none."""
    layers: tuple[Any, ...]
    gated: bool = eqx.field(static=True)
    width: int = eqx.field(static=True)

    @classmethod
    def random(
        cls, rng: np.random.Generator, scales: Scales, width: int, depth: int, gated: bool = False
    ) -> Trunk:
        """`depth` counts the first layer too."""

        def layer() -> np.ndarray:
            if gated:
                return Dense.random(rng, width, GATES * width, 0.7).weight
            return np.vstack([np.zeros(width), Dense.random(rng, width, width, 1.5).weight])

        columns = width * (1 + GATES * gated * (depth - 1))
        sizes = np.repeat([0.15, 1.0, 0.15], [TIME_FEATURES, 1, SUMMARIES])[:, None]
        extras = sizes * rng.standard_normal((len(sizes), columns))
        first = np.vstack([extras, *scales.random_directions(rng, columns)])
        layers = tuple(layer() for _ in range(depth - 1))
        return cls(first, np.zeros(len(scales.width)), layers, gated, width)

    def __call__(
        self, ground: Ground, t: Array, u: Array, payoff: Any, loading: Array | None = None
    ) -> Hidden:
        """With a `loading`, and g as a jet along its columns, the results are such jets too."""
        scales = ground.scales
        clock, root = ground.clock(t)
        rows = np.cumsum([TIME_FEATURES + 1, SUMMARIES, scales.leading.shape[1]])
        from_clock, from_summaries, *from_state = jnp.split(self.first, rows)
        directions = scales.directions(*from_state)
        deviation, bowl = scales.deviation(t, u), self.bowl(scales)
        usual = ground.dispersion[0] + ground.dispersion[1] * scales.elapsed(t)
        squares: Any = (deviation**2 @ bowl - usual * bowl @ scales.width**2)[None]

        inputs: Any = deviation @ directions
        if loading is not None:
            along = loading[:, None] * directions if loading.ndim == 1 else loading.T @ directions
            inputs = Jet(inputs, along, jnp.zeros_like(inputs))
            along = loadings.transpose_times(loading, 2 * bowl * deviation)[:, None]
            squares = Jet(squares, along, (2 * bowl @ loadings.variances(loading))[None])
        payoff = (payoff + -scales.payoff[0]) * scales.payoff[1]
        summaries = jax.tree.map(_side_by_side, payoff, squares)
        inputs = inputs + summaries @ from_summaries + jnp.append(clock, 1.0) @ from_clock

        width, zoom = self.width, narrowing(root, self.width)
        activation = jnp.tanh if self.gated else jax.nn.silu
        units = activate(lambda x: activation(x / zoom) * zoom, inputs[:width])
        for k, layer in enumerate(self.layers):
            if self.gated:
                own_inputs = inputs[(GATES * k + 1) * width : (GATES * (k + 1) + 1) * width]
                units = _gated_layer(layer, units, own_inputs)
            else:
                units = activate(activation, units @ layer[1:] + layer[0])
        return Hidden(units, summaries)

    def bowl(self, scales: Scales) -> Array:
        """Each coordinate's weight in the sum of squares."""
        weights = 1 if self.squares is None else 1 + self.squares
        return weights / scales.width**2 / np.sqrt(2 * len(scales.width))


def _gated_layer(weights: Array, state: Any, inputs: Any) -> Any:
    """A layer of Sirignano and Spiliopoulos, given the inputs' part in each of its gates."""
    width = len(weights)
    gates = activate(jnp.tanh, state @ weights[:, :-width] + inputs[:-width])
    keep, forget, reset = (gates[k * width : (k + 1) * width] for k in range(GATES - 1))
    fresh = activate(jnp.tanh, (state * reset) @ weights[:, -width:] + inputs[-width:])
    return (forget * -1.0 + 1.0) * fresh + keep * state


def _side_by_side(first: Array, second: Array) -> Array:
    return jnp.concatenate([jnp.reshape(first, second.shape), second], axis=-1)


class Skeleton(NamedTuple):
    """A network's structure, and those of its leaves that are not trained."""

    structure: Any
    rest: tuple[Any, ...]

    @classmethod
    def of(cls, network: Any) -> Skeleton:
        """What is left of `network` without its weights."""
        leaves, structure = jax.tree.flatten(network)
        return cls(structure, tuple(None if eqx.is_inexact_array(x) else _Fixed(x) for x in leaves))


class OwnNetwork(eqx.Module):
    """A user's Equinox network. It reads time and the standardised coordinates, as one vector."""

    arrays: tuple[Any, ...]
    skeleton: Skeleton = eqx.field(static=True)

    @classmethod
    def of(cls, name: str, network: Any, inputs: int, outputs: int) -> OwnNetwork:
        """`network`, which is refused unless it has these sizes."""
        usage = f"{name} must map (t, x), of shape ({inputs},), to " + (
            "one number" if outputs == 1 else f"shape ({outputs},)"
        )
        try:
            shape = eqx.filter_eval_shape(network, jnp.zeros(inputs)).shape
        except Exception as error:
            reason = str(error).partition("\n")[0]
            raise ProblemError(f"{usage}; it fails: {type(error).__name__}: {reason}") from error
        if (shape or (1,)) != (outputs,):
            raise ProblemError(f"{usage}; got shape {shape}")
        leaves = jax.tree.leaves(network)
        arrays = tuple(np.asarray(x, float) if eqx.is_inexact_array(x) else None for x in leaves)
        return cls(arrays, Skeleton.of(network))

    def __call__(self, ground: Ground, t: Array, u: Array, payoff: Any) -> Hidden:
        structure, rest = self.skeleton
        leaves = [x if f is None else f.leaf for x, f in zip(self.arrays, rest, strict=True)]
        scales = ground.scales
        inputs = jnp.append(scales.clock(t)[0][0], scales.deviation(t, u) / scales.width)
        return Hidden(jnp.ravel(jax.tree.unflatten(structure, leaves)(inputs)), jnp.zeros(0))


class _Fixed:
    """A leaf that is not trained. It is compared by identity, as an integer array must be."""

    def __init__(self, leaf: Any) -> None:
        self.leaf = leaf

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Fixed) and self.leaf is other.leaf

    def __hash__(self) -> int:
        return id(self.leaf)
