"""The two-point boundary problem x' = B(t, x, y), y' = -F(t, x, y), y_T = G(x_T) without noise."""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import loadings
from feynkac.core.compiling import program
from feynkac.core.degrees import degree_in
from feynkac.core.precision import precision
from feynkac.fbsde.problem import CoupledFBSDE


class Characteristics(eqx.Module):
    """The characteristic equations of the first-order part of the FBSDE's PDE.

    For a scalar Y that part is u_t + H = 0 with H = p.b + f and z = sigma' p, so B = dH/dp
    includes the drift that a dependence on z implies. A vector Y has no such form; it uses z = 0.

    Attributes:
        reads_z: Whether the drift or the driver depends on z.
        is_extended: Whether H is nonlinear in p, so that y stands for (u, Du), of length 1 + d.
    """

    problem: CoupledFBSDE
    reads_z: bool = eqx.field(static=True)
    is_extended: bool = eqx.field(static=True)

    @classmethod
    def from_problem(cls, problem: CoupledFBSDE) -> Characteristics:
        """Choose the form of the equations from the degrees of the coefficients in z."""
        degree = max(2 * degree_in(problem.drift, "z"), degree_in(problem.driver, "z"))
        return cls(problem, degree > 0, problem.components == 1 and degree > 1)

    @property
    def component_count(self) -> int:
        """The length of y."""
        return self.problem.components + self.is_extended * self.problem.dimension

    @property
    def is_trivial(self) -> bool:
        """Whether the equations are provably decoupled or affine, so that no search is needed."""
        problem = self.problem
        if not self.reads_z and degree_in(problem.drift, "y") <= 0:
            return True
        functions = (problem.drift, problem.driver, problem.terminal)
        is_affine = all(degree_in(function, "x", "y", "z") <= 1 for function in functions)
        return is_affine and not (self.reads_z and degree_in(problem.diffusion, "x", "y", "z") > 0)

    def compute_diffusion(self, t: Array, x: Array, y: Array) -> Array:
        """Return sigma at z = 0: a diagonal (d,) or a matrix (d, m)."""
        count = self.problem.components
        return self.problem.loading(t, x, y[:count], jnp.zeros((count, self.problem.noises)))

    def compute_rates(self, t: Array, x: Array, y: Array) -> tuple[Array, Array]:
        """Return B and F."""
        problem = self.problem
        if problem.components > 1 or not self.reads_z:
            z = jnp.zeros((problem.components, problem.noises))
            return problem.trend(t, x, y, z), problem.source(t, x, y, z)

        def compute_hamiltonian(x: Array, u: Array, p: Array) -> Array:
            z = loadings.transpose_times(self.compute_diffusion(t, x, u), p[None])
            return p @ problem.trend(t, x, u, z) + problem.source(t, x, u, z)[0]

        p = y[1:] if self.is_extended else jnp.zeros_like(x)
        value, (d_x, d_u, d_p) = jax.value_and_grad(compute_hamiltonian, (0, 1, 2))(x, y[:1], p)
        if not self.is_extended:
            return d_p, value[None]
        return d_p, jnp.append(value - p @ d_p, d_x + d_u * p)

    def compute_terminal(self, x: Array) -> Array:
        """Return G."""
        if not self.is_extended:
            return self.problem.payoff(x)
        return jnp.append(*jax.value_and_grad(lambda x: self.problem.payoff(x)[0])(x))


class Paths(NamedTuple):
    """x and y at the nodes of a time grid, with the shapes (..., K + 1, d) and (..., K + 1, k)."""

    x: Any
    y: Any


class Linearisation(NamedTuple):
    """The Jacobians of B, F and G, and the covariance sigma sigma'."""

    drift_x: Any
    drift_y: Any
    driver_x: Any
    driver_y: Any
    terminal_x: Any
    covariance: Any


def _run_on_host(function: Any) -> Any:
    """Compile `function` for float64 NumPy arguments and results."""
    compiled = program(function)

    def run(*arguments: Any) -> Any:
        with precision("float64"):
            return jax.tree.map(np.asarray, compiled(*arguments))

    return run


@_run_on_host
def apply_picard_map(system: Characteristics, times: Array, x: Array, offsets: Array) -> Paths:
    """Integrate y backward along each path of `x`, then x forward under y plus its offset."""
    midpoints, lengths = (times[1:] + times[:-1]) / 2, jnp.diff(times)

    def integrate(compute_rate: Any, first: Array, other: Array, reverse: bool) -> Array:
        def step(state: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            t, h, argument = inputs
            middle = jax.lax.fori_loop(
                0, 2, lambda _, middle: state + h / 2 * compute_rate(t, middle, argument), state
            )
            return (2 * middle - state,) * 2

        inputs = (midpoints, lengths, (other[1:] + other[:-1]) / 2)
        states = jax.lax.scan(step, first, inputs, reverse=reverse)[1]
        return jnp.vstack([states, first] if reverse else [first, states])

    def map_path(x: Array, offset: Array) -> Paths:
        terminal = system.compute_terminal(x[-1])
        y = integrate(lambda t, y, x: system.compute_rates(t, x, y)[1], terminal, x, True)
        return Paths(
            integrate(lambda *at: system.compute_rates(*at)[0], x[0], y + offset, False), y
        )

    return jax.vmap(map_path)(x, offsets)


@_run_on_host
def evaluate_rates(system: Characteristics, t: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Return B and F for `t` of shape (K,), `x` of shape (S, K, d) and `y` of shape (S, K, k)."""
    return jax.vmap(partial(jax.vmap(system.compute_rates), t))(x, y)


@_run_on_host
def evaluate_terminal(system: Characteristics, x: Array) -> Array:
    """Return G for each row of `x`."""
    return jax.vmap(system.compute_terminal)(x)


@_run_on_host
def evaluate_variances(system: Characteristics, t: Array, x: Array) -> Array:
    """Return the diagonal of sigma sigma' at the state `x` with y = G(x), averaged over `t`."""
    y = system.compute_terminal(x)
    return jax.lax.map(lambda t: loadings.variances(system.compute_diffusion(t, x, y)), t).mean(0)


@_run_on_host
def linearise_system(system: Characteristics, t: Array, x: Array, y: Array) -> Linearisation:
    """Return the linearisation at each of a batch of points."""

    def linearise_point(t: Array, x: Array, y: Array) -> Linearisation:
        drift, driver = jax.jacfwd(system.compute_rates, (1, 2))(t, x, y)
        sigma = system.compute_diffusion(t, x, y)
        covariance = jnp.diag(sigma**2) if sigma.ndim == 1 else sigma @ sigma.T
        return Linearisation(*drift, *driver, jax.jacfwd(system.compute_terminal)(x), covariance)

    return jax.vmap(linearise_point)(t, x, y)
