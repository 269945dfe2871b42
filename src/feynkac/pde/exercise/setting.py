"""A stopping rule's paths in the form that the audit and the measurement of gradients read."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feynkac.core.randomness import Seed
from feynkac.pde.exercise.walking import Walker
from feynkac.pde.paths import Paths
from feynkac.pde.schemes import scheme_for
from feynkac.pde.setting import Setting
from feynkac.pde.stretches import Affine, Start
from feynkac.pde.survey import Survey

_NOTHING = Paths._make([None] * len(Paths._fields))


@dataclass(frozen=True)
class StoppingSetting(Setting):
    """Its paths start on the walker's nodes, and what they sample is the continuation value."""

    walker: Walker = field(kw_only=True)

    @classmethod
    def of(cls, walker: Walker, survey: Survey) -> StoppingSetting:
        """For the walker's network and grid."""
        scheme = scheme_for(walker.explicit)
        return cls(walker.problem, walker.rule, scheme, survey, survey.grid, walker=walker)

    def walk(self, start: Start, seed: Seed, **changes: Any) -> Paths:
        """The values of probes; or, if `steering` is named, points along whole paths."""
        walker, points = self.walker, np.asarray(start.point)
        if "steering" not in changes:
            first = np.abs(np.asarray(start.time)[:, None] - walker.times[:-1]).argmin(axis=1)
            values, _ = walker.walk(points, seed, first, True, np.asarray(start.nudge))
            return _NOTHING._replace(value=values)
        trace = walker.trace(points, seed, changes["steering"])
        # The driver acts only until the rule stops, but the surface is judged everywhere.
        counted = (trace.alive & ~trace.steps.stops) | (not changes["steering"])
        return _NOTHING._replace(
            time=np.broadcast_to(walker.times[:-1], counted.T.shape),
            point=trace.points[:-1].transpose(1, 0, 2),
            weight=counted.T * np.diff(walker.times),
            surprise=Affine(trace.steps.value.income.T, trace.steps.value.growth.T),
        )
