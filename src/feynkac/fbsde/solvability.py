"""Testing that Z = Du sigma(t, x, y, Z) has exactly one solution."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import loadings
from feynkac.core.compiling import program
from feynkac.core.errors import ProblemError
from feynkac.core.precision import on_host, precision
from feynkac.core.randomness import stream
from feynkac.core.validation import summary
from feynkac.fbsde.field import Field
from feynkac.fbsde.roots import search_fixed_points

POINT_COUNT = 32
START_RADII = np.outer([0.0, 0.3, 1, 3, 10, 30, 1e2, 1e3, 1e4, 1e6], [1, -1]).ravel()


def check_z_equation(field: Field, times: np.ndarray, states: np.ndarray) -> None:
    """Raise ProblemError unless the equation has one root at a sample of these points.

    At the horizon u is g, so the test there does not depend on the learned field.
    """
    problem, rng = field.problem, stream(0)
    if not problem.diffusion_reads_z:
        return
    indices = rng.integers(len(times), size=POINT_COUNT)
    times, states = times[indices], states[indices]
    shape = (len(START_RADII) // 2, problem.components, problem.noises)
    directions = rng.standard_normal(shape).repeat(2, axis=0)
    directions *= (START_RADII / np.linalg.norm(directions, axis=(1, 2)))[:, None, None]
    with precision("float64"):
        results = _search_roots(on_host(field), times, states, directions)
    for t, x, roots, is_root, is_defined in zip(
        times, states, *map(np.asarray, results), strict=True
    ):
        if not is_defined or is_root.sum() == 1:
            continue
        equation = f"Z = Du {problem.diffusion} at t = {t:g}, x = {summary(x)}"
        advice = (
            "Z is determined if |Du| times the diffusion's Lipschitz constant in z is below 1; "
            "clip z to the intended range inside the diffusion"
        )
        if not is_root.any():
            raise ProblemError(f"Z does not exist: no root was found for {equation}. {advice}")
        first, second = (summary(root.ravel()) for root in roots[is_root][:2])
        raise ProblemError(
            f"Z is not unique: both z = {first} and z = {second} solve {equation}. {advice}"
        )


@program
def _search_roots(
    field: Field, times: Array, states: Array, directions: Array
) -> tuple[Array, Array, Array]:
    problem = field.problem

    def search_point(t: Array, x: Array) -> tuple[Array, Array, Array]:
        def compute_value(x: Array) -> Array:
            return jnp.where(t >= problem.horizon, problem.payoff(x), field.value(t, x))

        y, gradient = compute_value(x), jax.jacrev(compute_value)(x)

        def update(z: Array) -> Array:
            return loadings.transpose_times(problem.loading(t, x, y, z), gradient)

        is_defined = jnp.isfinite(update(jnp.zeros_like(directions[0]))).all()
        return *search_fixed_points(update, directions), is_defined

    return jax.lax.map(lambda point: search_point(*point), (times, states))
