"""Power costs and market clearing. The last axis runs over assets, the one before over agents."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

# Keeps powers and their derivatives finite at zero.
TINY = 1e-30
NEWTON_STEPS = 4


class Costs(eqx.Module):
    """G(v) = scale |v|^q / q for each asset. All but `cleared` also take NumPy arrays."""

    scale: Any
    exponent: Any
    quadratic: bool = eqx.field(static=True)

    @property
    def dual_exponent(self) -> Any:
        """p, with 1/p + 1/q = 1."""
        return self.exponent / (self.exponent - 1)

    def paid(self, rate: Any) -> Any:
        """G."""
        return self.marginal(rate) * rate / self.exponent

    def marginal(self, rate: Any) -> Any:
        """G'."""
        return self.scale * rate * self._power(rate, self.exponent - 2)

    def rate(self, marginal: Any) -> Any:
        """H, the inverse of G'."""
        return marginal * self._rate_per_unit(marginal)

    def rate_slope(self, marginal: Any) -> Any:
        """H'."""
        return (self.dual_exponent - 1) * self._rate_per_unit(marginal)

    def conjugate(self, marginal: Any) -> Any:
        """G*(y), the largest value of y v - G(v)."""
        return self.rate(marginal) * marginal / self.dual_exponent

    def cleared(self, bids: Array) -> Array:
        """`bids` plus the number, one for each asset, that makes their rates sum to zero."""
        centred = bids - bids.mean(axis=-2, keepdims=True)
        if self.quadratic or bids.shape[-2] == 2:
            return centred
        power = self.dual_exponent - 1
        frozen = jax.lax.stop_gradient(centred)
        midrange = (frozen.max(axis=-2, keepdims=True) + frozen.min(axis=-2, keepdims=True)) / 2
        shift = jax.lax.fori_loop(
            0,
            NEWTON_STEPS,
            lambda _, shift: shift + _newton_step(frozen + shift, power)[0],
            midrange * (1 / power - 1),
        )
        step, weights = _newton_step(frozen + shift, power)
        # Zero in value; its derivative is that of the root, by the implicit function theorem.
        response = jnp.sum(weights * (centred - frozen), axis=-2, keepdims=True)
        return centred + (shift + step - response)

    def _rate_per_unit(self, marginal: Any) -> Any:
        return self._power(marginal / self.scale, self.dual_exponent - 2) / self.scale

    def _power(self, base: Any, exponent: Any) -> Any:
        return 1.0 if self.quadratic else power_of(abs(base) + TINY, exponent)


def power_of(base: Any, exponent: Any) -> Any:
    """base ** exponent for a positive base, in the form that compiles to vector instructions."""
    xp = base.__array_namespace__()
    return xp.exp(exponent * xp.log(base))


def _newton_step(marginal: Array, power: Array) -> tuple[Array, Array]:
    """A step towards clearing, and each agent's share of the market's response to it.

    The equation solved is that buyers' and sellers' marginal costs have equal `power`-norms. It
    is close to linear for every exponent, where the sum of the rates is not.
    """
    size = jnp.abs(marginal).max(axis=-2, keepdims=True) + TINY
    level = jnp.abs(marginal) / size
    slope = power_of(level + TINY, power - 1)
    gap: Any = 0.0
    steepness: Any = TINY
    for sign in (1, -1):
        own = jnp.where(sign * marginal >= 0, slope, 0)
        volume = jnp.sum(own * level, axis=-2, keepdims=True) + TINY
        norm = power_of(volume, 1 / power)
        gap = gap + sign * norm
        steepness = steepness + norm * own.sum(axis=-2, keepdims=True) / volume
    return -size * gap / steepness, slope / (slope.sum(axis=-2, keepdims=True) + TINY)
