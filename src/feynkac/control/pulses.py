"""The effect of pulses in time that are too short for the sampled times to detect."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.assessment import SAMPLING, Assessment
from feynkac.control.paths import TIMES, Start, walk
from feynkac.control.residuals import Equation
from feynkac.core import loadings
from feynkac.core.compiling import program
from feynkac.core.precision import precision
from feynkac.core.randomness import draw_seed, stream
from feynkac.core.switch_times import find_switch_times

MIN_EXPECTED_SAMPLES = 8
"""An interval with fewer expected sample times may be missing from the sampling error."""
OUTLIER_FACTOR = 5.0
"""A pulse exceeds the range of the values at neighbouring times by this multiple of it."""
MAX_DISPLACEMENT = 0.1
"""Beyond this many standard deviations of the state, a first-order estimate is invalid."""
_NEIGHBOUR_OFFSETS = np.linspace(-0.05, 0.05, 12)
_STEP_LENGTHS = np.append(0, np.geomspace(0.1, 1e8, 19))
_PULSES = 32


def estimate_pulse_error(assessment: Assessment) -> np.ndarray:
    """Return each seat's allowance for pulses: infinite unless their effect is within tolerance."""
    system, errors = assessment.system, np.zeros(len(assessment.seats))
    if assessment.options.steps:
        return errors
    horizon, functions = float(system.horizon), (system.drift, system.diffusion, system.running)
    nodes = find_switch_times(functions, system.parameters, 0.0, horizon).nodes
    edges = np.concatenate([[0.0], nodes, [horizon]])
    sample_rate = assessment.averages[SAMPLING].count * TIMES / horizon
    is_short = np.diff(edges) * sample_rate < MIN_EXPECTED_SAMPLES
    if not is_short.any():
        return errors
    auditor, rng = assessment.auditor, stream(assessment.options.seed, _PULSES)
    start = Start.of(system, rng)
    paths = walk(auditor.equation.system, auditor.policy, auditor.grid, start, draw_seed(rng))
    deviations = paths.point.std(axis=(0, 1, 2), dtype=float)
    with precision("float64"):
        equation = jax.device_put(Equation(system, assessment.candidate.critic, None))
        displacement = np.zeros(system.dimension)
        for begin, duration in zip(edges[:-1][is_short], np.diff(edges)[is_short], strict=True):
            middle = begin + duration / 2
            record = np.unravel_index(np.abs(paths.time - middle).argmin(), paths.time.shape)
            centre = np.clip(middle, 0.05 * horizon, 0.95 * horizon)
            times = np.append(middle, centre + horizon * _NEIGHBOUR_OFFSETS)
            points = (x[record].astype(float) for x in (paths.point, paths.action))
            hamiltonians, drifts, variances = (
                duration * _compute_excess(np.asarray(values))
                for values in _evaluate_coefficients(equation, assessment.seats, times, *points)
            )
            errors += hamiltonians.max(axis=-1)
            displacement += drifts + np.sqrt(variances)
    is_small = np.all(displacement <= MAX_DISPLACEMENT * deviations)
    return 2 * errors if is_small and np.all(errors <= assessment.aim) else errors + np.inf


def _compute_excess(values: np.ndarray) -> np.ndarray:
    """For axes (points, times, ...): the mean size of the first time's outlying part."""
    values = np.nan_to_num(values, posinf=1e150, neginf=-1e150)
    neighbours = np.sort(values[:, 1:], axis=1)
    low, high = neighbours[:, 2], neighbours[:, -3]
    excess = np.abs(values[:, 0] - np.clip(values[:, 0], low, high))
    return np.where(excess > OUTLIER_FACTOR * (high - low), excess, 0).mean(axis=0)


@program
def _evaluate_coefficients(
    equation: Equation, seats: Array, times: Array, states: Array, actions: Array
) -> tuple[Array, Array, Array]:
    """For each point and time: each seat's Hamiltonian and its minimum, the drift, the variance."""
    system, scale = equation.system, equation.critic.scales.ranges.scale

    def evaluate_hamiltonians(x: Array, action: Array, seat: Array) -> Array:
        generator = equation.generator(times[0], x, seat, None)

        def evaluate_hamiltonian(t: Array, own: Array) -> Array:
            joint = action.at[seat].set(system.actions.project(own))
            return system.hamiltonian(generator, t, x, joint, seat)[0]

        gradient = scale[seat] * jax.grad(evaluate_hamiltonian, 1)(times[0], action[seat])
        direction = jnp.nan_to_num(scale[seat] * gradient / jnp.linalg.norm(gradient))
        trials = action[seat] - _STEP_LENGTHS[:, None] * direction
        values = jax.vmap(lambda t: jax.vmap(partial(evaluate_hamiltonian, t))(trials))(times)
        return jnp.stack([values[:, 0], jnp.nanmin(values, axis=1)], axis=1)

    def evaluate_point(x: Array, action: Array) -> tuple[Array, Array, Array]:
        return (
            jax.vmap(partial(evaluate_hamiltonians, x, action), out_axes=1)(seats),
            jax.vmap(lambda t: system.trend(t, x, action))(times),
            jax.vmap(lambda t: loadings.variances(system.loading(t, x, action)))(times),
        )

    return jax.vmap(evaluate_point)(states, actions)
