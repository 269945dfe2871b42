"""What makes the networks' inputs and outputs of order one. Training leaves it alone."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_POOLED = 6


class Ranges(NamedTuple):
    """Where actions lie. All but `softness` have shape (players, m)."""

    centre: Any
    scale: Any
    nudge: Any
    """How far a constant action can usefully move. Feedback may need a larger `scale`."""
    softness: Any
    """(2, m): positive at a lower or upper end where the cost is singular, and must be avoided."""

    def softened(self, raw: Array, low: Any, high: Any) -> Array:
        """`raw`, bent so that it never reaches a singular end."""
        return _only_if(self.softness, partial(self._bent, low, high), raw)

    def _bent(self, low: Any, high: Any, raw: Array) -> Array:
        for side, end, softness in ((1, low, self.softness[0]), (-1, high, self.softness[1])):
            end, width = jnp.where(softness > 0, end, 0), jnp.where(softness > 0, softness, 1)
            inside = width * (jax.nn.softplus(side * (raw - end) / width) + 1e-6)
            raw = jnp.where(softness > 0, end + side * inside, raw)
        return raw


class Seating(eqx.Module):
    """Where each player of a symmetric game finds her own coordinates in the state.

    She sees those, the common ones, and averages over everyone, so that one network serves all.
    """

    players: int = eqx.field(static=True)
    each: int = eqx.field(static=True)
    first: int = eqx.field(static=True)
    """The private coordinates begin here; those before and after them are common."""
    by_player: bool = eqx.field(static=True)
    """Whether each player's coordinates are adjacent."""
    centre: Any = 0.0
    width: Any = 1.0

    def private(self, x: Any) -> Any:
        """Shape (..., players, each)."""
        block = x[..., self.first : self.first + self.players * self.each]
        if self.by_player:
            return block.reshape(*x.shape[:-1], self.players, self.each)
        return block.reshape(*x.shape[:-1], self.each, self.players).mT

    def view(self, x: Any, seat: Any) -> Any:
        """The state as one player sees it. NumPy arrays stay on the host."""
        xp = x.__array_namespace__()
        standard = (self.private(x) - self.centre) / self.width
        mixing = np.sin(np.outer(np.arange(1, self.each + 1), 1 + 2.4 * np.arange(_POOLED)))
        bent = xp.tanh(standard @ (1.5 * mixing) + np.linspace(-1.5, 1.5, _POOLED))
        own = (xp.arange(self.players) == seat).astype(standard.dtype) @ standard
        common = (x[..., : self.first], x[..., self.first + self.players * self.each :])
        pooled = (xp.mean(part, axis=-2) for part in (standard, standard**2, bent))
        return xp.concatenate([own, *common, *pooled], axis=-1)


def warped(view: Any, knee: Any) -> Any:
    """Like a logarithm above each positive `knee`; unchanged where the knee is zero."""
    xp = view.__array_namespace__()

    def bent(view: Any) -> Any:
        return xp.where(knee > 0, xp.asinh(view / xp.where(knee > 0, knee, 1)), view)

    return bent(view) if xp is np else _only_if(knee, bent, view)


def _only_if(sizes: Any, bend: Callable[[Array], Array], x: Array) -> Array:
    """Skip a bend whose sizes are all zero: it costs as much as a network's layer."""
    return jax.lax.cond(jnp.any(sizes > 0), bend, lambda x: x, x)


class Scales(eqx.Module):
    """The shape of the cloud of states, of the actions and of the costs."""

    horizon: Any
    centre: Any
    whitening: Any
    knee: Any
    """Positive for a coordinate that moves like a price."""
    warped_centre: Any
    emphasis: Any
    """Maps the warped state to the networks' inputs, stressing the directions that costs follow."""
    trust: Any
    """The size of the networks' outputs, beside the polynomials'."""
    ranges: Ranges
    payoff: Any
    """(players,): the mean terminal cost."""
    spread: Any
    """(players,): how much the cost to go varies among paths."""
    seating: Seating | None

    @classmethod
    def blank(
        cls, x0: np.ndarray, horizon: float, ranges: Ranges, seating: Seating | None
    ) -> Scales:
        """Scales of the right shapes, for a policy that ignores the state."""
        size = len(x0 if seating is None else seating.view(x0, 0))
        zeros, ones = np.zeros(size), np.ones(len(ranges.centre))
        inputs = (
            zeros,
            np.zeros((size, size)),
            zeros,
            zeros,
            np.zeros((size, size)),
            np.float64(0),
        )
        return cls(np.float64(horizon), *inputs, ranges, ones, ones, seating)

    @property
    def heads(self) -> int:
        """How many players have outputs of their own."""
        return len(self.spread) if self.seating is None else 1

    def inputs(self, x: Any, seat: Any) -> tuple[Any, Any]:
        """The whitened state with a one appended, and the warped state less its centre."""
        xp = x.__array_namespace__()
        view = x if self.seating is None else self.seating.view(x, seat)
        white = (view - self.centre) @ self.whitening
        standard = warped(view, self.knee) - self.warped_centre
        return xp.concatenate([white, xp.ones_like(white[..., :1])], axis=-1), standard
