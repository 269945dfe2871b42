"""The Monte Carlo averager: float64 moments of independent samples, drawn batch by batch."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from feynkac.core import devices
from feynkac.core.checkpoints import resumable
from feynkac.core.errors import DivergenceError
from feynkac.core.threads import side_by_side

NORMAL_95 = 1.959964
ROUND = 32
"""Batches that each process draws before they compare notes."""


@dataclass(frozen=True)
class Average:
    """The mean of independent samples, with central sums of order two and four."""

    count: int
    mean: np.ndarray
    squares: np.ndarray
    fourths: np.ndarray

    @classmethod
    def of(cls, samples: Any) -> Average:
        """Average over the first axis."""
        samples = np.asarray(samples, dtype=np.float64)
        if not np.isfinite(samples).all():
            raise DivergenceError(
                "a simulated path gave a non-finite number. Check that the problem's functions "
                "are defined wherever its paths can go, and that its solution stays finite"
            )
        mean = samples.mean(axis=0)
        squared = (samples - mean) ** 2
        return cls(len(samples), mean, squared.sum(axis=0), (squared**2).sum(axis=0))

    def __add__(self, other: Average) -> Average:
        count = self.count + other.count
        gap = other.mean - self.mean
        between = gap**2 * self.count * other.count / count
        # Fourth powers only size the error bar's own noise, so their cross terms are left out.
        return Average(
            count,
            self.mean + gap * other.count / count,
            self.squares + other.squares + between,
            self.fourths + other.fourths,
        )

    @property
    def variance(self) -> np.ndarray:
        """The variance of one sample."""
        return self.squares / (self.count - 1)

    @property
    def standard_error(self) -> np.ndarray:
        """The standard error of the mean."""
        return np.sqrt(self.variance / self.count)

    @property
    def effective_count(self) -> np.ndarray:
        """How many samples carry the variance: about a third of them for a normal law."""
        fourths = np.asarray(self.fourths)
        everyone = np.full(fourths.shape, float(self.count))
        return np.divide(self.squares**2, fourths, out=everyone, where=fourths > 0)

    @property
    def error(self) -> np.ndarray:
        """The 95% half-width, widened as by Student's law when few samples carry the variance."""
        freedom = self.effective_count
        return (NORMAL_95 + 2.4 / freedom + 3.0 / freedom**2) * self.standard_error


def average(draw: Callable[[int], Any], batches: range) -> Average:
    """Average `draw(index)`, an array of independent samples, over a non-empty range.

    Batches are drawn at once on several threads, devices and processes, and added in order.
    """
    with resumable(f"average of {batches}") as slot:
        first, total = None, None
        if slot.done:
            first, (count, *moments) = slot.recall((0, (0, 0, 0, 0)))
            total = Average(int(count), *(moment[()] for moment in moments))
            # Rounding on another machine can send a run down another course, to other samples.
            again = next(_averages(draw, batches[:1]))
            if np.shape(first) != np.shape(again.mean) or np.any(
                np.abs(again.mean - first) > 1e-3 * again.standard_error + 1e-9 * np.abs(first)
            ):
                slot.discard()
                first, total = None, None
        for done, fresh in enumerate(_averages(draw, batches[slot.done :]), slot.done + 1):
            first, total = (fresh.mean, fresh) if total is None else (first, total + fresh)
            slot.keep(done, (first, tuple(vars(total).values())))
    assert total is not None
    return total


def _averages(draw: Callable[[int], Any], batches: range) -> Iterator[Average]:
    rank, processes = devices.place()

    def own(batches: range) -> Iterator[Average]:
        return side_by_side(lambda index: Average.of(draw(index)), batches)

    if processes == 1:
        yield from own(batches)
        return
    for start in range(0, len(batches), ROUND * processes):
        shared = batches[start : start + ROUND * processes]
        try:
            message = json.dumps([vars(x) for x in own(shared[rank::processes])], default=_listed)
        except DivergenceError as error:
            message = json.dumps(str(error))
        heard = [json.loads(message) for message in devices.exchanged(message.encode())]
        if failures := [message for message in heard if isinstance(message, str)]:
            raise DivergenceError(failures[0])
        for index in range(len(shared)):
            count, *moments = heard[index % processes][index // processes].values()
            yield Average(count, *(np.array(moment)[()] for moment in moments))


def _listed(array: np.ndarray) -> Any:
    return array.tolist()
