"""Finding where a symmetric game keeps each player's coordinates, and testing the symmetry."""

from collections.abc import Iterator
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.scales import Seating
from feynkac.control.system import System
from feynkac.core import loadings
from feynkac.core.errors import ProblemError
from feynkac.core.precision import precision
from feynkac.core.randomness import stream
from feynkac.core.validation import summary

POINTS = 512
_NAMES = ("drift(t, x, a)", "diffusion(t, x)", "running(t, x, a)", "terminal(x)")


def seating_of(game: System) -> Seating:
    """The first layout under which relabelling the players at random leaves the game alone."""
    rng, d = stream(0), game.dimension
    sizes = rng.permutation(np.geomspace(1e-2, 1e2, POINTS))[:, None]
    typical = np.where(game.x0 != 0, np.abs(game.x0), 1.0)
    t = np.linspace(0, game.horizon, POINTS)
    x = game.x0 + sizes * typical * rng.standard_normal((POINTS, d))
    x[::2] = np.abs(x[::2])
    action = game.actions.middle(1.0) + sizes[..., None] * rng.standard_normal(
        (POINTS, *game.action_shape)
    )
    probe = rng.standard_normal((POINTS, d))
    order = np.array([rng.permutation(game.players) for _ in range(POINTS)])
    faults = []
    with precision("float64"):
        before = jax.device_get(_readings(game, t, x, action, probe))
        for seating in _layouts(game.players, d):
            private = seating.private(np.arange(d))
            moved = np.tile(np.arange(d), (POINTS, 1))
            moved[:, private] = private[order]
            rows = np.arange(POINTS)[:, None]
            after = _readings(game, t, x[rows, moved], action[rows, order], probe[rows, moved])
            expected = [
                v[rows, i] for v, i in zip(before, (moved, moved, order, order), strict=True)
            ]
            broken = np.array([_differ(*pair) for pair in zip(expected, after, strict=True)])
            if not broken.any():
                return seating
            faults.append(np.argwhere(broken)[0])
    function, point = faults[0]
    raise ProblemError(
        f"the game is declared symmetric, but relabelling the players changes {_NAMES[function]} "
        f"at t = {t[point]:g}, x = {summary(x[point])}. The state must hold equally many "
        "coordinates for each player, with any common ones before or after"
    )


def _layouts(players: int, dimension: int) -> Iterator[Seating]:
    for each, last, by_player in product(range(dimension // players, -1, -1), *[(False, True)] * 2):
        common = dimension - each * players
        if not ((last and not common) or (each < 2 and by_player)):
            yield Seating(players, each, common * last, bool(by_player))


def _differ(expected: np.ndarray, found: Array) -> np.ndarray:
    """For each point. Where a function is not defined, it has nothing to show."""
    with np.errstate(invalid="ignore"):
        size = np.abs(expected).max(axis=1, keepdims=True)
        return np.any(np.abs(expected - np.asarray(found)) > 1e-6 * size, axis=1)


@jax.jit
def _readings(game: System, *points: Array) -> tuple[Array, ...]:
    def at(t: Array, x: Array, action: Array, probe: Array) -> tuple[Array, ...]:
        action = jax.vmap(game.actions.project)(action)
        loading = game.loading(t, x, action)
        # Only the covariance matters, not how its root labels the noises.
        spread = loadings.times(loading, loadings.transpose_times(loading, jnp.asarray(probe)))
        return game.trend(t, x, action), spread, game.cost(t, x, action), game.final_cost(x)

    return jax.lax.map(lambda point: at(*point), points, batch_size=32)
