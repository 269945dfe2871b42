"""The learned surface as users call it, and its measured error."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import loadings
from feynkac.core.averaging import Average, average
from feynkac.core.randomness import stream
from feynkac.core.surfaces import at_points, is_traced
from feynkac.core.validation import finite_array
from feynkac.pde.approximations import AbstractApproximation
from feynkac.pde.audit import Column, audit_samples
from feynkac.pde.backward_euler import BackwardEuler
from feynkac.pde.budget import TIME_STEP, Budget
from feynkac.pde.candidate import Learned, Network, payoff_input
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.schemes import Scheme
from feynkac.pde.setting import Setting

Surface = Network | AbstractApproximation


@dataclass(frozen=True)
class SurfaceError:
    """Root-mean-square errors along paths, relative to the root mean square of the truth."""

    value: float
    z: float

    @classmethod
    def of(cls, audit: Average, budget: Budget) -> SurfaceError:
        """From an average of audited points, whose inner paths share the budget's step bias."""
        value_error, value, z_error, z = _squares(audit)
        value_error += _step_bias_squared(budget)
        return cls(_root_of_ratio(value_error, value), _root_of_ratio(z_error, z))

    def __repr__(self) -> str:
        return f"SurfaceError(value={self.value:.2%}, z={self.z:.2%})"


def audit_of(
    setting: Setting, batches: int, steered: bool, *path: int, judged: Network | None = None
) -> Average:
    """Audit points along paths from x0 or the region: `steered` as in training, or plain."""
    # Deeper rounds may serve the driver alone, so here more points take their place.
    batches *= min(setting.rounds // 4, 4)
    setting = replace(setting, rounds=4, grid=setting.grid._replace(proposal=None))
    origin = setting.survey.origin

    def draw(batch: int) -> np.ndarray:
        rng = stream(*path, batch)
        points = origin.points(setting.problem, rng)
        return audit_samples(setting, origin.time, points, rng, steered, judged)

    return average(draw, range(batches))


def surface_shortfall(audit: Average, horizon: float, rtol: float) -> float:
    """The surface's error over its aim: 0.6% in value and 3% in z, or more if rtol > 0.1%.

    Where z is small beside the value, it need only hedge to 5% of the value.
    """
    value_error, value, z_error, z = _squares(audit)
    looseness = max(rtol / 1e-3, 1)
    allowed_z = 0.03**2 * z if z * horizon > 0.2**2 * value else 0.05**2 * value / horizon
    shortfalls = (value_error / (0.006**2 * value or 1), z_error / (allowed_z or 1))
    return float(np.sqrt(max(shortfalls)) / looseness)


def _squares(audit: Average) -> np.ndarray:
    squares = slice(Column.VALUE_ERROR_SQUARED, None)
    # A square that is lost in its own noise is given as that noise, never as zero.
    return np.maximum(audit.mean[squares], audit.standard_error[squares]).ravel()


def _step_bias_squared(budget: Budget) -> float:
    """Integrated over time, for a bias that falls evenly to nothing at the horizon."""
    steps = budget.averages.get(TIME_STEP)
    return steps.mean[0, 0] ** 2 * float(budget.setting.problem.horizon) / 3 if steps else 0.0


def _root_of_ratio(part: float, whole: float) -> float:
    return float(np.sqrt(part / max(whole, part))) if part > 0 else 0.0


def evaluate(
    quantity: str, problem: SemilinearPDE, network: Surface, scheme: Scheme, t: Any, x: Any
) -> Any:
    """The "value", "gradient" or "z" at x of shape (d,) or (n, d), and t of shape () or (n,)."""
    check_states(problem, x)
    return at_points(
        partial(_evaluate, quantity, problem, network, scheme),
        t,
        x,
        name=quantity,
        dimension=problem.dimension,
        horizon=problem.horizon,
        dtype=_trained_in(network),
    )


def check_states(problem: SemilinearPDE, x: Any) -> None:
    """Refuse states outside the process's range, unless they are traced."""
    if not is_traced(x):
        problem.process.check_states("x", finite_array("x", x))


def _trained_in(surface: Surface) -> str:
    single = any(getattr(leaf, "dtype", None) == np.float32 for leaf in jax.tree.leaves(surface))
    return "float32" if single else "float64"


@partial(jax.jit, static_argnums=0)
def _evaluate(
    quantity: str, problem: SemilinearPDE, network: Surface, scheme: Scheme, t: Array, x: Array
) -> Array:
    network = jax.tree.map(lambda leaf: leaf.astype(float), network)
    surface = Learned(problem, network) if isinstance(network, Network) else network

    def one(t: Array, x: Array) -> Array:
        u, over = problem.process.coordinates(x), t >= problem.horizon
        value, slope = surface(t, u)
        slope = jnp.where(over, payoff_input(problem, u).slope, slope)
        if quantity == "gradient":
            return slope / problem.process.stretch(u)
        if quantity == "z":
            return loadings.transpose_times(problem.loading(t, u), slope)
        if isinstance(scheme, BackwardEuler) and isinstance(network, Network):
            value += problem.horizon / scheme.steps * problem.source(t, u, value, slope)
        return jnp.where(over, problem.payoff(u), value)

    return jax.vmap(one)(t, x)
