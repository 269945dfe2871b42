"""The evidence of the search for basins against an entropy bound."""

import numpy as np

from feynkac.control.assessment import Assessment
from feynkac.control.basins.comparison import compare_policy
from feynkac.control.basins.landscape import find_landscape
from feynkac.core.precision import precision
from feynkac.core.randomness import stream

CHEAPER_BASIN = "a basin that the policy's paths do not reach may lower the cost"
SAFETY_FACTOR = 3.0
_SEARCH = 34


def estimate_missed_gains(assessment: Assessment, regrets: np.ndarray, seed: int) -> np.ndarray:
    """Return what to add to each seat's bound `regrets`, for the basins that its paths miss.

    The allowance is infinite if it would exceed the bound, or if a simulated policy refutes it.
    """
    auditor, allowances = assessment.auditor, np.zeros(len(regrets))
    scales, rng = auditor.equation.critic.scales, stream(seed, _SEARCH)
    with precision(assessment.options.dtype):
        landscape = find_landscape(assessment.system, auditor.policy, scales, auditor.grid, rng)
    for comparison in compare_policy(landscape, auditor.policy) if landscape else []:
        index = assessment.alike[comparison.seat]
        allowance = SAFETY_FACTOR * comparison.compute_gains(is_optimistic=True).sum()
        is_refuted = max(allowance, comparison.savings.max()) > regrets[index]
        allowances[index] = np.inf if is_refuted else allowance
    return allowances
