"""Rare payoffs and heavy tails: detect them, and fit an importance sampling proposal."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from feynkac.core.degrees import degree_in
from feynkac.core.functions import UserFunction
from feynkac.core.partial_evaluation import PartialInterpreter
from feynkac.core.precision import precision
from feynkac.pde.mode_search import ShiftSimulator, compute_norms, find_modes
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.proposal import Proposal
from feynkac.pde.rare import WIDENING, Rarity

DEFENSIVE_PROBABILITY = 0.1
"""The least probability of the unshifted component, which bounds the weights."""
EM_ITERATIONS, SAMPLE_COUNT = 4, 2048
MIN_EFFECTIVE_SAMPLE_SIZE = 40


class TailAnalysis(NamedTuple):
    """What importance sampling showed of the earnings' deviation from their median."""

    allowance: Rarity
    """For earnings that sampling may miss, under `proposal` if there is one."""
    proposal: Proposal | None = None
    mean_magnitude: float = 0.0
    standard_deviation: float = 0.0
    """Of the weighted earnings."""


class _WeightedSample(NamedTuple):
    earnings: np.ndarray
    increments: np.ndarray
    weights: np.ndarray
    responsibilities: np.ndarray


def has_suspect_tail(problem: SemilinearPDE, earnings: np.ndarray, rarity: Rarity) -> bool:
    """Whether plain paths leave enough doubt about the tail to justify `analyse_tail`."""
    deviations = np.sort(np.abs(earnings - np.median(earnings)))
    if not deviations.any():
        return rarity.size > 0 or not _is_polynomial_in_state(problem)
    top_fraction = deviations[-max(len(deviations) // 100, 1) :].sum() / deviations.sum()
    return rarity.size > 0 or top_fraction > 0.2


def _is_polynomial_in_state(problem: SemilinearPDE) -> bool:
    """Whether earnings that are constant on a sample must be constant everywhere."""

    def is_polynomial(function: UserFunction) -> bool:
        if degree_in(function, "x") < math.inf:
            return True
        # A parameter of zero, such as a notional, can remove the dependence on x.
        values = [problem.parameters[x] for x in function.keywords if x in problem.parameters]
        with precision("float64"):
            t = np.float64(0.618 * problem.horizon)
            return PartialInterpreter().call(function, values, t) is not None

    functions = (problem.terminal, problem.driver, problem.gradient_driver)
    return all(is_polynomial(function) for function in functions if function)


def analyse_tail(
    simulator: ShiftSimulator, atol: float, rtol: float, rng: np.random.Generator
) -> TailAnalysis | None:
    """Return None if plain sampling is adequate.

    The allowance is infinite if the earnings are constant on every path that was tried, since a
    sample of equal values says nothing about the size of a payoff that it missed.
    """
    count = simulator.limit_count(SAMPLE_COUNT)
    plain = simulator.sample(np.zeros((count, *simulator.shape)), rng)[0].earnings
    if not np.isfinite(plain).all():
        return None
    median = float(np.median(plain))

    def compute_deviations(earnings: np.ndarray) -> np.ndarray:
        deviations = np.nan_to_num(np.abs(earnings - median), posinf=0)
        return np.where(deviations > 1e-12 * abs(median), deviations, 0)

    modes, objective = find_modes(simulator, lambda x: np.log(compute_deviations(x)), rng)
    if not len(modes):
        distant = simulator.sample(simulator.draw_shifts(rng, 1e6 ** rng.random(count)), rng)[0]
        is_random = np.ptp(distant.points[:, -1], axis=0).any()
        if is_random and not compute_deviations(np.append(distant.earnings, plain)).any():
            return TailAnalysis(Rarity(math.inf))
        return None
    largest = float(compute_deviations(simulator.evaluate(modes[:1]).earnings)[0])
    modes = modes[(objective > objective[0] - 25) & (compute_norms(modes) > 0.5)]
    means = np.concatenate([np.zeros((1, *simulator.shape)), modes])
    probabilities = np.full(len(means), 1 / len(means))
    for iteration in range(EM_ITERATIONS + 1):
        shifts = means[rng.choice(len(means), count, p=probabilities)]
        sample = _draw_sample(simulator, shifts, means, probabilities, rng)
        deviations = compute_deviations(sample.earnings)
        masses = sample.weights * deviations
        if iteration == EM_ITERATIONS or not masses.any():
            break
        means, probabilities = _update_mixture(means, sample, masses / masses.sum())

    mass, weighted = (
        masses.mean(),
        sample.weights * np.nan_to_num(sample.earnings, posinf=0, neginf=0),
    )
    if mass and not _is_heavy_tailed(deviations, sample.weights):
        return None
    if not mass or 1 / np.sum((masses / masses.sum()) ** 2) < MIN_EFFECTIVE_SAMPLE_SIZE:
        ceiling = math.inf if mass else math.exp(objective[0])
        return TailAnalysis(Rarity(largest, ceiling=ceiling))
    magnitude = float(np.abs(weighted).mean())
    widened = simulator.draw_shifts(rng, np.full(count, math.sqrt(WIDENING**2 - 1)))
    wide = _draw_sample(simulator, widened, means, probabilities, rng)
    allowance = _estimate_uncovered_mass(wide.weights * compute_deviations(wide.earnings), mass)
    if mass < 0.03 * max(atol, rtol * magnitude):
        size = max(largest, allowance.size)
        return TailAnalysis(Rarity(size, ceiling=2 * mass + min(allowance.ceiling, allowance.size)))
    times = simulator.block_times
    drifts = means.swapaxes(0, 1) / np.sqrt(np.diff(times))[:, None, None]
    proposal = Proposal(times[1:-1], drifts, np.log(probabilities))
    return TailAnalysis(allowance, proposal, magnitude, float(weighted.std()))


def _draw_sample(
    simulator: ShiftSimulator,
    shifts: np.ndarray,
    means: np.ndarray,
    probabilities: np.ndarray,
    rng: np.random.Generator,
) -> _WeightedSample:
    """Draw a path about each of the `shifts`, and compute the mixture's weights there."""
    paths, increments = simulator.sample(shifts, rng)
    log_joint = np.tensordot(increments, means, ([1, 2], [1, 2])) - compute_norms(means) ** 2 / 2
    log_joint += np.log(probabilities)
    log_density = np.logaddexp.reduce(log_joint, axis=1)
    responsibilities = np.exp(log_joint - log_density[:, None])
    return _WeightedSample(paths.earnings, increments, np.exp(-log_density), responsibilities)


def _update_mixture(
    means: np.ndarray, sample: _WeightedSample, masses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Take one weighted EM step. The first component stays at zero."""
    weights = masses[:, None] * sample.responsibilities
    kept = (weights.sum(axis=0) > 1e-7) | (np.arange(len(means)) == 0)
    weights, means = weights[:, kept], means[kept]
    shares = weights.sum(axis=0)
    weights = weights / np.maximum(shares, 1e-300)
    steps = np.tensordot(weights, sample.increments, (0, 0)) - means
    constant = np.broadcast_to(steps.mean(axis=1, keepdims=True), steps.shape)
    noise = np.sum(weights**2, axis=0) * means.shape[2]
    # James-Stein shrinkage: noise in a mean of many coordinates inflates the weights' variance.
    for step, variance in ((constant, noise), (steps - constant, noise * (means.shape[1] - 1))):
        factor = np.maximum(1 - 1.2 * variance / np.maximum(compute_norms(step) ** 2, 1e-300), 0)
        means[1:] += (factor[:, None, None] * step)[1:]
    probabilities = (1 - DEFENSIVE_PROBABILITY) * (0.8 * shares / shares.sum() + 0.2 / len(means))
    probabilities[0] += DEFENSIVE_PROBABILITY
    return means, probabilities


def _is_heavy_tailed(deviations: np.ndarray, weights: np.ndarray) -> bool:
    """Whether 1% of the paths carry 40% of the mean, or 0.05% carry half of the variance."""
    order = np.argsort(-deviations)
    deviations, weights = deviations[order] / deviations.max(), weights[order] / len(weights)
    probability = np.cumsum(weights)
    first, second = weights * deviations, weights * deviations**2
    return bool(
        first[probability < 0.01].sum() > 0.4 * first.sum()
        or second[probability < 5e-4].sum() > 0.5 * second.sum()
    )


def _estimate_uncovered_mass(weighted: np.ndarray, mass: float) -> Rarity:
    """Allow for modes that the mixture lacks, where widened paths have large `weighted` earnings.

    A half-space that a fraction f of them reach has probability cdf(WIDENING inv_cdf(f)).
    """
    sizes, normal = np.sort(weighted[weighted > 100 * mass])[::-1], NormalDist()
    if not sizes.size:
        return Rarity()
    fractions = np.minimum(np.arange(1, sizes.size + 1) / len(weighted), 0.5)
    masses = sizes * [normal.cdf(WIDENING * normal.inv_cdf(x)) for x in fractions]
    return Rarity(float(sizes[masses.argmax()]), ceiling=4 * float(masses.max()))
