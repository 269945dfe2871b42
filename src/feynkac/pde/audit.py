"""Audit: measure, by nested simulation, what linearising the driver at the candidate leaves out.

At a random point of a path, inner paths measure the candidate's errors in value and slope. The
remainder is the driver there less its tangent. Inner noise biases that, so it is evaluated on
quarters, halves and the whole of the inner sample and extrapolated to an infinite one.
"""

from dataclasses import replace
from enum import IntEnum
from itertools import combinations

import numpy as np

from feynkac.core.randomness import draw_seed
from feynkac.pde import frames
from feynkac.pde.audit_points import POINTS, Chosen, one_on_each_path
from feynkac.pde.candidate import Network
from feynkac.pde.frames import SLOTS, Frame
from feynkac.pde.paths import Reading, starts
from feynkac.pde.setting import Setting

WIDEST_NUDGE = 0.35
"""As a share of the noise still to come. Wide differences are quiet, but blur fine errors."""
BLUR = 0.03
"""How far a difference of the candidate may be from its slope."""

_PAIRS = list(combinations(range(4), 2))
_HALVES = np.array([np.isin(range(4), pair) / 2 for pair in _PAIRS])
_SUBSAMPLES = np.vstack([np.zeros(4), np.full(4, 0.25), _HALVES, np.eye(4)])
_NOTHING, _WHOLE, _HALF, _QUARTER = 0, 1, slice(2, 8), slice(8, 12)


class Column(IntEnum):
    """What one audited point gives. The mean of each estimates a time integral along paths."""

    REMAINDER = 0
    # Two other extrapolations less the first: zero if the driver is quadratic over the noise.
    BY_QUARTERS = 1
    BY_TANGENTS = 2
    # What the extrapolation took out.
    INNER_NOISE = 3
    # In the frame: the error in z and any other that a gradient driver reads, or along `felt` only.
    SLOPE_ERROR_SQUARED = 4
    VALUE_ERROR_SQUARED = 5
    VALUE_SQUARED = 6
    Z_ERROR_SQUARED = 7
    Z_SQUARED = 8


def audit_samples(
    setting: Setting,
    time: float,
    points: np.ndarray,
    rng: np.random.Generator,
    steered: bool = True,
    judged: Network | None = None,
) -> np.ndarray:
    """Audit one point on each of POINTS paths from `points`. The columns are `Column`.

    The squared errors are those of the setting's own network, or of another that is `judged`.
    """
    return audit_at(setting, one_on_each_path(setting, time, points, rng, steered), rng, judged)


def audit_at(
    setting: Setting, chosen: Chosen, rng: np.random.Generator, judged: Network | None = None
) -> np.ndarray:
    """`audit_samples`, at points that were chosen some other way."""
    t, u, weight, growth = chosen
    t = np.minimum(t, float(setting.problem.horizon) * (1 - 4 * np.finfo(setting.dtype).eps))
    here = setting.probe(t, u)
    loading, frame = setting.frame(t, u, complete=setting.problem.gradient_driver is not None)
    felt = _only_direction_felt(setting, t, u, here, frame, rng) if setting.rounds > 4 else None
    value_error, slope_error = _errors(setting, t, u, here, frame, felt, rng)
    remainders = _remainders(setting, t, u, value_error, slope_error)
    if judged is not None:
        ours, here = here, replace(setting, network=judged).probe(t, u)
        value_error = value_error + (ours.value - here.value)[:, None]
        slope_error = slope_error + (ours.slope - here.slope)[:, None]

    z = frames.row_times(here.slope[:, None], loading)
    z_error = frames.row_times(slope_error, loading)
    squares = [
        _unbiased_square(x)
        for error, candidate in ((value_error[..., None], here.value[:, None, None]), (z_error, z))
        for x in (error, candidate + error)
    ]
    read = frame.components(slope_error)
    # Under a proposal, `growth` contains the likelihood ratio that the squares need too.
    ratio = 1.0 if setting.grid.proposal is None else growth
    samples = np.stack(
        [
            *(growth * r for r in remainders),
            ratio * _unbiased_square(read if felt is None else read @ felt.mT),
            *(ratio * square for square in squares),
        ],
        axis=1,
    )
    return weight[:, None] * samples


def _errors(
    setting: Setting,
    t: np.ndarray,
    u: np.ndarray,
    here: Reading,
    frame: Frame,
    felt: np.ndarray | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Four independent measurements of the errors: shapes (POINTS, 4) and (POINTS, 4, d).

    All rounds of a measurement but the first are aimed along `felt`, if there is one.
    """
    likely = setting.likely_slopes(frame, here)
    moves = frame.displacement(frames.directions(rng, likely)[0][:, :2])
    reach = _reach(setting, t, u, here, moves)
    times, points = np.repeat(t, SLOTS), np.repeat(u, SLOTS, axis=0)

    def measured(along: np.ndarray, weights: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        # A move in many directions at once must be shorter in each, to stay among the paths.
        size = reach * np.minimum(2 / np.sum(along**2, axis=2, keepdims=True), 1) ** 0.25
        nudge = (size * frame.displacement(along)).reshape(points.shape)
        seed = draw_seed(rng)
        ahead, behind = (
            np.asarray(setting.walk(starts(times, points, nudge=x), seed).value, float)
            for x in (nudge, -nudge)
        )
        middle, rise = _across(setting, times, points, nudge, np.repeat(here.slope, SLOTS, axis=0))
        misses = (ahead + behind) / 2 - middle
        differences = (ahead - behind - rise).reshape(POINTS, SLOTS, 1) / (2 * size)
        return misses.reshape(POINTS, SLOTS).mean(axis=1), np.sum(weights * differences * along, 1)

    def measurement() -> tuple[np.ndarray, np.ndarray]:
        rounds = setting.rounds // 4
        count = rounds if felt is None else 1
        broad = [measured(*frames.directions(rng, likely)) for _ in range(count)]
        value, components = (np.mean(parts, axis=0) for parts in zip(*broad, strict=True))
        if felt is None:
            return value, components
        aimed = [measured(np.repeat(felt, SLOTS, axis=1), 1 / SLOTS) for _ in range(rounds - 1)]
        others, along = (np.mean(parts, axis=0) for parts in zip(*aimed, strict=True))
        across = components - (felt @ components[..., None] * felt)[:, 0]
        return (value + (rounds - 1) * others) / rounds, across + along

    values, components = zip(*(measurement() for _ in range(4)), strict=True)
    return np.stack(values, axis=1), frame.slope(np.stack(components, axis=1))


def _only_direction_felt(
    setting: Setting,
    t: np.ndarray,
    u: np.ndarray,
    here: Reading,
    frame: Frame,
    rng: np.random.Generator,
) -> np.ndarray | None:
    """Unit vectors (POINTS, 1, d), if the driver is nonlinear in one component of the slope only.

    A funding rate, for instance, reads the sum of the holdings. Noise elsewhere then does no harm.
    """
    if u.shape[1] == 1:
        return None
    size = np.sqrt(np.mean(np.sum(frame.components(here.slope[:, None]) ** 2, axis=2)))
    tried = frame.slope(size * rng.standard_normal((POINTS, 2, u.shape[1])))
    tried = np.concatenate([tried, -tried], axis=1)
    pushes = setting.probe(t[:, None], np.broadcast_to(u[:, None], tried.shape), 0.0, tried).push
    turns = frame.direction(pushes - here.push[:, None])
    squares = np.sum(turns**2, axis=2)
    largest = turns[np.arange(POINTS), np.argmax(squares, axis=1)]
    if not 0 < squares.sum() < np.inf:
        return None
    # A point that is far from every kink borrows its direction.
    flat = squares.max(axis=1) < 1e-6 * squares.max()
    largest[flat] = largest[np.argmax(squares.max(axis=1))]
    felt = (largest / np.linalg.norm(largest, axis=1, keepdims=True))[:, None]
    return felt if np.sum(np.sum(turns * felt, axis=2) ** 2) > 0.999 * squares.sum() else None


def _across(
    setting: Setting, t: np.ndarray, u: np.ndarray, nudge: np.ndarray, slope: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The candidate's mean at u - nudge and u + nudge, and its rise from one to the other."""
    ends = setting.probe(t, u + np.stack([nudge, -nudge]))
    rise = ends.value[0] - ends.value[1]
    if not setting.network.is_gradient:  # It is the slope that is audited: Simpson's rule.
        rise = np.sum(nudge * (ends.slope.sum(axis=0) + 4 * slope), axis=-1) / 3
    return ends.value.mean(axis=0), rise


def _reach(
    setting: Setting, t: np.ndarray, u: np.ndarray, here: Reading, moves: np.ndarray
) -> np.ndarray:
    """The widest differences that resolve the solution's features, of shape (POINTS, 1, 1)."""
    survey = setting.survey
    length = float(survey.scales.horizon)
    left, gone = float(setting.problem.horizon) - t, t - survey.origin.time
    times = np.minimum(np.minimum(left, 4 * gone + 0.04 * length), survey.memory)
    if (
        setting.grid.nodes is not None
    ):  # The diffusion inside a pulse lasts only as long as it does.
        times = np.minimum(times, setting.grid.nodes.get_segment_length(t))
    reach = WIDEST_NUDGE * np.sqrt(np.maximum(times, 1e-6 * length))[:, None, None]
    for _ in range(3):
        nudge = reach * moves
        _, rise = _across(setting, t[:, None], u[:, None], nudge, here.slope[:, None])
        linear = 2 * np.sum(nudge * here.slope[:, None], axis=2)
        miss, size = np.linalg.norm(rise - linear), np.linalg.norm(linear)
        if not miss > 1.5 * BLUR * size:
            break
        reach = reach * max(np.sqrt(BLUR * size / miss), 0.3)
    return reach


def _remainders(
    setting: Setting, t: np.ndarray, u: np.ndarray, value_error: np.ndarray, slope_error: np.ndarray
) -> tuple[np.ndarray, ...]:
    dy, dq = value_error @ _SUBSAMPLES.T, _SUBSAMPLES @ slope_error
    there = setting.probe(t[:, None], np.broadcast_to(u[:, None], dq.shape), dy, dq)

    def tangent(at: slice, to: slice) -> np.ndarray:
        return (
            there.source[:, at]
            + there.rate[:, at] * (dy[:, to] - dy[:, at])
            + np.sum(there.push[:, at] * (dq[:, to] - dq[:, at]), axis=2)
        )

    linear = tangent(slice(_NOTHING, _NOTHING + 1), slice(None))
    remainder = there.source - linear
    whole, half, quarter = (
        remainder[:, _WHOLE],
        remainder[:, _HALF].mean(axis=1),
        remainder[:, _QUARTER].mean(axis=1),
    )
    # The halves are listed so that reversing them gives each one's complement.
    others = slice(_HALF.stop - 1, _HALF.start - 1, -1)
    crossed = (tangent(_HALF, others) - linear[:, others]).mean(axis=1)
    best = 2 * whole - half
    return best, 2 * half - quarter - best, (2 * whole + crossed) / 3 - best, whole - best


def _unbiased_square(measurements: np.ndarray) -> np.ndarray:
    """|mean|^2 without the noise's share, from products of distinct measurements."""
    total = np.sum(measurements.sum(axis=1) ** 2, axis=1)
    return (total - np.sum(measurements**2, axis=(1, 2))) / 12
