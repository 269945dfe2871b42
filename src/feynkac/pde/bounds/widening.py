"""Stretching a scheme's proven bounds by the estimated step bias, to hold continuous time too."""

from dataclasses import replace

import numpy as np

from feynkac.core.certificates import Certificate

_WIDENED = (
    "The ends are moved out by the step bias and its error, to hold continuous time too. That is "
    "an estimate: the proof is for the named problem."
)


def further_noise(margins: np.ndarray, noise: float) -> np.ndarray:
    """What independent noise adds to the margins that the two ends already have."""
    return np.hypot(margins, noise) - margins


def widened(certificate: Certificate, least: float, most: float) -> Certificate:
    """Stretched to hold continuous time, if the step bias lies between `least` and `most`."""
    low, high = float(certificate.low - max(most, 0)), float(certificate.high - min(least, 0))
    return replace(certificate, low=low, high=high, hypotheses=(*certificate.hypotheses, _WIDENED))
