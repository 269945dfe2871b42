"""Training from each basin that may be cheaper, and the allowance for those that remain."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from feynkac.control.assessment import OTHER_BASINS, Assessment
from feynkac.control.basins.comparison import Comparison, compare_policy, update_gaps
from feynkac.control.basins.imitation import initialise_networks
from feynkac.control.basins.landscape import Landscape, find_landscape
from feynkac.control.basins.tracking import FOLLOW_POLICY, PATH_COUNT
from feynkac.control.networks import Actor, Critic
from feynkac.control.trainer import Trainer
from feynkac.core.errors import DivergenceError, ProblemError
from feynkac.core.estimates import Estimate
from feynkac.core.history import Record
from feynkac.core.randomness import stream
from feynkac.core.tolerance import Tolerance

MAX_RESTART_COUNT = 3
MATERIAL_FRACTION = 0.2
"""A gain below this fraction of the tolerance justifies no restart."""
SINGLE_BASIN_FRACTION = 0.98
"""A policy with this fraction of its paths in one basin measures that basin's cost."""
_SEARCH = 29


class InitialState(NamedTuple):
    """Networks to train from.

    Attributes:
        pilot: Their assessment, if they come from a warm start.
        incumbent_cost: The cost of the best earlier run. A run that stays above it may stop.
    """

    actor: Actor
    critic: Critic
    pilot: Assessment | None = None
    incumbent_cost: float = np.inf


Mixture = dict[int, dict[int, float]]
"""For each player who moves, the probability of each basin by its index in the landscape."""


@dataclass(frozen=True)
class _Run:
    assessment: Assessment
    details: Any
    landscape: Landscape | None
    comparisons: list[Comparison]


def train_with_restarts[Details](
    trainer: Trainer,
    start: InitialState,
    train: Callable[[InitialState], tuple[Assessment, Details]],
) -> tuple[Assessment, Details]:
    """Call `train` from the cheapest basins, and return its best result with their allowance."""
    system, tried = trainer.host, []
    rng = stream(trainer.options.seed, _SEARCH)
    landscape = find_landscape(system, start.actor, trainer.scales, trainer.grid, rng)
    trained: dict[int, Estimate | None] = {}

    def execute_run(start: InitialState) -> _Run:
        assessment, details = train(start)
        policy, current_landscape = assessment.auditor.policy, landscape
        if system.players > 1:  # Each player's basins depend on the others' policies.
            current_landscape = find_landscape(system, policy, trainer.scales, trainer.grid, rng)
        comparisons = compare_policy(current_landscape, policy) if current_landscape else []
        if (
            system.players == 1
            and comparisons
            and comparisons[0].visited.max() > SINGLE_BASIN_FRACTION
        ):
            index = int(comparisons[0].indices[comparisons[0].current])
            trained[index] = assessment.estimate.entry(0)
        return _Run(assessment, details, current_landscape, comparisons)

    def restart_networks(landscape: Landscape, actor: Actor, mixture: Mixture) -> InitialState:
        tried.append(_get_support(mixture))
        trainer.recorder(Record("restart", trainer.step, 0.0))
        step, choices = trainer.step, _draw_choices(landscape, mixture, rng)
        networks = initialise_networks(trainer, landscape, actor, choices)
        trainer.initial_step += trainer.step - step
        return InitialState(*networks)

    comparisons = compare_policy(landscape, start.actor) if landscape else []
    if landscape and (mixture := _propose_initial_mixture(trainer, comparisons)):
        start = restart_networks(landscape, start.actor, mixture)
        if len(mixture.get(0, ())) > 1:  # Training on several basins must beat the cheapest alone.
            start = start._replace(
                incumbent_cost=comparisons[0].cost - comparisons[0].savings.max()
            )
    best = execute_run(start)
    for _ in range(MAX_RESTART_COUNT):
        proposals = _propose_mixtures(_update_run(best, trained))
        mixture = next((x for x in proposals if _get_support(x) not in tried), None)
        if mixture is None or best.landscape is None:
            break
        trainer.initial_step, actor = trainer.step, best.assessment.auditor.policy
        assert isinstance(actor, Actor)
        try:
            start = restart_networks(best.landscape, actor, mixture)
            run = execute_run(start._replace(incumbent_cost=float(best.assessment.cost[0])))
        except DivergenceError, ProblemError:  # The basin stays in the allowance.
            continue
        if system.players == 1 and len(mixture[0]) == 1:
            trained.setdefault(next(iter(mixture[0])), None)
        best = min(best, run, key=_rank_run)
    return _add_allowance(_update_run(best, trained)), best.details


def _rank_run(run: _Run) -> tuple[float, ...]:
    """One player prefers the lower cost. An equilibrium is better if its error bars are."""
    if run.assessment.system.players == 1:
        return (float(run.assessment.cost[0]),)
    gains = [comparison.compute_gains().sum() for comparison in run.comparisons]
    return _add_allowance(run).badness, sum(gains)


def _update_run(run: _Run, trained: dict[int, Estimate | None]) -> _Run:
    value = float(run.assessment.estimate.value[0])
    return replace(run, comparisons=[update_gaps(x, trained, value) for x in run.comparisons])


def _get_support(mixture: Mixture) -> dict[int, set[int]]:
    return {seat: set(probabilities) for seat, probabilities in mixture.items()}


def _select_basins(comparison: Comparison, target_error: float) -> dict[int, float]:
    """The basins that affect the value by a material amount, with their probabilities."""
    probabilities = comparison.compute_probabilities()
    is_kept = probabilities * comparison.temperatures.max() > MATERIAL_FRACTION * target_error / 2
    is_kept &= probabilities * PATH_COUNT > 1
    is_kept[np.argmax(probabilities)] = True
    probabilities = probabilities[is_kept] / probabilities[is_kept].sum()
    return dict(zip(comparison.indices[is_kept].tolist(), probabilities.tolist(), strict=True))


def _propose_initial_mixture(trainer: Trainer, comparisons: list[Comparison]) -> Mixture:
    """The basins to start from, for each player whose untrained policy omits a material one."""
    mixture = {}
    for comparison in comparisons:
        tolerance = Tolerance.of(trainer.options, trainer.survey.size[comparison.seat])
        target_error = float(tolerance.aim(comparison.cost))
        is_missing = comparison.compute_gains().sum() > MATERIAL_FRACTION * target_error
        if is_missing or comparison.savings.max() > comparison.cost_deviation:
            mixture[comparison.seat] = _select_basins(comparison, target_error)
    return mixture


def _propose_mixtures(run: _Run) -> list[Mixture]:
    """Restarts in order of promise: all players at once, each alone, then single basins."""
    assessment, joint, cheapest, uncertain = run.assessment, {}, {}, []
    is_game = assessment.system.players > 1
    for comparison in run.comparisons:
        seat, index = comparison.seat, assessment.alike[comparison.seat]
        target_error, error = float(assessment.aim[index]), assessment.estimate.error[index]
        # A gain that is small beside the error bar justifies no restart either.
        threshold = MATERIAL_FRACTION * max(target_error, error if error < np.inf else 0)
        if (estimated_gain := _estimate_gain(assessment, comparison)) > threshold:
            joint[seat] = _select_basins(comparison, target_error)
        is_mixed = comparison.visited.max() < SINGLE_BASIN_FRACTION
        if (is_mixed and not assessment.converged and not is_game) or (
            seat in joint and comparison.gaps.min() < 0
        ):
            cheapest[seat] = {int(comparison.indices[comparison.gaps.argmin()]): 1.0}
        if estimated_gain > target_error:  # The run cannot converge in any single basin.
            threshold = 2 * estimated_gain
        gains = comparison.compute_gains(is_optimistic=True)
        # A game's basins change with each run, so a trial in a costlier one measures nothing.
        is_uncertain = (gains > threshold) & ((comparison.optimistic_gaps < 0) | (not is_game))
        uncertain += [
            (gain / target_error, {seat: {int(basin): 1.0}})
            for gain, basin in zip(
                gains[is_uncertain], comparison.indices[is_uncertain], strict=True
            )
        ]
    uncertain.sort(key=lambda pair: -pair[0])
    individual = [{seat: probabilities} for seat, probabilities in joint.items()]
    proposals = (joint, *individual, cheapest, *(mixture for _, mixture in uncertain))
    return [mixture for mixture in proposals if mixture]


def _draw_choices(landscape: Landscape, mixture: Mixture, rng: np.random.Generator) -> np.ndarray:
    """Each path's basin for each player. Players with identical problems move together."""
    choices = np.full((PATH_COUNT, landscape.system.players), FOLLOW_POLICY)
    for seat, probabilities in mixture.items():
        ranks = np.searchsorted(np.flatnonzero(landscape.owners == seat), list(probabilities))
        for player in np.flatnonzero(landscape.representatives == seat):
            indices = np.flatnonzero(landscape.owners == player)[ranks]
            choices[:, player] = rng.choice(indices, PATH_COUNT, p=list(probabilities.values()))
    return choices


def _estimate_gain(assessment: Assessment, comparison: Comparison) -> float:
    """The player's saving from other basins, beyond what the local audit has measured."""
    audited = assessment.regret.entry(assessment.alike[comparison.seat])
    unexplained = comparison.savings.max() - audited.value - audited.error
    return float(max(comparison.compute_gains().sum(), unexplained))


def _add_allowance(run: _Run) -> Assessment:
    """Subtract each player's gain from her cost, and add its uncertainty to the error bars."""
    assessment = run.assessment
    if not run.comparisons:
        return assessment
    gains, errors = np.zeros((2, len(assessment.seats)))
    for comparison in run.comparisons:
        index = assessment.alike[comparison.seat]
        gains[index] = gain = _estimate_gain(assessment, comparison)
        optimistic_gains = comparison.compute_gains(is_optimistic=True)
        errors[index] += max(2 * gain, 2 * optimistic_gains.sum() - gain)
        if assessment.system.players == 1:
            continue
        probabilities = np.minimum(2 * optimistic_gains / comparison.temperatures, 1)
        spillovers = probabilities @ comparison.spillovers
        alike_count = np.sum(assessment.alike == index)
        for player, spillover in enumerate(spillovers):
            shared_count = np.sum(assessment.alike == assessment.alike[player])
            errors[assessment.alike[player]] += spillover * alike_count / shared_count
        # After a likely change of basin, the others' responses and all costs are unknown.
        if gain > assessment.aim[index] and (
            probabilities.max() > 0.5 or comparison.savings.max() > 0
        ):
            errors += np.inf
    return replace(assessment.add_allowance(OTHER_BASINS, errors), basin_gain=gains)
