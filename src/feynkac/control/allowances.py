"""The parts of a final error bar that neither sampling nor the local audit measures."""

from dataclasses import replace

import numpy as np

from feynkac.control import theorems
from feynkac.control.assessment import POLICY, RARE_EVENTS, TIME_PULSES, Assessment
from feynkac.control.pulses import estimate_pulse_error
from feynkac.control.tails import estimate_tail_error

UNCONVERGED_POLICY_FACTOR = 3.0
MAX_RELATIVE_GAIN = 0.1
"""With a gain above this fraction of the cost, a non-convex problem has no error bar."""


def add_final_allowances(assessment: Assessment) -> Assessment:
    """Add the allowances for pulses in time and for rare events."""
    assessment = replace(assessment, states_optimality=True)
    assessment = assessment.add_allowance(TIME_PULSES, estimate_pulse_error(assessment))
    return assessment.add_allowance(RARE_EVENTS, estimate_tail_error(assessment))


def widen_if_unconverged(assessment: Assessment) -> Assessment:
    """Far from the optimum, the first step of policy iteration gains less than the later ones."""
    if assessment.converged:
        return assessment
    errors = (UNCONVERGED_POLICY_FACTOR - 1) * assessment.shortfall_bias
    is_far = np.any(assessment.gain > MAX_RELATIVE_GAIN * assessment.size)
    if is_far and not theorems.is_convex(assessment.system):
        errors = errors + np.inf
    return assessment.add_allowance(POLICY, errors)
