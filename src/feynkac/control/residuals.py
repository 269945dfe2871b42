"""How far a critic is from solving a policy's equation, at a point and along paths.

For any smooth v, by Ito's formula, a policy costs v(0, x0) + E[int R dt + g - v(T)], where the
residual R is the running cost plus the rate of change of v. With a good critic R is small, so this
average has little variance and little time-step bias.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.networks import Critic
from feynkac.control.paths import GROUP, GROUPS, TIMES, Paths, over_rows
from feynkac.control.system import Generator, System
from feynkac.core import loadings
from feynkac.core.compiling import program
from feynkac.core.randomness import Seed, key_from

WHOLE_HESSIAN = 12
"""Up to this dimension the Hessian is formed. Above it, traces are sampled without bias."""
PROBES = 4


class Equation(NamedTuple):
    """A system, and a critic for its equation: in continuous time, or for steps of length h."""

    system: System
    critic: Critic
    h: Any

    @property
    def is_exact(self) -> bool:
        """Whether residuals are free of sampling noise."""
        system = self.system
        return self.h is None and (system.dimension <= WHOLE_HESSIAN or system.noises <= PROBES)

    def probes(self, key: Array, *shape: int) -> Array:
        """PROBES vectors e for each point, such that the mean of e e' is the identity."""
        noises = self.system.noises
        if self.h is not None:
            return jax.random.normal(key, (*shape, PROBES, noises))
        if self.is_exact:
            count = min(noises, PROBES)
            return jnp.broadcast_to(np.sqrt(count) * np.eye(count, noises), (*shape, count, noises))
        return jax.random.rademacher(key, (*shape, PROBES, noises), float)

    def generator(self, t: Array, x: Array, seat: Any, probes: Any) -> Generator:
        """The critic's rate of change at a point, for any drift and diffusion.

        In continuous time, `probes` may be None to have the whole Hessian in any dimension.
        """
        system, h = self.system, self.h

        def value(t: Array, x: Array) -> Array:
            return self.critic.value(system, t, x, seat)

        slope, curving = jax.linearize(jax.grad(partial(value, t)), x)
        small = system.dimension <= WHOLE_HESSIAN or probes is None
        hessian = jax.vmap(curving)(jnp.eye(system.dimension)) if small else None

        def continuous(trend: Array, loading: Array) -> Array:
            rate = jax.jvp(lambda t: value(t, x), (t,), (jnp.ones_like(t),))[1]
            if hessian is not None:
                return rate + trend @ slope + trace(hessian, loading) / 2
            shocks = jax.vmap(partial(loadings.times, loading))(probes)
            bend = jnp.sum(shocks * jax.vmap(curving)(shocks)) / len(probes)
            return rate + trend @ slope + bend / 2

        def stepped(trend: Array, loading: Array) -> Array:
            shocks = jax.vmap(partial(loadings.times, loading))(probes)
            ahead = x + h * trend + jnp.sqrt(h) * jnp.vstack([shocks, -shocks])
            later = jnp.where(
                t + 1.5 * h > system.horizon,
                jax.vmap(lambda x: self.critic.final(system, x, seat))(ahead),
                jax.vmap(partial(value, t + h))(ahead),
            )
            rate = jnp.mean(later - value(t, x)) / h
            if hessian is None:
                return rate
            held = jax.lax.stop_gradient(hessian)
            return rate - (jnp.sum(shocks @ held * shocks) / len(probes) - trace(held, loading)) / 2

        return continuous if h is None else stepped

    def probe_noise(self, t: Array, seat: Array, x: Array, action: Array, probes: Array) -> Any:
        """For a row of points: what their probes add to a residual, judged at the row's centre.

        It has mean zero, and is all of the noise if the value is quadratic.
        """
        system = self.system
        if self.is_exact or system.dimension <= WHOLE_HESSIAN:
            return 0.0
        slope = jax.grad(lambda x: self.critic.value(system, t, x, seat))
        loading = system.loading(t, x[0], action[0])
        columns = jnp.diag(loading) if loading.ndim == 1 else loading.T
        form = jax.vmap(jax.linearize(slope, x.mean(axis=0))[1])(columns) @ columns.T
        form = jnp.nan_to_num(form, posinf=0, neginf=0)
        return (jnp.mean(jnp.sum(probes @ form * probes, axis=2), axis=1) - jnp.trace(form)) / 2

    def hamiltonian(
        self, t: Array, seat: Array, x: Array, probes: Array
    ) -> Callable[[Array], tuple[Array, Array]]:
        """`System.hamiltonian` at a point, as a function of the action."""
        generator = self.generator(t, x, seat, probes)
        return lambda action: self.system.hamiltonian(generator, t, x, action, seat)

    def mismatch(self, seat: Array, x: Array) -> Array:
        """The terminal cost less the critic at the horizon."""
        if self.h is not None or self.critic.anchored:
            return jnp.zeros(())
        system = self.system
        horizon = jnp.asarray(system.horizon)
        return self.critic.final(system, x, seat) - self.critic.value(system, horizon, x, seat)


def trace(hessian: Array, loading: Array) -> Array:
    """Tr(sigma sigma' hessian)."""
    if loading.ndim == 1:
        return jnp.sum(hessian * jnp.diag(loading**2))
    return jnp.sum(hessian * (loading @ loading.T))


class Reading(NamedTuple):
    """An equation along a batch of paths, for one seat in each group."""

    objective: Any
    residual: Any
    """These two have shape (GROUPS, TIMES, GROUP)."""
    mismatch: Any
    opening: Any
    """The critic at (0, x0), for each group."""

    def error(self, paths: Paths, drift: Any = 0.0) -> np.ndarray:
        """Each path's sample of the true cost less the critic. `drift` comes off each residual."""
        weight = paths.weight[..., None].astype(float)
        residual = self.residual - np.asarray(drift)[..., None]
        return np.sum(np.where(weight > 0, weight * residual, 0), axis=1) + self.mismatch


def read(equation: Equation, paths: Paths, seats: Any, twin: np.ndarray, seed: Seed) -> Reading:
    """Read the equation at the paths' records. Twin paths share their probes."""
    seats = np.broadcast_to(np.asarray(seats, np.int32), GROUPS)
    fields = (paths.time, paths.point, paths.action, paths.last_point)
    reading = _read(equation, *fields, seats, twin, seed)
    return Reading(*(np.asarray(field, float) for field in reading))


@program
def _read(
    equation: Equation,
    time: Array,
    point: Array,
    action: Array,
    last: Array,
    seats: Array,
    twin: Array,
    seed: Seed,
) -> Reading:
    def row(t: Array, seat: Array, x: Array, action: Array, probes: Array) -> Array:
        def at(x: Array, action: Array, probes: Array) -> Array:
            return jnp.stack(equation.hamiltonian(t, seat, x, probes)(action))

        return jax.vmap(at)(x, action, probes).T - equation.probe_noise(t, seat, x, action, probes)

    probes = equation.probes(key_from(seed), GROUPS, TIMES, GROUP)[:, :, twin]
    rows = (time, jnp.broadcast_to(seats[:, None], time.shape), point, action, probes)
    both = jax.vmap(row)(*(x.reshape(GROUPS * TIMES, *x.shape[2:]) for x in rows))
    both = both.reshape(GROUPS, TIMES, 2, GROUP)
    system, zero = equation.system, jnp.zeros(())
    opening = jax.vmap(lambda seat: equation.critic.value(system, zero, system.x0, seat))(seats)
    return Reading(both[:, :, 0], both[:, :, 1], over_rows(equation.mismatch)(seats, last), opening)
