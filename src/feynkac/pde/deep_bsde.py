"""Deep BSDE (E, Han and Jentzen, 2017): shoot Y forward, and make it land on g."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from feynkac.core import loadings, validation
from feynkac.core.compiling import program
from feynkac.core.errors import DivergenceError
from feynkac.core.history import Recorder
from feynkac.core.optimisers import clip_spikes, steady_soap
from feynkac.core.options import Options
from feynkac.core.randomness import Seed, derive_seed, key_from, stream
from feynkac.core.training import Training, train_on_device
from feynkac.pde.approximations import AbstractApproximation
from feynkac.pde.candidate import payoff_input
from feynkac.pde.ground import Ground
from feynkac.pde.heads import SlopeNetwork, ValueNetwork
from feynkac.pde.methods import BATCHES, WEIGHTS, AbstractNamedMethod
from feynkac.pde.origin import Origin
from feynkac.pde.problem import SemilinearPDE

TRAINING_STEPS = 900
SURFACE_PATHS = 1024
RIDGE = 1e-5
# Most training is on a coarse grid. The last third is on the fine one, with fewer paths.
COARSE_GRID, FINE_GRID = 20, 240
FINE_SHARE, FINE_RATE, FINE_BATCH = 1 / 3, 0.15, 0.25


@dataclass(frozen=True, kw_only=True, repr=False)
class DeepBSDE(AbstractNamedMethod):
    """Minimise E|Y_N - g(X_N)|^2, where Y_{i+1} = Y_i - h f(t_i, X_i, Y_i, Z_i) + Z_i.dW_i.

    Y_0 is one number, or a network of the starting point if the problem has a `region`. One
    network of (t, x) gives every Z_i. Besides the options of `AbstractNamedMethod`:

    Args:
        time_steps: N. The default is the solve's `steps`, or else at least 240.
        network: The network for Z. It returns d numbers, read as Dv, so that Z = sigma' Dv.
        initial_network: An Equinox network for Y_0, which returns one number.
    """

    batch: int = 128
    time_steps: int | None = None
    initial_network: Any = None
    # Under a driver of fast growth, a path of Y can run away while Z is still wrong.
    built_in_optimiser = optax.chain(clip_spikes(), steady_soap())

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_networks("network", "initial_network")
        validation.steps(self.time_steps, "time_steps")

    def check_problem(self, problem: SemilinearPDE, origin: Origin, options: Options) -> None:
        self._refuse_obstacle(problem)
        self._refuse_unseen_slopes(problem, origin)
        for steps, paths in self._grids(options, 1.0):
            numbers = steps * paths * (problem.dimension + self.width * self.depth)
            self._check_size("a batch of paths", numbers)

    def learn(self, ground: Ground, options: Options, recorder: Recorder) -> BSDESurface:
        problem, rng = ground.problem, stream(options.seed, WEIGHTS)
        initial = None
        if problem.region is not None or self.initial_network is not None:
            initial = ValueNetwork.on(self._trunk("initial_network", ground, 1, rng))
        slopes = SlopeNetwork.on(
            self._trunk("network", ground, problem.dimension, rng), ground.scales
        )
        training = Training(Shooter(np.zeros(()), initial, slopes))
        courses = [
            jax.device_put(Course(ground, steps, math.ceil(paths / 2)))
            for steps, paths in self._grids(options, ground.stiffness)
        ]
        length = self._length(TRAINING_STEPS, options)
        fine = round(FINE_SHARE * length) * (len(courses) - 1)
        train = partial(train_on_device, seed=derive_seed(options.seed, BATCHES), recorder=recorder)
        for course, steps, rate in zip(
            courses, (length - fine, fine), (1, FINE_RATE), strict=False
        ):
            descent = self.descent(rate * self.learning_rate)
            training = train(terminal_loss, draw_paths, course, training, steps=steps, **descent)

        shooter = training.weights
        trunk = shooter.slopes.trunk if self.network is None else self._trunk(None, ground, 1, rng)
        values = _fitted_values(ValueNetwork.on(trunk), shooter, courses[-1], options.seed)
        return BSDESurface(ground, *jax.device_get((shooter, values)))

    def _grids(self, options: Options, stiffness: float) -> list[tuple[int, int]]:
        """The steps and the paths of a batch, for each stage."""
        coarse = max(COARSE_GRID, math.ceil(3 * stiffness))
        fine = self.time_steps or options.steps or max(FINE_GRID, 4 * coarse)
        if fine <= 2 * coarse:
            return [(fine, self.batch)]
        return [(coarse, self.batch), (fine, max(int(FINE_BATCH * self.batch), 8))]


class Course(eqx.Module):
    """What batches are drawn from: antithetic pairs of paths on an even grid."""

    ground: Ground
    steps: int = eqx.field(static=True)
    pairs: int = eqx.field(static=True)


class Paths(NamedTuple):
    """Time comes first in every array."""

    ground: Ground
    times: Array
    points: Array
    normals: Array
    """dW / sqrt(h)."""
    last: Array


class Shooter(eqx.Module):
    """What training changes."""

    offset: Any
    initial: ValueNetwork | None
    slopes: SlopeNetwork

    def start(self, ground: Ground, u: Array) -> Array:
        """Y_0."""
        scales, t = ground.scales, jnp.zeros(())
        if self.initial is not None:
            return self.initial.value(ground, t, u)
        return ground.beneath(t, u)[0] + scales.level_at(t, 0) + scales.level_size * self.offset

    def shoot(self, paths: Paths) -> tuple[Array, Array]:
        """Y_N, and every Y_i before it."""
        ground, problem = paths.ground, paths.ground.problem
        h = problem.horizon / len(paths.times)

        def hedge(t: Array, u: Array, normal: Array) -> tuple[Array, Array]:
            slope = self.slopes.slope(ground, t, u)
            z = loadings.transpose_times(problem.loading(t, u), slope)
            return slope if problem.gradient_driver else z, jnp.sqrt(h) * jnp.sum(z * normal)

        def advance(y: Array, now: tuple[Array, ...]) -> tuple[Array, Array]:
            t, u, exposure, gain = now
            source = problem.source if problem.gradient_driver else problem.source_of_z
            earned = jax.vmap(source, (None, 0, 0, 0))(t, u, y, exposure)
            return y - h * earned + gain, y

        # Paths do not depend on the weights, so all time steps share each matrix product.
        shape = paths.points.shape[:2]
        rows = (x.reshape(math.prod(shape), -1) for x in (paths.points, paths.normals))
        hedges = jax.vmap(hedge)(jnp.repeat(paths.times, shape[1]), *rows)
        hedges = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), hedges)
        start = jax.vmap(partial(self.start, ground))(paths.points[0])
        return jax.lax.scan(advance, start, (paths.times, paths.points, *hedges))


def draw_paths(course: Course, key: Array, step: Any) -> Paths:
    """A fresh batch."""
    ground, (first, later) = course.ground, jax.random.split(key)
    h = ground.problem.horizon / course.steps
    times = h * jnp.arange(course.steps)
    normals = ground.normals(later, course.steps, course.pairs)
    normals = jnp.concatenate([normals, -normals], axis=1)

    def advance(u: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return jax.vmap(partial(ground.step, now[0], h))(u, now[1]), u

    starts = jnp.tile(ground.starts(first, course.pairs), (2, 1))
    last, points = jax.lax.scan(advance, starts, (times, normals))
    return Paths(ground, times, points, normals[:, :, 0], last)


def terminal_loss(shooter: Shooter, paths: Paths) -> Array:
    """E|Y_N - g(X_N)|^2, in units of the value's spread."""
    misses = shooter.shoot(paths)[0] - jax.vmap(paths.ground.problem.payoff)(paths.last)
    return jnp.mean((misses / paths.ground.scales.spread) ** 2)


def _fitted_values(
    blank: ValueNetwork, shooter: Shooter, course: Course, seed: int
) -> ValueNetwork:
    """Least squares of Y on the features of the network for Z, along fresh paths."""
    batches = range(math.ceil(SURFACE_PATHS / (2 * course.pairs)))
    products: Any = sum(
        np.asarray(_products(blank, shooter, course, derive_seed(seed, BATCHES, batch)), float)
        for batch in batches
    )
    if not np.isfinite(products).all():
        raise DivergenceError(
            "Deep BSDE's paths of Y leave the finite numbers. Check that the solution stays "
            "finite; then raise time_steps, or use DBDP() or Regression()"
        )
    gram, moments = products[:-1, :-1], products[:-1, -1]
    fitted = np.linalg.solve(gram + RIDGE * np.diag(gram).mean() * np.eye(len(gram)), moments)
    scales, (head, level) = course.ground.scales, np.split(fitted, [blank.head.size])
    level = level * float(scales.spread / scales.level_size)
    return replace(blank, head=head.reshape(blank.head.shape), level=level)


@program
def _products(blank: ValueNetwork, shooter: Shooter, course: Course, seed: Seed) -> Array:
    """Of the features, the level's polynomials and what is left of Y, with one another."""
    ground, paths = course.ground, draw_paths(course, key_from(seed), 0)

    def row(t: Array, u: Array, y: Array) -> Array:
        features = blank.features(ground, t, u, payoff_input(ground.problem, u).value)
        left = (y - ground.beneath(t, u)[0] - ground.scales.level_at(t, 0)) / ground.scales.spread
        return jnp.concatenate([features, ground.scales.polynomials(t), left[None]])

    rows = jax.vmap(jax.vmap(row, (None, 0, 0)))(paths.times, paths.points, shooter.shoot(paths)[1])
    return jnp.einsum("tpi,tpj->ij", rows, rows)


class BSDESurface(AbstractApproximation):
    """The method's Y_0 and Z. It has no later values: they are regressed on its paths of Y."""

    ground: Ground
    shooter: Shooter
    values: ValueNetwork
    is_gradient: ClassVar[bool] = False

    def __call__(self, t: Array, u: Array) -> tuple[Array, Array]:
        ground, process = self.ground, self.ground.problem.process
        value, start = self.values.value(ground, t, u), self.shooter.start(ground, u)
        if self.shooter.initial is None:  # One number says nothing of other starting points.
            x0 = process.coordinates(jnp.asarray(process.x0))
            start = value + (self.shooter.start(ground, x0) - self.values.value(ground, t, x0))
        return jnp.where(t > 0, value, start), self.shooter.slopes.slope(ground, t, u)
