"""One small network that every agent and asset shares, so that its size ignores their number."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.errors import WarmStartError
from feynkac.core.networks import Dense
from feynkac.markets.guide import TRAITS

SIGNED_INPUTS = 8
CLOCKS = 5


class Hedges(NamedTuple):
    """What only the BSDE methods learn, each of about unit size, with leading axes (N, A).

    Z is `own` times the agent's own noise, plus `first`. `second` is the coefficient of dW^2 - h.
    In a best response, `level` shifts all bids and `slope` is each one's in the agent's position.
    """

    own: Array
    first: Array
    second: Array
    level: Array
    slope: Array


class AgentNetwork(eqx.Module):
    """Maps each agent's inputs, and averages over the others, to corrections.

    Reversing the signs of all deviations, of W and of the supply reverses an equilibrium's marginal
    costs and prices. The network is odd in its signed inputs, so that this holds exactly.
    """

    context: Dense
    signed: Any
    own: tuple[Dense, ...]
    pooled: tuple[Any, ...]
    across_assets: Any
    head: Any
    trend: Any
    hedge: Any = None

    @classmethod
    def random(
        cls, rng: np.random.Generator, width: int, assets: int, output_gain: float, noises: int = 0
    ) -> AgentNetwork:
        """A network whose outputs start at about `output_gain`, and that hedges some `noises`."""

        def matrix(inputs: int, outputs: int, gain: float) -> np.ndarray:
            return Dense.random(rng, inputs, outputs, gain).weight

        return cls(
            context=Dense.random(rng, TRAITS + CLOCKS, width),
            signed=matrix(SIGNED_INPUTS, width, 1.5),
            own=tuple(Dense.random(rng, width, width) for _ in range(2)),
            pooled=tuple(matrix(width, width, 0.5) for _ in range(2)),
            across_assets=matrix(width, width, 0.5) if assets > 1 else None,
            head=matrix(width, 3, output_gain),
            trend=np.zeros(CLOCKS),
            hedge=np.zeros((width, 2 * noises + 2)) if noises else None,
        )

    def inheriting(self, learned: AgentNetwork) -> AgentNetwork:
        """The weights of `learned`, whatever its market's size, to go on from in this one's."""
        if learned.head.shape != self.head.shape:
            raise WarmStartError(
                f"warm_start must have the method's width, {len(self.head)}; "
                f"got a network of width {len(learned.head)}"
            )
        across = self.across_assets
        if across is not None:
            across = 0 * across if learned.across_assets is None else learned.across_assets
        alike = np.shape(learned.hedge) == np.shape(self.hedge)
        return replace(learned, across_assets=across, hedge=(learned if alike else self).hedge)

    def __call__(self, context: Array, signed: Array, correlation: Array) -> tuple[Array, Any]:
        """Three outputs for each agent and asset, and `Hedges`, from inputs with axes (N, A)."""
        push = signed @ self.signed
        hidden = jax.nn.silu(self.context(context) + jnp.stack([push, -push]))
        for depth, (own, pooled) in enumerate(zip(self.own, self.pooled, strict=True)):
            total = own(hidden) + hidden.mean(axis=1, keepdims=True) @ pooled
            if self.across_assets is not None and depth == 0:
                total += (correlation @ hidden) @ self.across_assets
            hidden = jax.nn.silu(total)
        odd, even = hidden[0] - hidden[1], hidden[0] + hidden[1]
        outputs = odd @ self.head
        if self.hedge is None:
            return outputs, None
        noises = self.hedge.shape[1] // 2 - 1
        slopes, bends = even @ self.hedge[:, :-noises], odd @ self.hedge[:, -noises:]
        return outputs, Hedges(
            slopes[..., 0], slopes[..., 2:], bends, outputs[..., 2], slopes[..., 1]
        )
