"""Exponential means, log E exp(tilt R) / tilt, from which the Donsker-Varadhan bounds follow.

A sample that misses the few paths with large weights understates E exp(tilt R), and its variance
too. So a Pareto tail is fitted to the largest weights (Hill, 1975). The limit that such paths could
falsify includes the fitted tail beyond the sample, and is infinite if that tail is too heavy.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from feynkac.core.averaging import NORMAL_95, Average

TAIL_SIZE = 64
"""The number of largest weights that the tail is fitted to."""
MAX_TAIL_SHAPE = 0.7
"""Above this Pareto shape, a mean converges too slowly to be used (Vehtari et al., 2024)."""
MISSED_PATH_COUNT = 3
"""A sample of n paths misses an event of probability 3 / n once in twenty times."""
MAX_EXPONENT = 50.0
"""Weights are capped at its exponential, so that their fourth powers stay finite."""


@dataclass(frozen=True)
class ExponentialMean:
    """Samples of log E exp(tilt R) / tilt, which is E R when `tilt` is zero. Add them to pool."""

    tilt: float
    centre: float
    average: Average
    """Of (exp(tilt (R - centre)) - 1) / tilt, with and without a control variate."""
    largest_exponents: np.ndarray
    """The TAIL_SIZE + 1 largest values of tilt (R - centre), in increasing order."""

    @classmethod
    def of(cls, samples: Any, tilt: float, centre: float, control: Any = 0.0) -> ExponentialMean:
        """`centre` is near R's mean, and fixed beforehand. `control` has mean zero."""
        terms = cls.terms(samples, tilt, centre)
        average = Average.of(np.stack([terms - control, terms], axis=1))
        exponents = tilt * (np.asarray(samples, float) - centre)
        return cls(tilt, centre, average, _select_largest(exponents))

    @staticmethod
    def terms(samples: Any, tilt: float, centre: float) -> np.ndarray:
        """What is averaged. To first order it is R - centre."""
        excess = np.asarray(samples, float) - centre
        return np.expm1(np.minimum(tilt * excess, MAX_EXPONENT)) / tilt if tilt else excess

    def __add__(self, other: ExponentialMean) -> ExponentialMean:
        exponents = _select_largest(np.append(self.largest_exponents, other.largest_exponents))
        return ExponentialMean(self.tilt, self.centre, self.average + other.average, exponents)

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size of the weights exp(tilt R)."""
        average = self.average
        mean, variance = 1 + self.tilt * average.mean[1], self.tilt**2 * average.variance[1]
        return float(average.count * mean**2 / (mean**2 + variance)) if mean > 1e-9 else 0.0

    @property
    def reliable(self) -> bool:
        """Whether the tail of the weights is light enough to bound their mean from above."""
        return math.isfinite(self._estimate_missed_tail())

    @property
    def value(self) -> float:
        """The estimate."""
        return self.limit(0.0)

    def limit(self, deviations: float) -> float:
        """The confidence limit this many standard errors above the estimate; below, if negative."""
        mean = float(self.average.mean[0] + deviations / NORMAL_95 * self.average.error[0])
        if not self.tilt:
            return self.centre + mean
        if deviations * self.tilt > 0:
            mean += self._estimate_missed_tail() / self.tilt
        if self.tilt * mean <= -1:
            return math.copysign(math.inf, deviations or -self.tilt)
        return self.centre + math.log1p(self.tilt * mean) / self.tilt

    def _estimate_missed_tail(self) -> float:
        """Return the part of the weights' mean that lies beyond a sample of this size.

        Only the nonlinear part of exp counts: the standard error covers the linear part.
        """
        count, mean_weight = self.average.count, 1 + self.tilt * float(self.average.mean[1])
        tail_size = min(TAIL_SIZE, count // 4)
        if not tail_size or mean_weight <= 1e-9 or self.largest_exponents[-1] >= MAX_EXPONENT:
            return math.inf
        threshold, *tail = self.largest_exponents[-tail_size - 1 :] - math.log(mean_weight)
        # The upper 99% confidence limit of Hill's estimator.
        shape = (np.mean(tail) - threshold) * (1 + 2.4 / math.sqrt(tail_size))
        if shape > MAX_TAIL_SHAPE:
            return math.inf
        quantile = threshold + shape * math.log(tail_size / MISSED_PATH_COUNT)
        remainder = (math.expm1(quantile) + shape) / (1 - shape) - quantile - shape
        return float(mean_weight * remainder * MISSED_PATH_COUNT / count)


def _select_largest(values: np.ndarray) -> np.ndarray:
    return np.sort(values)[-TAIL_SIZE - 1 :]
