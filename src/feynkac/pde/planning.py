"""Spending work where it shrinks the error bar most: grids, inner paths and sample sizes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from feynkac.core.errors import ConvergenceWarning, warn
from feynkac.core.estimates import Estimate
from feynkac.core.history import Record, Recorder
from feynkac.core.tolerance import Tolerance, warn_of_cap
from feynkac.pde.audit import Column
from feynkac.pde.budget import MAX_CONTRACTION, NETWORK, SAMPLING, TIME_STEP, Budget
from feynkac.pde.mode_search import MAX_DISTANCE

PILOT = {SAMPLING: 8, TIME_STEP: 2, NETWORK: 2}
FINEST_GRID = 1024
DEEPEST_AUDIT = 256
# Counts of audit batches.
FAIR_AUDIT, THOROUGH_AUDIT, MANY_AUDITS = 8, 16, 40
THOROUGH_GRID = 8
# A variance that fewer samples than this carry is too uncertain to stop on.
FEWEST_CARRIERS = 10
# Below this, one sample carries most of the variance, and the tail beyond it is unknown.
MIN_EFFECTIVE_COUNT = 2
# An extrapolation beyond this fraction of the value is outside the asymptotic regime.
MAX_EXTRAPOLATION = 0.15
# Samples are sized for this share of the tolerance, so that a run rarely stops on a lucky bar.
MARGIN = 0.9
# A bias changes the plan only once it stands this many standard errors clear of its noise.
SURE = 3.0


def aim_of(budget: Any, tolerance: Tolerance) -> float:
    """The error bar to aim at, for a budget of a value or of a gradient."""
    return float(tolerance.aim(budget.norm(budget.value)))


def is_met(budget: Budget, tolerance: Tolerance) -> bool:
    """Whether error <= atol + rtol |value|, on samples that are enough to tell."""
    allowed = tolerance.allowed(budget.norm(budget.value))
    return bool(budget.error <= allowed) and not _thin_sources(budget, allowed)


def warn_of_miss(budget: Any, tolerance: Tolerance) -> None:
    """Say that a budget's error bar missed its aim."""
    estimate = budget.estimate
    largest = max(estimate.parts, key=lambda name: budget.norm(estimate.parts[name]))
    warn_of_cap(budget.norm(estimate.error), aim_of(budget, tolerance), largest)


def finalise_estimate(budget: Budget, tolerance: Tolerance) -> tuple[Estimate, bool]:
    """Return the estimate and whether it converged, with a warning if it did not.

    The error is infinite where the samples cannot support a finite one.
    """
    estimate = budget.estimate
    if failure := _diagnose_failure(budget, tolerance):
        part, cause = failure
        warn(f"the error bar is infinite: {cause}", ConvergenceWarning)
        parts = {**estimate.parts, part: np.full_like(estimate.error, np.inf)}
        return Estimate.from_parts(estimate.value, parts), False
    if not (converged := is_met(budget, tolerance)):
        warn_of_miss(budget, tolerance)
    return estimate, converged


def _diagnose_failure(budget: Budget, tolerance: Tolerance) -> tuple[str, str] | None:
    """Return the part of the error bar that cannot be estimated and the cause, if there is one."""
    setting, error = budget.setting, budget.error
    if setting.survey.is_uninformative:
        return SAMPLING, (
            "the payoff depends on x but had one value on every path, including widened paths, so "
            "a rare payoff cannot be excluded. Check its thresholds and the process's units"
        )
    if setting.survey.is_unbounded:
        return NETWORK, (
            f"the payoff outgrows the driver's quadratic cost up to {MAX_DISTANCE:g} standard "
            "deviations from the mean path, so the value may be infinite. Cap the payoff"
        )
    if is_met(budget, tolerance):
        return None
    if setting.misses_dominant_branch:
        return NETWORK, (
            "the steered paths miss the branch of the payoff that carries most of the value. "
            "Raise `effort`, or give a control_variate"
        )
    for source, average in budget.averages.items():
        effective_count = float(np.median(average.effective_count[0]))
        if effective_count < MIN_EFFECTIVE_COUNT and budget.norm(budget.noise[source]) > error / 4:
            return source, (
                f"the effective sample size of the {source} error is {effective_count:.1f} of "
                f"{average.count} samples. Raise `effort`"
            )
    if steps := budget.averages.get(TIME_STEP):
        addition = budget.norm(steps.mean[0])
        scale = max(budget.norm(budget.value), setting.survey.may_cancel * setting.survey.size)
        if addition > MAX_EXTRAPOLATION * scale:
            return TIME_STEP, (
                "the time grid is too coarse to extrapolate from: that changes the value by "
                f"{addition / scale:.0%}. Raise `effort`"
            )
    is_diverging = budget.newton_tail >= MAX_CONTRACTION / (1 - MAX_CONTRACTION)
    if is_diverging and budget.norm(budget.biases().higher_order) > error / 4:
        return NETWORK, (
            "the network is too far from the solution for the audit's Newton step to converge. "
            "Raise `effort`, or give a control_variate"
        )
    return None


def most_trusted(budgets: list[Budget], tolerance: Tolerance) -> Budget:
    """The last of a run's budgets, unless it had so little work left that an earlier one is better.

    A bar that is only a little narrower, or that rests on few samples, may be so by luck.
    """
    last = budgets[-1]
    if met := [budget for budget in budgets if is_met(budget, tolerance)]:
        return met[-1]
    sound = [b for b in budgets if b.error < last.error / 2 and not _thin_sources(b, b.error)]
    return sound[-1] if sound else last


def pilot(budget: Budget, tolerance: Tolerance, cap: float) -> Budget:
    """A first sample of each source, on the grid that gives the least variance for its cost."""
    on_the_grid = {source: PILOT[source] for source in (SAMPLING, TIME_STEP)}

    def work(budget: Budget) -> int:
        wanted = cheapest_counts(budget, aim_of(budget, tolerance))
        return sum(budget.cost(source) * count for source, count in wanted.items())

    budget = budget.extended(on_the_grid)
    if (proposal := budget.setting.grid.proposal) and proposal.control_weight:
        plain = budget.without_control_variate().extended(on_the_grid)
        # The plain estimator's weighted earnings have the lighter tail, so it wins a near tie.
        if plain.norm(plain.noise[SAMPLING]) < 1.3 * budget.norm(budget.noise[SAMPLING]):
            budget = plain
    while (
        budget.setting.scheme.refinable
        and budget.setting.grid.per_block < FINEST_GRID
        and 60 * budget.cost(SAMPLING) < min(cap, work(budget))
    ):
        finer = budget.finer().extended(on_the_grid)
        if work(finer) > work(budget):
            break
        budget = finer
    return budget.extended(PILOT)


def with_quieter_audit(budget: Budget, tolerance: Tolerance, cap: float) -> Budget:
    """A pilot whose audit has more inner paths, if their noise hides the candidate."""
    # One outlier can make a pilot's share small, and these paths cost far less than training.
    noisy = budget.norm(budget.noise[NETWORK]) > aim_of(budget, tolerance)
    if noisy and _inner_share(budget) > 0.1 and MANY_AUDITS * budget.cost(NETWORK) < cap:
        return budget.deeper().extended(PILOT) if budget.setting.rounds == 4 else budget
    return budget


def work_to_finish(budget: Budget, tolerance: Tolerance) -> float:
    """The further work that the tolerance needs with this candidate; infinite if none would do."""
    aim, biases = aim_of(budget, tolerance), budget.biases(SURE)
    if budget.norm(biases.higher_order) > 0.4 * aim:
        return math.inf
    # The other biases can be refined away, at the price of dearer samples.
    step, inner = (
        max(budget.norm(bias) / (0.3 * aim), 1) for bias in (biases.step, biases.inner_noise)
    )
    dearer = {SAMPLING: math.sqrt(step), TIME_STEP: math.sqrt(step), NETWORK: inner}
    wanted = cheapest_counts(budget, 0.75 * aim)
    if _wants_inner_paths(budget, wanted[NETWORK]):
        wanted[NETWORK] = math.ceil(math.sqrt(wanted[NETWORK] * MANY_AUDITS))
    return sum(
        budget.cost(source) * (count * dearer[source] - budget.batches[source])
        for source, count in wanted.items()
    )


def finish(
    budget: Budget, tolerance: Tolerance, cap: float, recorder: Recorder, step: int
) -> tuple[Budget, float]:
    """Sample until the tolerance is met or `cap` work is done. Also give the work done."""
    spent = 0.0
    while True:
        aim, estimate = aim_of(budget, tolerance), budget.estimate
        error = budget.norm(estimate.error)
        value = float(estimate.value[0]) if estimate.value.size == 1 else None
        recorder(
            Record(
                "correct", step, min(aim / (error or aim or 1), 1) ** 2, value=value, error=error
            )
        )
        thin = _thin_sources(budget, aim)
        if error <= aim and not thin:
            return budget, spent

        noise = math.hypot(*map(budget.norm, budget.noise.values()))
        bias = sum(map(budget.norm, budget.biases(SURE)))
        # Noise far below a bias that stays is not worth paying for.
        wanted = cheapest_counts(budget, max(MARGIN * (aim - bias), 0.3 * bias, 0.3 * aim))
        refined = _refined(budget, max(aim, noise))
        if refined is not budget:
            wanted = PILOT
        elif (
            _wants_inner_paths(budget, wanted[NETWORK])
            and budget.batches[NETWORK] >= FAIR_AUDIT
            and 2 * FAIR_AUDIT * budget.deeper().cost(NETWORK) < cap - spent
        ):
            refined, wanted = budget.deeper(), PILOT | {NETWORK: FAIR_AUDIT}
        else:
            # Growing in stages lets later sizes come from better variances.
            wanted = {s: min(n, 8 * budget.batches[s]) for s, n in wanted.items()}
            if wanted == budget.batches and bias < aim:
                thin += _doubtful_sources(budget)
            wanted |= {s: max(wanted[s], 2 * budget.batches[s]) for s in thin}
        more = {s: n - refined.batches.get(s, 0) for s, n in wanted.items() if s in budget.batches}
        work = sum(refined.cost(s) * max(n, 0) for s, n in more.items())
        if spent + work > cap:
            if refined is not budget:
                return budget, spent
            share = (cap - spent) / work
            wanted = {s: budget.batches[s] + int(n * share) for s, n in more.items()}
            return budget.extended(wanted), cap
        if work == 0:
            return budget, spent
        budget, spent = refined.extended(wanted), spent + work


def _refined(budget: Budget, allowed: float) -> Budget:
    biases, setting = budget.biases(SURE), budget.setting
    coarse = setting.scheme.refinable and setting.grid.per_block < THOROUGH_GRID
    if coarse and _is_strong(budget, allowed):
        # Coarse grids hold strong steering too long to extrapolate from, in the audit too.
        setting = replace(setting, grid=setting.grid._replace(per_block=THOROUGH_GRID))
        return Budget.empty(setting, budget.target, *budget.path)
    if budget.norm(biases.step) > 0.4 * allowed and setting.grid.per_block < FINEST_GRID:
        return budget.finer()
    if budget.norm(biases.inner_noise) > 0.4 * allowed and setting.rounds < DEEPEST_AUDIT:
        return budget.deeper()
    return budget


def _wants_inner_paths(budget: Budget, batches: int) -> bool:
    """Whether inner paths are a better buy than this many batches of audited points.

    Noise that they cause falls as one over their number, and all other noise only as its root.
    """
    is_dear = batches > budget.batches[NETWORK] + MANY_AUDITS
    return is_dear and _inner_share(budget) > 0.4 and budget.setting.rounds < DEEPEST_AUDIT


def _inner_share(budget: Budget) -> float:
    """Inner noise beside the remainder, in root mean squares: about 0.55 if it is all there is."""
    audit = budget.averages[NETWORK]
    sizes = np.sqrt(audit.variance + audit.mean**2)
    return budget.norm(sizes[Column.INNER_NOISE]) / (budget.norm(sizes[Column.REMAINDER]) or np.inf)


def _thin_sources(budget: Budget, aim: float) -> list[str]:
    """The sources that matter, and whose samples are too few to be trusted."""
    thin = [
        source
        for source, average in budget.averages.items()
        if np.median(average.effective_count[0]) < FEWEST_CARRIERS
        and budget.norm(budget.noise[source]) > 0.2 * aim
    ]
    # Under a strong nonlinearity, or beside a jump, rare points carry the remainder.
    needed = THOROUGH_AUDIT if _is_strong(budget, aim) else FAIR_AUDIT * budget.setting.survey.jumps
    return [*thin, NETWORK] if budget.batches[NETWORK] < needed else thin


def _is_strong(budget: Budget, aim: float) -> bool:
    """Whether the driver is far from linear over the candidate's error, enough to matter."""
    return budget.newton_tail > 0.4 and budget.norm(budget.biases().higher_order) > 0.03 * aim


def _doubtful_sources(budget: Budget) -> list[str]:
    """The source, if any, whose reported bias is most in doubt: more samples will settle it."""
    step, inner_noise, *_ = map(budget.norm, np.subtract(budget.biases(), budget.biases(SURE)))
    return [TIME_STEP if step > inner_noise else NETWORK] if step or inner_noise else []


def cheapest_counts(budget: Any, noise: float) -> dict[str, int]:
    """The cheapest batch counts whose noises, in squares, add to `noise` (Neyman's rule)."""
    per_batch = {s: budget.norm(x) * math.sqrt(budget.batches[s]) for s, x in budget.noise.items()}
    total = sum(spread * math.sqrt(budget.cost(s)) for s, spread in per_batch.items())
    factor = total / max(noise, 1e-6 * total, 1e-150) ** 2
    return {
        s: max(math.ceil(factor * spread / math.sqrt(budget.cost(s))), budget.batches[s])
        for s, spread in per_batch.items()
    }
