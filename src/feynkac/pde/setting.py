"""A candidate together with everything needed to sample its errors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from feynkac.core.randomness import Seed
from feynkac.pde import paths
from feynkac.pde.candidate import Network
from feynkac.pde.frames import Frame
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.schemes import Scheme
from feynkac.pde.stretches import Grid, Start
from feynkac.pde.survey import Survey


@dataclass(frozen=True)
class Setting:
    """`rounds` is the number of gradient measurements that the audit takes at each point."""

    problem: SemilinearPDE
    network: Network
    scheme: Scheme
    survey: Survey
    grid: Grid
    rounds: int = 4
    branch_bias: float = 0.0
    """An allowance for the branches of a steered problem that the candidate's paths miss."""
    misses_dominant_branch: bool = False
    """Whether those branches outweigh the rest, so that the allowance is unreliable."""

    @property
    def dtype(self) -> str:
        """The precision that the network was trained in."""
        return str(self.network.scales.spread.dtype)

    def walk(self, start: Start, seed: Seed, **changes: Any) -> paths.Paths:
        """A batch of paths, with some of the grid's fields changed."""
        grid = self.grid._replace(**changes)
        return paths.walk(self.problem, self.network, self.scheme, grid, start, seed)

    def probe(self, time: Any, point: np.ndarray, *errors: Any) -> paths.Reading:
        """The problem and the candidate at some points."""
        return paths.probe(self.problem, self.network, time, point, *errors)

    def frame(
        self, time: np.ndarray, point: np.ndarray, complete: bool
    ) -> tuple[np.ndarray, Frame]:
        """The diffusion at some points and its frame, which if `complete` spans every direction."""
        if self.problem.constant_loading:
            origin = self.survey.origin
            return origin.loading, self._complete_frame if complete else origin.frame
        _, loading = paths.coefficients_at(self.problem, time, point)
        return loading, Frame.of(loading, self._fill if complete else None)

    @property
    def _fill(self) -> np.ndarray:
        return self.survey.scales.width / np.sqrt(self.survey.scales.horizon)

    @cached_property
    def _complete_frame(self) -> Frame:
        return Frame.of(self.survey.origin.loading, self._fill)

    def likely_slopes(self, frame: Frame, here: paths.Reading) -> np.ndarray:
        """Directions in the frame along which slopes are large, or matter most to the driver."""
        leading = self.survey.covectors
        leading = np.broadcast_to(leading, (len(here.slope), *leading.shape))
        large = frame.components(np.concatenate([here.slope[:, None], leading], axis=1))
        pushes = frame.direction(here.push[:, None])[:, 0]
        # The main axis of all the pushes: at one point, a kinked driver may be flat.
        felt = pushes.T @ (pushes @ pushes[np.argmax(np.sum(pushes**2, axis=1))])
        return np.insert(large, 1, felt, axis=1)
