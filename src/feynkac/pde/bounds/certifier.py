"""From a candidate to a certificate: test the declarations, choose the scheme, and sample."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from feynkac.core.certificates import CONFIDENCE, TWO_SIDED_99, Certificate
from feynkac.core.errors import DivergenceError, ProblemError
from feynkac.core.options import Options
from feynkac.core.precision import epsilon
from feynkac.core.randomness import stream
from feynkac.core.tolerance import Tolerance
from feynkac.pde import timetables
from feynkac.pde.borrowed import Borrowed
from feynkac.pde.bounds.claims import Claim, hypotheses
from feynkac.pde.bounds.declarations import Points, check_driver
from feynkac.pde.bounds.recursion import SAFE_DEVIATIONS, Sample
from feynkac.pde.bounds.sampling import Bounds, Sampler
from feynkac.pde.bounds.schedules import Schedule
from feynkac.pde.bounds.tails import TailScan
from feynkac.pde.bounds.unseen import Unseen
from feynkac.pde.bounds.values import check_values, require_within_values
from feynkac.pde.bounds.widening import further_noise, widened
from feynkac.pde.breaks import breaks
from feynkac.pde.candidate import Network
from feynkac.pde.exercise.hindsight import Hindsight
from feynkac.pde.paths import probe
from feynkac.pde.problem import SemilinearPDE

FIRST_STEPS, MOST_STEPS = 16, 512
PILOT = 2048
WIDTH = 2.0
"""The interval's width is aimed at this many times the tolerance of an error bar."""
SAMPLING_CAP = 16_000_000
"""Hedges of single paths. It grows with `effort`."""
REACH = 2.5
"""In root-mean-square misses of the candidate's value."""
STRONGEST_PULL = 3**0.5
"""Of the driver's slope in z. Beyond it, backward Euler's weights are too uneven to average."""
STREAM = 30
_LOOK, _TESTS, _RANGE, _PILOT, _HALVING, _FINAL, _TAILS, _HINDSIGHT = range(8)
_NOT_FINITE = (
    "Nothing is proven: a path, or the driver's derivative near the candidate, was not finite."
)
_TAIL_IS_UNSAMPLED = (
    "A side is infinite because paths far from the sampled ones may hold much of its mean."
)


def certificate_from(problem: SemilinearPDE, network: Network, options: Options) -> Certificate:
    """The problem must have no `obstruction`."""
    claim = Claim.of(problem)
    start = problem.process.coordinates(problem.process.x0)
    hindsight = None
    if problem.is_american and not options.steps:
        hindsight = Hindsight.from_origin(problem, 0.0, start, options.seed, STREAM, _HINDSIGHT)
    schedule = _first_schedule(problem, claim, options.steps, hindsight)
    sampler = Sampler(network, claim, schedule, start, (options.seed, STREAM))
    try:
        with np.errstate(all="ignore"):
            return _certificate(sampler, options, hindsight)
    except DivergenceError:  # A wild candidate proves nothing.
        name = schedule.name(claim)
        return Certificate(-math.inf, math.inf, name, schedule.steps, None, (_NOT_FINITE,))


def _first_schedule(
    problem: SemilinearPDE, claim: Claim, steps: int | None, hindsight: Hindsight | None
) -> Schedule:
    """One whose steps are increasing, if the declared slope says which are."""
    falling = problem.discount - claim.slope[0] if np.isfinite(claim.slope[0]) else 0.0
    fewest = math.ceil(problem.horizon * falling) if not claim.reads_z else 0
    if steps is None:
        required = hindsight.nodes if hindsight else ()
        times = timetables.nodes(problem, 0.0, max(FIRST_STEPS, fewest), required=required)
        return Schedule.of(problem, times, explicit=False)
    if steps < fewest:
        raise ProblemError(
            f"steps must be at least {fewest} for a driver whose slope in y may be "
            f"{claim.slope[0]:g}: a longer step could reverse the order of values; got {steps}"
        )
    return Schedule.of(problem, timetables.even_nodes(problem, 0.0, steps), not claim.entropic)


def _certificate(sampler: Sampler, options: Options, hindsight: Hindsight | None) -> Certificate:
    problem, claim = sampler.schedule.problem, sampler.claim
    look = sampler.batch(_LOOK)
    if not claim.affine:
        sampler = sampler.with_claim(spread=_estimate_spread(sampler, look))
        look = sampler.batch(_LOOK)
    if claim.reads_z and (
        sampler.pull(look) > STRONGEST_PULL or not sampler.is_ordered(look).all()
    ):
        sampler = replace(sampler, schedule=replace(sampler.schedule, explicit=False))
        look = sampler.batch(_LOOK)
    sampler, size, unseen = _first_look(sampler, look)
    aim = WIDTH * float(Tolerance.of(options, size).aim(sampler.centre))

    while True:
        schedule, pilot = sampler.schedule, sampler.bounds(PILOT, _PILOT)
        cap = SAMPLING_CAP * options.effort / (schedule.steps * schedule.hedges)
        paths, width = _plan(sampler, pilot, aim, cap)
        fall, noise = _halving_change(sampler, width, cap)
        bias, bias_noise = np.array([fall, noise]) / (1 - 0.5 ** schedule.order(claim))
        # On an exact scheme, a long step only loosens the bounds.
        allowed = max(width, aim) if schedule.is_exact(claim) else width / 3
        unresolved = hindsight.estimate_unresolved_bias(schedule.times) if hindsight else 0.0
        too_long = abs(bias) - 1.5 * noise + unresolved > allowed
        too_long |= not sampler.is_ordered(pilot).all()
        if options.steps or not too_long or schedule.steps >= MOST_STEPS:
            break
        sampler = replace(sampler, schedule=schedule.halved()[1])

    bounds = sampler.bounds(paths, _FINAL)
    rounding = epsilon() * (size + abs(sampler.centre)) * (4 + schedule.steps * schedule.hedges / 2)
    allowance = rounding + unseen.allowance(bounds.count)
    limits = unseen.stretched(
        sampler.limits(bounds, sampler.deviations), sampler.centre, bounds.count
    )
    limits += np.array([-allowance, allowance])
    low, high = TailScan.from_sampler(sampler, _TAILS).widen_limits(limits, bounds.means)
    require_within_values(sampler, bounds, allowance)
    said = (*hypotheses(problem, claim), *_sampling_hypotheses(sampler, bounds))
    if np.any(np.isfinite(limits) & np.isinf([low, high])):
        said = (*said, _TAIL_IS_UNSAMPLED)
    certificate = Certificate(
        float(low), float(high), schedule.name(claim), schedule.steps, 0.0, said
    )
    if schedule.is_exact(claim):
        return certificate
    if options.steps:  # Halving an even grid need not show the bias at a break.
        return replace(certificate, step_bias=None if breaks(problem, 0.0).size else float(bias))
    margins = sampler.deviations * np.array([x.average.standard_error[0] for x in bounds.means])
    below, above = further_noise(margins, TWO_SIDED_99 * bias_noise)
    return widened(
        replace(certificate, step_bias=float(bias)), bias - above - unresolved, bias + below
    )


def _estimate_spread(sampler: Sampler, look: Sample) -> float:
    """Return the payoff's standard deviation or, if that is zero, another scale of y."""
    values = np.nan_to_num(look.rows.value.astype(float), posinf=0, neginf=0)
    payoffs = values[sampler.schedule.table().last]
    return float(np.std(payoffs - payoffs[0]) or abs(payoffs[0]) or np.abs(values).max() or 1.0)


def _first_look(sampler: Sampler, look: Sample) -> tuple[Sampler, float, Unseen]:
    """Test the declarations on a first batch. Also give the value's size, and any rare earning."""
    problem, rows, table = sampler.schedule.problem, look.rows, sampler.schedule.table()
    finite = np.isfinite(rows.point).all(axis=(0, 2))
    if not finite.any():
        raise DivergenceError("no path stayed finite")
    nodes = np.flatnonzero(table.ahead)
    nodes = nodes[:: math.ceil(len(nodes) / 16)]
    times = table.times[np.append(nodes, table.last)]
    u = rows.point[np.append(nodes, table.last)][:, finite].astype(float)
    y, z = (np.nan_to_num(x[nodes][:, finite].astype(float)) for x in (rows.value, rows.slope))
    payoffs, centre = rows.value[table.last, finite], np.median(np.nan_to_num(look.ends))
    if not np.isfinite(payoffs).all():
        raise ProblemError(f"{problem.terminal} must be finite wherever paths go; it is not")
    size = float(np.abs(payoffs).mean() or abs(centre))

    seen = Points(np.repeat(times[:-1], y.shape[1]), *map(np.concatenate, (u[:-1], y, z)))
    check_driver(problem, seen, max(size, abs(centre)) or 1.0, stream(*sampler.seed, _TESTS))
    misses = look.along[nodes].mean(axis=2) - rows.value[nodes]
    sampler = replace(sampler, centre=float(centre)).with_claim(
        reach=REACH * float(np.sqrt(np.mean(misses**2)))
    )
    check_values(sampler, look, size, _RANGE)
    read = partial(probe, problem, Borrowed())
    paths = read, times, u.transpose(1, 0, 2), np.full(len(times), np.median(payoffs))
    return sampler, size, Unseen.of(paths, sampler.claim.tilts, sampler.pull(look))


def _plan(sampler: Sampler, pilot: Bounds, aim: float, cap: float) -> tuple[float, float]:
    """How many paths to take, and the width that they will give. One side counts twice."""
    means = [mean for mean, side in zip(pilot.means, sampler.claim.sides, strict=True) if side]
    gap = max(np.nan_to_num(means[-1].value - means[0].value), 0.0)
    noise = 2 * sampler.deviations * np.mean([mean.average.standard_error[0] for mean in means])
    # Noise far below a gap that stays is not worth paying for.
    wanted = max(aim - gap, aim / 3, gap / 4, 1e-150)
    paths = max(min(pilot.count * (noise / wanted) ** 2, cap), 2 * PILOT)
    return paths, gap + noise * math.sqrt(pilot.count / paths)


def _halving_change(sampler: Sampler, width: float, cap: float) -> tuple[float, float]:
    """What halving the step changes, and its standard error: small beside `width` if affordable."""
    claim, schedule = sampler.claim, sampler.schedule
    # On an exact scheme, only holding the tangent of a driver loosens a bound.
    if schedule.is_exact(claim) and (claim.affine or np.ptp(claim.z_curvature) == 0):
        return 0.0, 0.0
    fall = sampler.halving(PILOT / 2, _HALVING, 0)
    wanted = fall.count * (20 * fall.standard_error / max(width, abs(fall.mean), 1e-150)) ** 2
    if (more := min(wanted, cap / 16) - fall.count) > 0:
        fall += sampler.halving(float(more), _HALVING, 1)
    return float(fall.mean), float(fall.standard_error)


def _sampling_hypotheses(sampler: Sampler, bounds: Bounds) -> list[str]:
    claim, said = sampler.claim, []
    if claim.entropic:
        smallest = min(mean.effective_size for mean in bounds.means)
        said.append(
            f"Exponential means have an effective sample size of {smallest:,.0f} in "
            f"{bounds.count:,} paths. A side whose weights are too uneven is left infinite."
        )
    elif claim.reads_z and sampler.schedule.explicit and not claim.affine:
        said.append(
            f"Each factor 1 + h f_y + f_z.dW is positive: on every path it was {SAFE_DEVIATIONS:g} "
            "standard deviations or more from zero."
        )
    elif not (claim.reads_z or claim.affine or np.isfinite(claim.slope[0])):
        said.append("Each step is increasing in y (tested wherever it was used).")
    if not sampler.is_ordered(bounds).all():
        said.append("A side is infinite because a step was not increasing: take more steps.")
    return [*said, CONFIDENCE]
