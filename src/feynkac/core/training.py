"""The training loop. A method supplies a loss and a way to draw batches."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh

from feynkac.core import devices
from feynkac.core.checkpoints import resumable
from feynkac.core.compiling import program
from feynkac.core.errors import DivergenceError
from feynkac.core.history import Record, Recorder
from feynkac.core.optimisers import Portable, soap
from feynkac.core.randomness import Seed, key_from
from feynkac.core.threads import Pool, one_blas_thread


class Loss(Protocol):
    """A module-level function of the weights and a batch. Checkpoints record its name."""

    __name__: str

    def __call__(self, weights: Any, batch: Any, /) -> Array: ...


Draw = Callable[[Any, int], Any]
Draws = Callable[[int], Draw]

DEFAULT_OPTIMISER = soap()
STEPS_PER_RECORD = 50
LEG = 400
"""Steps between the moments at which a run can resume."""
WARM_UP_STEPS = 10
SETTLING = 0.15


@dataclass(frozen=True)
class Training:
    """Weights part-way through training, with all that is needed to go on."""

    weights: Any
    optimiser_state: Any = None
    step: int = 0


class _Moving(NamedTuple):
    weights: Any
    settled: Any
    """A running average of the weights."""
    optimiser_state: Any


def train(
    loss: Loss,
    draws: Draws,
    training: Training,
    *,
    steps: int,
    learning_rate: float | None,
    recorder: Recorder,
    optimiser: optax.GradientTransformation = DEFAULT_OPTIMISER,
) -> Training:
    """Take `steps` steps down `loss(weights, draw(weights, step))`.

    The rate warms up and then falls to zero, so every call ends on settled weights. `loss` is
    compiled once for each set of shapes: keep it a module-level function, and pass the problem's
    numbers in the batch. `draw` runs during the step before, and gets a running average of the
    weights: paths steered by the latest, noisy weights can feed that noise back until it explodes.
    A step whose gradient is not finite is skipped. With no `learning_rate`, the optimiser's own
    steps are taken as they are.

    `draws(step)` gives the `draw` for one leg, after that many steps. A run can resume at any leg,
    so a `draw` must share no generator or cache with another.
    """
    mesh = devices.training_mesh()
    descend = _descend if isinstance(optimiser, Portable) else _compiled_descend

    def leg(moving: _Moving, turns: range) -> Iterator[tuple[_Moving, Any]]:
        draw, losses = draws(training.step + turns.start), []
        moving = jax.device_get(moving) if isinstance(optimiser, Portable) else moving
        with Pool(1) as pool:

            def start(done: int) -> Future[Any]:
                weights = devices.local(moving.settled, mesh)
                return pool.start(draw, weights, training.step + done + 1)

            batch = start(turns.start)
            for done in range(turns.start + 1, turns.stop + 1):
                ready = batch.result()
                if done < turns.stop:
                    batch = start(done)
                rate = _rate(learning_rate, done, steps)
                moving, value = descend(loss, optimiser, mesh, moving, ready, rate)
                losses.append(float(value))
                if done % STEPS_PER_RECORD == 0 or done == steps:
                    yield moving, losses
                    losses = []

    return _in_legs(leg, loss, training, steps, learning_rate, recorder, optimiser)


def train_on_device(
    loss: Loss,
    draw: Callable[[Any, Array, Array], Any],
    context: Any,
    training: Training,
    *,
    steps: int,
    learning_rate: float | None,
    seed: Seed,
    recorder: Recorder,
    optimiser: optax.GradientTransformation = DEFAULT_OPTIMISER,
) -> Training:
    """`train`, for batches `draw(context, key, step)` that do not depend on the weights.

    Drawing is compiled with the step, so `draw` too must be a module-level function, and the host
    is visited only once for each record.
    """
    import_module("scipy.linalg")  # Compiled steps call its BLAS, which must load to be held.
    mesh = devices.training_mesh()

    def leg(moving: _Moving, turns: range) -> Iterator[tuple[_Moving, Any]]:
        weights, _, state = moving
        for first in turns[::STEPS_PER_RECORD]:
            count = min(STEPS_PER_RECORD, steps - first)
            rates = [_rate(learning_rate, first + k + 1, steps) for k in range(STEPS_PER_RECORD)]
            chunk = _Chunk(seed, training.step + first, count, np.array(rates))
            weights, state, losses = _descend_chunk(
                loss, draw, optimiser, mesh, weights, state, context, chunk
            )
            yield _Moving(weights, weights, state), np.asarray(losses)[:count]

    with one_blas_thread:
        return _in_legs(leg, loss, training, steps, learning_rate, recorder, optimiser)


def _in_legs(
    leg: Callable[[_Moving, range], Iterator[tuple[_Moving, Any]]],
    loss: Loss,
    training: Training,
    steps: int,
    learning_rate: float | None,
    recorder: Recorder,
    optimiser: optax.GradientTransformation,
) -> Training:
    """Run the legs that no checkpoint holds. A leg yields once for each record."""
    weights, state = jax.device_put(training.weights), training.optimiser_state
    if state is None:
        state = initial_state(optimiser, weights)
    moving, means = _Moving(weights, weights, state), list[float]()

    def record(losses: Any) -> None:
        done = min(STEPS_PER_RECORD * (len(means) + 1), steps)
        means.append(_mean_loss(losses, training.step + done))
        recorder(Record("learn", training.step + done, done / steps, loss=means[-1]))

    with resumable(f"{loss.__name__}: {training.step} + {steps} at {learning_rate}") as slot:
        if slot.done:
            moving, recorded = slot.recall((moving, 0))
            moving = jax.device_put(moving)
            for mean in recorded:
                record([mean])
        for first in range(slot.done, steps, LEG):
            turns = range(first, min(first + LEG, steps))
            for moving, losses in leg(moving, turns):  # noqa: B007, B020
                record(losses)
            moving = devices.local(moving, devices.training_mesh())
            slot.keep(turns.stop, (moving, np.array(means)))
    weights, _, state = jax.device_put(moving)
    return Training(weights, state, training.step + steps)


def compile_step(
    loss: Loss,
    weights: Any,
    batch: Any,
    optimiser: optax.GradientTransformation = DEFAULT_OPTIMISER,
) -> None:
    """Compile what `train` will run. Only the shapes of the weights and the batch matter."""
    weights, mesh = jax.device_put(weights), devices.training_mesh()
    if isinstance(optimiser, Portable):
        _compiled_gradient.lower(loss, mesh, weights, batch).compile()
    else:
        moving = _Moving(weights, weights, initial_state(optimiser, weights))
        _compiled_descend.lower(loss, optimiser, mesh, moving, batch, 0.0).compile()


def initial_state(optimiser: optax.GradientTransformation, weights: Any) -> Any:
    """The optimiser's state before its first step."""
    return jax.device_put(optimiser.init(weights))


def _descend(
    loss: Loss,
    optimiser: optax.GradientTransformation,
    mesh: Mesh | None,
    moving: _Moving,
    batch: Any,
    rate: float,
) -> tuple[_Moving, Array]:
    weights, settled, state = moving
    weights, state, value = _step(loss, optimiser, mesh, weights, state, batch, rate)
    settled = jax.tree.map(lambda s, w: s + SETTLING * (w - s), settled, weights)
    return _Moving(weights, settled, state), value


@partial(program, static_argnums=(0, 1, 2))
def _compiled_descend(
    loss: Loss, optimiser: optax.GradientTransformation, mesh: Mesh | None, *rest: Any
) -> tuple[_Moving, Array]:
    return devices.replicated(_descend(loss, optimiser, mesh, *rest), mesh)


class _Chunk(NamedTuple):
    seed: Seed
    first: int
    length: int
    rates: Any


@partial(program, static_argnums=(0, 1, 2, 3))
def _descend_chunk(
    loss: Loss,
    draw: Callable[[Any, Array, Array], Any],
    optimiser: optax.GradientTransformation,
    mesh: Mesh | None,
    weights: Any,
    state: Any,
    context: Any,
    chunk: _Chunk,
) -> tuple[Any, Any, Array]:
    def advance(index: Array, carry: tuple[Any, Any, Array]) -> tuple[Any, Any, Array]:
        weights, state, losses = carry
        step = chunk.first + index
        batch = draw(context, jax.random.fold_in(key_from(chunk.seed), step), step)
        rate = chunk.rates[index]
        weights, state, value = _step(loss, optimiser, mesh, weights, state, batch, rate)
        return weights, state, losses.at[index].set(value)

    start = (weights, state, jnp.zeros_like(chunk.rates))
    return devices.replicated(jax.lax.fori_loop(0, chunk.length, advance, start), mesh)


def _step(
    loss: Loss,
    optimiser: optax.GradientTransformation,
    mesh: Mesh | None,
    weights: Any,
    state: Any,
    batch: Any,
    rate: Any,
) -> tuple[Any, Any, Array]:
    """Under `jit`, or on the host if the weights are NumPy's."""
    xp = jax.tree.leaves(weights)[0].__array_namespace__()
    gradient = _gradient if xp is jnp else _compiled_gradient
    value, gradients = jax.tree.map(xp.asarray, gradient(loss, mesh, weights, batch))
    with np.errstate(all="ignore"):
        finite = xp.isfinite(value + sum(xp.vdot(g, g) for g in jax.tree.leaves(gradients)))
    gradients = jax.tree.map(lambda g: xp.where(finite, g, 0), gradients)
    directions, state = optax.with_extra_args_support(optimiser).update(
        gradients, state, weights, value=value, grad=gradients, value_fn=lambda w: loss(w, batch)
    )
    weights = jax.tree.map(lambda w, d: w + rate * d, weights, directions)
    return weights, state, xp.where(finite, value, np.nan)


def _gradient(loss: Loss, mesh: Mesh | None, weights: Any, batch: Any) -> tuple[Array, Any]:
    return devices.replicated(jax.value_and_grad(loss)(weights, devices.sharded(batch, mesh)), mesh)


_compiled_gradient = program(_gradient, static_argnums=(0, 1))


def _rate(learning_rate: float | None, done: int, steps: int) -> float:
    if learning_rate is None:
        return 1.0
    return float(learning_rate) * min(done / WARM_UP_STEPS, 1.0, 1.25 * (1 - (done - 1) / steps))


def _mean_loss(losses: Any, step: int) -> float:
    values = np.array(losses)
    if not np.isfinite(values).any():
        raise DivergenceError(
            f"training diverged by step {step}: no recent batch gave a finite loss. Check that "
            "the problem has a finite solution over the whole horizon"
        )
    return float(np.nanmean(values))
