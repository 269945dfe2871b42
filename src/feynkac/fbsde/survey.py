"""Before training: pick the control variate, and find every scale from paths that it steers."""

from dataclasses import dataclass, replace

import numpy as np

from feynkac.core.degrees import degrees
from feynkac.core.errors import DivergenceError, ProblemError
from feynkac.core.functions import UserFunction
from feynkac.core.validation import summary
from feynkac.fbsde.branches.selection import BranchSet
from feynkac.fbsde.expansion import MAX_ENTRIES, PIECES, Expansion
from feynkac.fbsde.field import Field, Network, Scales
from feynkac.fbsde.frozen import Frozen, Point, Walk, root_mean_square
from feynkac.fbsde.methods import AbstractRolloutMethod
from feynkac.fbsde.problem import CoupledFBSDE

GRIDS = (32, 128, 512)
"""Finer grids are tried if paths explode on the coarser ones."""
DECISIVE = 3.0
"""An expansion must leave this many times less than none does: a poor one is hard to unlearn."""
HALVINGS = 10
POWER_ITERATIONS = 3
NUDGE = 1e-3
LEAST_SIZE = 1e-3
"""What the network adds is scaled as no less than this share of Y."""


@dataclass(frozen=True, eq=False)
class Survey:
    """A field, states that it visits, and the `pace` at which the system forgets or amplifies."""

    field: Field
    states: np.ndarray
    pace: float
    magnitude: np.ndarray
    """The root mean square of u along the paths."""
    walk: Walk

    @classmethod
    def first(
        cls,
        blank: Field,
        method: AbstractRolloutMethod,
        steps: int | None,
        rng: np.random.Generator,
        branches: BranchSet | None,
    ) -> Survey:
        """Of the allowed control variate that leaves the least to learn on the best branch."""
        start = Point(blank.scales.time, blank.scales.origin)
        payoff = Frozen(blank, steps or GRIDS[0], not steps).glance(start).payoff[0]
        if not np.isfinite(payoff).all():
            raise ProblemError(f"terminal(x) must be finite at the start; got {summary(payoff)}")
        blank = replace(blank, scales=blank.scales._replace(first_payoff=payoff))
        fields = _guided(blank, method.control_variate)
        if branches:
            fields += _build_branch_fields(blank, method.control_variate, branches)
        walks = [walked for field in fields if (walked := _finite_walk(field, start, steps, rng))]
        if not walks:
            raise _divergence()
        if branches:
            walks = [walked for walked in walks if branches.is_best_visited(walked[1])] or walks
        unexplained = np.array([_unexplained(*walked) for walked in walks])
        shares = unexplained / np.maximum(unexplained.max(axis=0), 1e-300)
        handicaps = [DECISIVE if frozen.field.guide.any() else 1 for frozen, _ in walks]
        return cls._of(*walks[int(np.argmin(handicaps * shares.sum(axis=1)))], rng)

    @classmethod
    def again(
        cls, field: Field, start: Point, steps: int | None, rng: np.random.Generator
    ) -> Survey:
        """Of a trained field. Its scales are the ones that a fresh network should have."""
        if walked := _finite_walk(field, start, steps, rng):
            return cls._of(*walked, rng)
        raise _divergence()

    @classmethod
    def _of(cls, frozen: Frozen, walk: Walk, rng: np.random.Generator) -> Survey:
        field, centre = frozen.field, walk.x.mean(axis=(0, 1))
        memory, displacement, knock_on = _response(frozen, walk, rng)
        spread = np.hypot(root_mean_square(walk.x - centre), displacement)
        spread = np.where(spread > 1e-10 * np.abs(centre), spread, _or_one(np.abs(centre)))
        magnitude = np.hypot(root_mean_square(walk.value), root_mean_square(walk.miss))
        size = memory * np.hypot(root_mean_square(walk.defect), knock_on)
        size = np.maximum(np.hypot(size, root_mean_square(walk.miss)), LEAST_SIZE * magnitude)
        payoffs = walk.payoff if field.smooth else walk.payoff[-1]
        scales = field.scales._replace(
            centre=centre,
            spread=spread,
            payoff_spread=_or_one(root_mean_square(payoffs - field.scales.first_payoff)),
            size=np.where(size > 0, size, _or_one(size.max())),
        )
        pace = max(1 / memory, _stiffness(frozen, walk, spread, rng))
        return cls(replace(field, scales=scales), walk.others(rng, 1024), pace, magnitude, walk)


def blank_field(
    problem: CoupledFBSDE,
    method: AbstractRolloutMethod,
    time: float,
    origin: np.ndarray,
    free_z: bool,
    rng: np.random.Generator,
) -> Field:
    """A field that is only its control variate, with scales still to be found."""
    d, n, given = problem.dimension, problem.components, method.control_variate
    if isinstance(given, str) and given != "auto":
        raise ProblemError(
            "control_variate must be 'auto', None, 0, 1 or a function of (t, x) for an FBSDE; "
            f"got {given!r}"
        )
    formula = None
    if callable(given):
        shapes = [(), (1,)] if n == 1 else [(n,)]
        formula = UserFunction.of("control_variate", ("t", "x"), given)
        formula = formula.require_shape(shapes, problem.parameters, (), (d,))
    scales = Scales(time, origin, origin, np.ones(d), np.zeros(n), np.ones(n), np.ones(n))
    network = Network.random(rng, problem, method.width, free_z)
    guide = np.zeros((PIECES if d * n <= MAX_ENTRIES else 1, 4, n, d + 1))
    return Field(problem, scales, guide, network, formula, degrees(problem.terminal).smooth)


def _guided(blank: Field, wanted: object) -> list[Field]:
    problem, scales = blank.problem, blank.scales
    too_large = problem.dimension * problem.components > MAX_ENTRIES
    if wanted is None or blank.formula or (wanted == "auto" and too_large):
        return [blank]
    if too_large:
        raise ProblemError(
            f"control_variate={wanted} needs x and y to have at most {MAX_ENTRIES:,} pairs of "
            f"components; got {problem.dimension * problem.components:,}"
        )
    expansion = Expansion.of(problem, scales.time, scales.origin)
    exists = np.all(np.abs(expansion.affine) < 1e100)
    if not exists and wanted != "auto":
        raise DivergenceError(
            "the asymptotic expansion is not finite: the system without noise explodes, or is "
            "not differentiable along its path. Use control_variate='auto' or None"
        )
    orders = [order for order in (0, 1) if exists and wanted in ("auto", order)]
    guided = [replace(blank, guide=expansion.guide(order, blank)) for order in orders]
    return [blank, *guided] if wanted == "auto" else guided


def _build_branch_fields(blank: Field, control_variate: object, branches: BranchSet) -> list[Field]:
    """Return the expansion about the best branch as a field, if there is one and it is allowed."""
    problem = blank.problem
    if control_variate is None or blank.formula:
        return []
    if problem.dimension * problem.components > MAX_ENTRIES:
        return []
    if (expansion := branches.build_expansion()) is None:
        return []
    # The branch may cross a front of g, which a field that is built on g would have to cancel.
    unpinned = replace(blank, smooth=False)
    return [replace(unpinned, guide=expansion.guide(int(control_variate != 0), unpinned))]


def _finite_walk(
    field: Field, start: Point, steps: int | None, rng: np.random.Generator
) -> tuple[Frozen, Walk] | None:
    for grid in [steps] if steps else GRIDS:
        frozen = Frozen(field, grid, not steps)
        with np.errstate(all="ignore"):
            walk = frozen.wander(rng, start)
            # An unstable grid shows as states that grow by orders of magnitude near the end.
            moved = np.abs(walk.x[1:] - walk.x[0]).mean(axis=(1, 2))
            tame = grid == (steps or GRIDS[-1]) or moved[-1] <= 30 * moved[len(moved) // 2]
        if walk.is_finite and tame:
            return frozen, walk
    return None


def _divergence() -> DivergenceError:
    return DivergenceError(
        "the paths explode, or leave the domain of the drift, diffusion, driver or terminal "
        "function. Make these finite for every argument (clip what a root or a logarithm takes), "
        "or shorten the horizon"
    )


def _unexplained(frozen: Frozen, walk: Walk) -> np.ndarray:
    return np.hypot(frozen.field.span * root_mean_square(walk.defect), root_mean_square(walk.miss))


def _response(
    frozen: Frozen, walk: Walk, rng: np.random.Generator
) -> tuple[float, np.ndarray, np.ndarray]:
    """How long the defect can add up before the Y that it makes undoes it, through x or directly.

    Also how far that Y moves x, and how much it changes the defect.
    """
    k, span, rule = 2 * len(walk.moves) // 5, frozen.field.span, next(frozen.rules(rng))
    t, x, move = walk.times[k], walk.x[k], walk.moves[k]
    base = frozen.see(t, x, move, rule).reading
    source = base.defect + walk.miss / span
    usual = root_mean_square(source)
    for memory in span / 2.0 ** np.arange(HALVINGS):
        with np.errstate(all="ignore"):
            pushed = frozen.see(t, x, move, rule, memory * source).reading
            displacement = memory * (pushed.drift - base.drift) / 2
            moved = frozen.see(t, x + displacement, move, rule, memory * source).reading
            knock_on = root_mean_square(moved.defect - base.defect)
            gains = knock_on[usual > 0] / usual[usual > 0]
        if np.isfinite(knock_on).all() and (not gains.size or np.median(gains) <= 1):
            return memory, root_mean_square(displacement), knock_on
    return memory, np.zeros(x.shape[1]), np.zeros_like(usual)


def _stiffness(frozen: Frozen, walk: Walk, spread: np.ndarray, rng: np.random.Generator) -> float:
    """The fastest rate at which neighbouring paths part or meet, by power iteration."""
    rates, rule = [0.0], next(frozen.rules(rng))
    for k in {len(walk.moves) // 8, len(walk.moves) // 2, len(walk.moves) - 1}:
        t, x, move = walk.times[k], walk.x[k], walk.moves[k]
        here, direction = frozen.see(t, x, move, rule).reading, walk.others(rng, frozen.rows) - x
        for _ in range(POWER_ITERATIONS):
            nudge = NUDGE * direction / _or_one(np.linalg.norm(direction / spread))
            there = frozen.see(t, x + nudge, move, rule).reading
            direction = np.nan_to_num(there.drift - here.drift, posinf=0, neginf=0)
        shock = np.nan_to_num(there.shock - here.shock, posinf=0, neginf=0)
        drift_rate, shock_rate = (np.linalg.norm(d / spread) / NUDGE for d in (direction, shock))
        rates.append(drift_rate + shock_rate**2 / walk.h)
    return max(rates)


def _or_one(sizes: np.ndarray | np.floating) -> np.ndarray:
    return np.where(sizes > 0, sizes, 1.0)
