"""A look at where a policy's paths go. It finds the scales of the states and the costs."""

from dataclasses import dataclass, replace

import jax
import numpy as np

from feynkac.control.cloud import clipped, input_scales, width_of
from feynkac.control.networks import MODES, Actor, Policy, modes
from feynkac.control.paths import GROUP, GROUPS, Grid, Paths, Start, walk
from feynkac.control.scales import Ranges, Scales, Seating, warped
from feynkac.control.system import System
from feynkac.core.errors import ProblemError
from feynkac.core.randomness import draw_seed

FINEST_GRID = 512
# Halving the steps may move a typical path by this share of the cloud.
ROUGHEST = 0.15


@dataclass(frozen=True)
class Survey:
    """What the paths showed. Samples have a first axis of paths, and a second of times."""

    scales: Scales
    grid: Grid
    time: np.ndarray
    point: np.ndarray
    action: np.ndarray
    cost: np.ndarray
    size: np.ndarray
    """Each player's mean cost, and its mean magnitude."""
    anchored: bool
    """Whether the terminal cost is smooth, and finite all along the paths."""

    @classmethod
    def of(
        cls,
        system: System,
        policy: Policy,
        ranges: Ranges,
        seating: Seating | None,
        boldness: float,
        rng: np.random.Generator,
    ) -> Survey:
        """Half of the paths perturb their actions, by `boldness` times their nudge."""
        grid, batches = _resolved_paths(system, policy, ranges, boldness, rng)
        sound = np.concatenate([paths.sound for paths in batches])

        def samples(name: str) -> np.ndarray:
            field = np.concatenate([getattr(paths, name) for paths in batches], dtype=float)
            return field[sound] if name == "total" else field.swapaxes(1, 2)[sound]

        time = np.concatenate([paths.time for paths in batches], dtype=float)
        point = _reined(samples("point"), np.asarray(system.x0))
        action, total = samples("action"), samples("total")
        to_go = clipped(total[:, None] - samples("paid"))
        spread = np.sqrt(to_go.var(axis=0).mean(axis=0))
        size = np.abs(clipped(total)).mean(axis=0)
        spread = np.where(spread + size > 0, np.maximum(spread, 1e-9 * size), 1.0)
        payoff = samples("payoff")
        anchored = system.smooth_terminal and bool(np.isfinite(payoff).all())
        payoff = np.nan_to_num(np.median(payoff[:, -1], axis=0), posinf=0, neginf=0)
        if seating is not None:
            spread, payoff = (np.full_like(x, x.mean()) for x in (spread, payoff))
            private = seating.private(point).reshape(-1, seating.each)
            seating = replace(seating, centre=private.mean(axis=0), width=width_of(private))
        time = time[np.nonzero(sound)[0]]
        inputs = input_scales(system, time, point, action, seating, rng)
        scales = Scales(np.float64(system.horizon), *inputs, ranges, payoff, spread, seating)
        return cls(scales, grid, time, point, action, total.mean(axis=0), size, anchored)

    def resembles(self, scales: Scales) -> bool:
        """Whether networks with those scales would serve on this cloud."""
        if not scales.whitening.any():
            return False
        white = scales.inputs(self.point.reshape(-1, self.point.shape[2]), 0)[0][:, :-1]
        sizes = np.linalg.svd(white, compute_uv=False)[0] / np.sqrt(len(white))
        actions = np.min(scales.ranges.scale / self.scales.ranges.scale)
        ratios = [
            *(self.scales.spread / scales.spread / 2),
            actions / 2,
            np.sqrt(np.mean(white**2)),
        ]
        return bool(sizes < 3 + np.sqrt(white.shape[1]) / 2 and min(ratios) > 0.25)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Times, states and actions at random records."""
        chosen = tuple(rng.integers(size, size=count) for size in self.time.shape)
        return self.time[chosen], self.point[chosen], self.action[chosen]

    def starts(self, x0: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Starting points for training: a quarter at x0, and the rest spread like the paths."""
        knee = self.scales.knee if self.scales.seating is None else np.zeros(len(x0))
        first, second = rng.integers(len(self.point), size=(2, GROUPS, GROUP))
        when = rng.integers(self.point.shape[1], size=(GROUPS, GROUP))
        apart = warped(self.point[first, when], knee) - warped(self.point[second, when], knee)
        moved = warped(x0, knee) + 0.4 * apart * (np.arange(GROUP) % 4 > 0)[:, None]
        return np.where(knee > 0, knee * np.sinh(np.where(knee > 0, moved, 0)), moved)

    def variation(self, actor: Actor) -> np.ndarray:
        """How much a linear policy's actions vary over this cloud, within their set's bounds."""
        white = actor.scales.inputs(self.point[:128], 0)[0]
        clock = modes(1 - self.time[:128] / self.scales.horizon)
        gains = np.asarray(actor.weights.polynomial, float).reshape(MODES, white.shape[2], -1)
        outputs = sum(clock[..., k, None] * (white @ gains[k]) for k in range(MODES))
        spread = np.std(outputs, axis=(0, 1)).reshape(self.scales.heads, -1)
        unbounded = actor.scales.ranges.scale * spread / np.sqrt(white.shape[2])
        return np.minimum(unbounded, self.action.std(axis=(0, 1)))

    def rescaled(self, actor: Actor) -> Actor:
        """The same linear policy, in terms of these scales."""
        points = self.point[:, ::3].reshape(-1, self.point.shape[2])
        old, new = (scales.inputs(points, 0)[0] for scales in (actor.scales, self.scales))
        gains = np.asarray(actor.weights.polynomial, float).reshape(MODES, old.shape[1], -1)
        ratio = (actor.scales.ranges.scale / self.scales.ranges.scale)[: self.scales.heads]
        gains = np.linalg.lstsq(new, old, rcond=1e-8)[0] @ gains * ratio.ravel()
        return Actor(self.scales, replace(actor.weights, polynomial=gains.reshape(MODES, -1)))


def exploring_offsets(ranges: Ranges, boldness: float, rng: np.random.Generator) -> np.ndarray:
    """Offsets to the actions of every other path: without them, noiseless directions go unseen."""
    normals = rng.standard_normal((GROUPS, GROUP, *np.shape(ranges.scale)))
    return boldness * np.asarray(ranges.nudge) * normals * (np.arange(GROUP) % 2)[:, None, None]


def _resolved_paths(
    system: System, policy: Policy, ranges: Ranges, boldness: float, rng: np.random.Generator
) -> tuple[Grid, list[Paths]]:
    """The coarsest grid that follows the paths well, and a few batches on it."""
    policy, grid = jax.device_put(policy), Grid()

    def batch(*grids: Grid) -> list[Paths]:
        start = Start.of(system, rng, offset=exploring_offsets(ranges, boldness, rng))
        seed = draw_seed(rng)
        return [walk(system, policy, grid, start, seed) for grid in grids]

    while True:
        fine, coarse = batch(grid, grid._replace(hold=2))
        finest = grid.per_block >= FINEST_GRID
        if fine.sound.mean() > 0.4 and (finest or _roughness(fine, coarse) < ROUGHEST):
            return grid, [fine, *batch(grid), *batch(grid)]
        if finest or (fine.sound.mean() <= 0.4 and grid.per_block >= 128):
            raise _not_finite(system, fine)
        grid = Grid(grid.per_block * (2 if fine.sound.mean() > 0.4 else 4))


def _roughness(fine: Paths, coarse: Paths) -> float:
    """The median gap between paths on two grids, in the coordinate and time where it is widest."""
    sound = fine.sound
    ends = [paths.point.swapaxes(1, 2)[sound][:, 2::3].astype(float) for paths in (fine, coarse)]
    gap = np.median(np.nan_to_num(np.abs(ends[0] - ends[1]), nan=np.inf), axis=0)
    size = np.abs(ends[0] - np.median(ends[0], axis=(0, 1)))
    size = np.maximum(np.median(size, axis=0), np.median(size, axis=(0, 1)))
    return float(np.max(gap / (1.5 * size + 1e-5 * np.abs(ends[0][0]) + 1e-30)))


def _not_finite(system: System, paths: Paths) -> ProblemError:
    culprit = system.terminal
    if np.isfinite(paths.last_point).mean() < 0.9:
        return ProblemError(
            f"the state leaves the finite numbers. Steps can cross a boundary that the exact "
            f"process respects, so define {system.drift} and {system.diffusion} everywhere: write "
            "sqrt(maximum(x, 0)) for sqrt(x)"
        )
    if np.isfinite(paths.paid[:, -1]).mean() < 0.9:
        culprit = system.running
    return ProblemError(
        f"{culprit} must be finite wherever paths go. If the state must stay positive, state "
        "the action as a share of it, or use its logarithm as the state"
    )


def _reined(point: np.ndarray, x0: np.ndarray) -> np.ndarray:
    """An unstable policy's paths explode; a good policy's will stay near where they were early."""
    sizes = np.sqrt(np.mean((point - x0) ** 2, axis=0))
    limit = np.where((sizes[-1] > 60 * sizes[2]) & (sizes[2] > 0), 6 * sizes[2], np.inf)
    return x0 + np.clip(point - x0, -limit, limit)
