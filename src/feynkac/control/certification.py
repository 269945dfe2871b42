"""Bounds on the optimal value of the K-step Euler problem, from any policy."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from feynkac.control import theorems
from feynkac.control.assessment import Assessment
from feynkac.control.basins.certificates import CHEAPER_BASIN, estimate_missed_gains
from feynkac.control.bounds import KINK_OFFSET, sample_paths, sample_tail_paths, scheme_name
from feynkac.control.candidates import assessed
from feynkac.control.problem import ControlProblem
from feynkac.control.system import System
from feynkac.core.averaging import NORMAL_95, Average
from feynkac.core.certificates import TWO_SIDED_99, Certificate
from feynkac.core.entropy import ExponentialMean
from feynkac.core.errors import ProblemError
from feynkac.core.options import Options
from feynkac.core.precision import precision

WITH_TEMPERATURE = "no bound is known for a problem with a temperature"
FINEST_DEFAULT = 4096
PATH_STEPS = 250_000
"""Paths times steps, which fixes the width that sampling adds whatever the number of steps."""
FEWEST_PATHS = 128
TAIL_PATH_COUNT = 512
_PILOT, _FINAL, _TAIL = 24, 25, 27


def certify_control(problem: ControlProblem, candidate: Any, options: Options) -> Certificate:
    """See `feynkac.certify`."""
    if problem.temperature:
        raise ProblemError(WITH_TEMPERATURE)
    assessment = assessed(problem, candidate, options.seed)
    with precision("float64"):
        steps = options.steps or assessment.options.steps or _enough_steps(assessment, options.seed)
        certificate = _certificate(assessment, steps, options.seed)
    if theorems.REACH not in certificate.hypotheses:
        return certificate
    # The entropy bound is only as good as its paths, so it must answer for every other basin.
    least = certificate.low if problem.sign > 0 else -certificate.high
    end = "low" if problem.sign > 0 else "high"
    if least == -math.inf:
        return certificate
    allowance = estimate_missed_gains(assessment, np.array([certificate.width]), options.seed)[0]
    hypotheses = certificate.hypotheses
    if allowance == math.inf:
        hypotheses = (f"only the policy's own side is bounded: {CHEAPER_BASIN}",)
    return replace(certificate, hypotheses=hypotheses, **{end: problem.sign * (least - allowance)})


def select_theorem(system: System, steps: int) -> theorems.Finding:
    """The convexity theorem if it applies, or else the entropy one. Call it in float64."""
    findings = [theorems.convexity(system, steps)]
    if findings[0].theorem is None:
        findings.append(theorems.entropy(system, np.arange(1), steps))
    if findings[-1].theorem is not None:
        return findings[-1]
    reasons = ", and ".join(dict.fromkeys(finding.statements[0] for finding in findings))
    return theorems.Finding(None, (f"only the policy's own side is bounded: {reasons}",))


def _enough_steps(assessment: Assessment, seed: int) -> int:
    """So many that the step bias is below the interval's width, judging by a pilot."""
    steps = assessment.resolving_steps
    theorem = select_theorem(assessment.system, steps).theorem
    if theorem is None:
        return steps
    cost = Average.of(sample_paths(assessment.candidate, theorem, steps, 256, seed, _PILOT)[0])
    bias = abs(cost.mean - assessment.cost)[0]
    width = 2 * TWO_SIDED_99 * math.sqrt(cost.variance[0] * steps / PATH_STEPS)
    width += assessment.gain[0] + 1e-2 * assessment.aim[0]
    wanted = np.clip(steps * bias / (0.6 * width), steps, max(FINEST_DEFAULT, steps))
    return steps * 2 ** math.ceil(math.log2(wanted / steps))


def _certificate(assessment: Assessment, steps: int, seed: int) -> Certificate:
    theorem, statements = select_theorem(assessment.system, steps)
    fewest = FEWEST_PATHS * (8 if isinstance(theorem, theorems.Entropy) else 1)
    paths = int(np.clip(PATH_STEPS / steps, fewest, 16_384))
    cost, regret = sample_paths(assessment.candidate, theorem, steps, paths, seed, _FINAL)
    both = Average.of(np.hstack([cost, cost - regret]))
    high, low = both.mean + np.array([1, -1]) * both.error * TWO_SIDED_99 / NORMAL_95
    if isinstance(theorem, theorems.Entropy):
        tilted = ExponentialMean.of(cost[:, 0], -1 / theorem.price[0], both.mean[0])
        low = tilted.limit(-TWO_SIDED_99)
    if not theorems.is_linear_quadratic(assessment.system):
        tail_cost, tail_regret, weights = sample_tail_paths(
            assessment.candidate, theorem, steps, TAIL_PATH_COUNT, seed, _TAIL
        )
        high += _bound_tail_excess(cost, tail_cost, weights)
        low -= _bound_tail_excess(regret - cost, tail_regret - tail_cost, weights)
    rounding = 10 * KINK_OFFSET * float(np.abs(cost).mean() + regret.mean()) * math.sqrt(steps)
    # Overflow in a huge candidate's moments gives NaN, which bounds nothing.
    high = math.inf if math.isnan(high + rounding) else float(high + rounding)
    low = float(low - rounding) if theorem is not None and low - rounding <= high else -math.inf
    sign = assessment.system.sign
    low, high = (low, high) if sign > 0 else (-high, -low)
    bias = None if assessment.options.steps else float(sign * (both.mean[0] - assessment.cost[0]))
    return Certificate(low, high, scheme_name(steps), steps, bias, statements)


def _bound_tail_excess(samples: np.ndarray, tail_samples: np.ndarray, weights: np.ndarray) -> float:
    """An upper confidence limit for the part of a mean that lies beyond the largest sample."""
    excess = np.where(np.isfinite(tail_samples), tail_samples - samples.max(), 0)[:, 0]
    terms = weights * np.maximum(excess, 0)
    return float(terms.mean() + TWO_SIDED_99 * terms.std() / math.sqrt(len(terms)))
