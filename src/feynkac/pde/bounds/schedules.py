"""The time-discretised problems that certificates bound."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from feynkac.pde import timetables
from feynkac.pde.backward_euler import BackwardEuler
from feynkac.pde.bounds.claims import Claim
from feynkac.pde.bounds.drivers import CONSTANT, degree
from feynkac.pde.problem import SemilinearPDE

FEWEST_HEDGES = 16
"""The martingale is renewed at least this often, however few steps the scheme has."""
STOPPING_HEDGES = 64
"""With an obstacle, the upper bound is of first order in what the martingale misses."""
SMALLEST_CAPACITY = 64


class Table(NamedTuple):
    """A schedule as compiled programs read it. Rows are hedging times, padded to a fixed length."""

    times: Any
    ahead: Any
    """The scheme's step that begins here, or zero between its nodes."""
    behind: Any
    """The one that ends here."""
    exercisable: Any
    last: Any
    explicit: Any


@dataclass(frozen=True)
class Schedule:
    """A scheme's nodes. It is backward Euler if `explicit`, and otherwise suits the driver."""

    problem: SemilinearPDE
    times: np.ndarray
    explicit: bool
    hedges: int
    """In each step."""

    @classmethod
    def of(cls, problem: SemilinearPDE, times: np.ndarray, explicit: bool) -> Schedule:
        """With enough hedges."""
        fewest = FEWEST_HEDGES if problem.obstacle is None else STOPPING_HEDGES
        fewest = max(fewest, int(np.ceil(problem.horizon / problem.process.longest_step)))
        return cls(problem, times, explicit, timetables.parts_for(times, fewest))

    @property
    def steps(self) -> int:
        """K."""
        return len(self.times) - 1

    def halved(self) -> tuple[Schedule, Schedule]:
        """This scheme and the one with half its step, hedged at the same times to share noise."""
        hedges, finer = -(-self.hedges // 2), timetables.subdivided(self.times, 2)
        return replace(self, hedges=2 * hedges), replace(self, times=finer, hedges=hedges)

    def table(self) -> Table:
        """Schedules of like length have tables of one shape, and share a compiled program."""
        times = timetables.subdivided(self.times, self.hedges)
        last = len(times) - 1
        rows = max(SMALLEST_CAPACITY, 2 ** (last - 1).bit_length()) + 1
        ahead, behind, exercisable = np.zeros(rows), np.zeros(rows), np.zeros(rows, bool)
        ahead[: last : self.hedges] = lengths = np.diff(self.times)
        # Of a repeated time only the last is a node, and it ends the step before the first.
        latest = np.maximum.accumulate(np.arange(self.steps) * (lengths > 0))
        behind[self.hedges : last + 1 : self.hedges] = lengths[latest]
        exercisable[: last : self.hedges] = self.problem.exercisable(self.times[:-1])
        times = np.pad(times, (0, rows - len(times)), "edge")
        return Table(times, ahead, behind, exercisable, last, self.explicit)

    def is_exact(self, claim: Claim) -> bool:
        """Whether the scheme's value is that of continuous time."""
        problem = self.problem
        if claim.reads_z:
            unaffected = problem.driver is not None and degree(problem, "tx") == CONSTANT
        else:
            unaffected = not problem.has_driver
        return unaffected and not self.explicit and self._is_smooth

    def order(self, claim: Claim) -> int:
        """The power of the step that the bias follows."""
        return 2 if self._is_smooth and not (self.explicit or claim.reads_z) else 1

    @property
    def _is_smooth(self) -> bool:
        return self.problem.process.exact and not self.problem.is_american

    def name(self, claim: Claim) -> str:
        """The problem, in words."""
        if self.is_exact(claim):
            return "continuous time"
        problem, steps = self.problem, self.steps
        if self.explicit:
            name = BackwardEuler(steps).name
        elif not problem.has_driver:
            name = f"{steps} steps"
        elif claim.reads_z:
            name = f"the equation whose driver reads t and x at the start of {steps} steps"
        else:
            name = f"the trapezoidal splitting scheme with {steps} steps"
        name += "" if problem.process.exact or self.explicit else " of Euler's rule for X"
        return name + (", with exercise at each" if problem.is_american else "")
