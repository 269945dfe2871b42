"""Importance sampling of paths by a mixture of drifts of the Brownian motion."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class ProposalState(NamedTuple):
    """What one path carries under a `Proposal`."""

    component: Array
    log_posterior: Array
    """(k,): the log-probability of each component, given the path's noise so far."""


class Proposal(NamedTuple):
    """Each path follows one of k drifts, and is weighted by the whole mixture's likelihood ratio.

    The first drift is zero, so no path's weight exceeds the inverse of that one's probability.
    """

    times: Any
    """(n - 1,): the times at which the drifts change."""
    drifts: Any
    """(n, k, m)."""
    log_probabilities: Any
    control_weight: Any = 1.0
    """1 to use the candidate as a control variate, or 0 where its errors exceed the value."""

    def draw_states(self, key: Array, count: int) -> ProposalState:
        """Assign a component to each of `count` paths."""
        thresholds = jnp.cumsum(jnp.exp(self.log_probabilities))[:-1]
        components = jnp.sum(jax.random.uniform(key, (count, 1)) > thresholds, axis=1)
        return ProposalState(components, jnp.tile(self.log_probabilities, (count, 1)))

    def shift_normals(
        self, state: ProposalState, t: Array, h: Array, normals: Array
    ) -> tuple[Array, Array, ProposalState]:
        """Return a step's shifted `normals`, its likelihood ratio, and the updated state."""
        shifts = jnp.sqrt(h) * self.drifts[jnp.sum(self.times <= t + h / 2)]
        shifted = normals[0] + shifts[state.component]
        log_joint = state.log_posterior + shifts @ shifted - jnp.sum(shifts**2, axis=1) / 2
        log_density = jax.nn.logsumexp(log_joint)
        state = state._replace(log_posterior=log_joint - log_density)
        return normals.at[0].set(shifted), jnp.exp(-log_density), state
