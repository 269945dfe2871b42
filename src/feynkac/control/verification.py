"""A check in the spirit of the verification theorem, for a value function from anywhere."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.basins.landscape import find_landscape
from feynkac.control.basins.tracking import PATH_COUNT
from feynkac.control.exploration import exploratory
from feynkac.control.methods import PolicyIteration
from feynkac.control.networks import Actor
from feynkac.control.problem import ControlProblem
from feynkac.control.ranges import Prospector
from feynkac.control.residuals import trace
from feynkac.control.scouting import scout
from feynkac.control.smoothness import is_smooth_between
from feynkac.control.solution import ControlSolution
from feynkac.control.system import System
from feynkac.control.trainer import Trainer
from feynkac.core.batching import in_batches
from feynkac.core.compiling import program
from feynkac.core.errors import ProblemError
from feynkac.core.functions import UserFunction
from feynkac.core.history import Recorder
from feynkac.core.options import Options
from feynkac.core.precision import precision
from feynkac.core.randomness import stream
from feynkac.core.validation import summary

POINTS = 512
ITERATIONS, RESTARTS = 80, 16
_LADDER = 3.0 ** np.arange(-12, 2)
_VERIFICATION = 27


@dataclass(frozen=True, repr=False)
class HJBCheck:
    """How far a function is from solving the HJB equation, on fresh points of near-optimal paths.

    Attributes:
        value: The function at (0, x0).
        residual, worst_residual: The root mean square and the largest size of its time derivative
            plus the optimised Hamiltonian.
        terminal_mismatch, worst_terminal_mismatch: The same for its distance from `terminal`.
        gap: horizon * worst_residual + worst_terminal_mismatch. Over all states this would bound
            the error in `value`; over sampled ones it is an estimate. It is infinite if the
            function has a jump, or a kink in x, between those points.
    """

    value: float
    residual: float
    worst_residual: float
    terminal_mismatch: float
    worst_terminal_mismatch: float
    gap: float

    def __repr__(self) -> str:
        return (
            f"HJBCheck(value={self.value:.6g}, residual={self.residual:.2g}, "
            f"terminal_mismatch={self.terminal_mismatch:.2g}, estimated gap={self.gap:.2g})"
        )


def verify(problem: ControlProblem, value_function: Any, *, seed: int = 0) -> HJBCheck:
    """Put a candidate value function into a control problem's HJB equation.

    Args:
        problem: A `ControlProblem`.
        value_function: A solution, or a twice differentiable `jax.numpy` function of `(t, x)`.
        seed: Fixes the points.
    """
    if not isinstance(problem, ControlProblem):
        raise ProblemError(f"problem must be a ControlProblem; got {type(problem).__name__}")
    if isinstance(value_function, ControlSolution):
        value_function = value_function.value
    function = UserFunction.of("value_function", ("t", "x"), value_function)
    function = function.require_shape([(), (1,)], problem.parameters, (), problem.x0.shape)
    options, width = Options(seed=seed, dtype="float64"), PolicyIteration.width
    rng = stream(options.seed, _VERIFICATION)
    with precision("float64"):
        system, ranges = exploratory(problem, *Prospector(problem, None, width, rng).ranges())
        trainer = Trainer(system, None, width, options, Recorder())
        t, x, action, ends = _sample_points(trainer, scout(trainer, ranges), rng)
        jumps = rng.standard_normal((POINTS, RESTARTS, system.actions.size))
        jumps[:, 0] = 0
        readings = partial(_readings, function, system, trainer.scales.ranges.scale[0])
        residual, mismatch = in_batches(readings, 32, t, x, action + 2 * jumps * ranges.scale, ends)
        is_smooth = is_smooth_between(function, problem.parameters, t, x)
        value = float(function(problem.parameters, 0.0, problem.x0).reshape(()))
    for name, values, where in (("residual", residual, x), ("terminal value", mismatch, ends)):
        if np.isnan(values).any():
            point = summary(where[np.isnan(values)][0])
            raise ProblemError(f"the {name} of {function} is not a number at x = {point}")
    (usual, worst), (usual_miss, worst_miss) = (
        (float(np.sqrt(np.mean(values**2))), float(np.abs(values).max()))
        for values in (residual, mismatch)
    )
    gap = problem.horizon * worst + worst_miss if is_smooth else np.inf
    return HJBCheck(value, usual, worst, usual_miss, worst_miss, gap)


def _sample_points(
    trainer: Trainer, actor: Actor, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Times, states, actions and final states. Half lie in the basins, if there are several."""
    survey = trainer.survey
    times, states, actions = survey.sample(POINTS, rng)
    final_states = survey.point[rng.integers(len(survey.point), size=POINTS), -1]
    if landscape := find_landscape(trainer.host, actor, trainer.scales, trainer.grid, rng):
        paths = landscape.simulate(actor, rng.integers(len(landscape.basins), size=(PATH_COUNT, 1)))
        rows = np.flatnonzero(np.isfinite(paths.costs[:, 0]))[: POINTS // 2]
        records, count = rng.integers(len(paths.times), size=len(rows)), len(rows)
        times[:count], final_states[:count] = paths.times[records], paths.states[rows, -1]
        states[:count], actions[:count] = paths.states[rows, records], paths.actions[rows, records]
    return times, states, actions, final_states


@partial(program, static_argnums=0)
def _readings(function: UserFunction, system: System, scale: Array, *rows: Array) -> tuple:
    def cost(t: Array, x: Array) -> Array:
        return system.sign * function(system.parameters, t, x).reshape(())

    def at(t: Array, x: Array, starts: Array, end: Array) -> tuple[Array, Array]:
        (rate, slope), hessian = jax.grad(cost, (0, 1))(t, x), jax.hessian(cost, 1)(t, x)

        def hamiltonian(action: Array) -> tuple[Array, Array]:
            return system.hamiltonian(
                lambda trend, loading: rate + trend @ slope + trace(hessian, loading) / 2,
                *(t, x, action[None], jnp.zeros((), int)),
            )

        best = _minimiser(lambda action: hamiltonian(action)[0], system, starts, scale)
        # The theorem needs the limit at the horizon, which need not be the value there.
        mismatch = cost(jnp.asarray(system.horizon * (1 - 1e-13)), end) - system.final_cost(end)[0]
        return hamiltonian(best)[1], mismatch

    return jax.vmap(at)(*rows)


def _minimiser(objective: Any, system: System, starts: Array, scale: Array) -> Array:
    """From the best start, keep taking the best of many projected gradient and Newton steps."""

    def best_of(actions: Array) -> Array:
        actions = jax.vmap(system.actions.project)(actions)
        return actions[jnp.argmin(jnp.nan_to_num(jax.vmap(objective)(actions), nan=jnp.inf))]

    start = best_of(starts)
    curvature = jnp.nan_to_num(scale[:, None] * jax.hessian(objective)(start) * scale, posinf=0)
    sizes, axes = jnp.linalg.eigh(curvature)
    inverse = (axes / (jnp.abs(sizes) + 1e-9 * jnp.abs(sizes).max() + 1e-300)) @ axes.T

    def improve(_: Array, action: Array) -> Array:
        gradient = jax.grad(objective)(action)
        free = jnp.nan_to_num(scale * (gradient - system.actions.blocked(action, gradient)))
        directions = jnp.stack([free / (jnp.linalg.norm(free) + 1e-300), inverse @ free])
        steps = (_LADDER[:, None, None] * directions * scale).reshape(-1, len(action))
        return best_of(jnp.vstack([action, action - steps]))

    return jax.lax.fori_loop(0, ITERATIONS, improve, start)
