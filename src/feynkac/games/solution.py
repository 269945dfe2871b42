"""The solution of a game."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from feynkac.control import theorems
from feynkac.control.feedback import AbstractFeedbackSolution
from feynkac.core.estimates import Estimate
from feynkac.core.validation import summary
from feynkac.games import certification
from feynkac.games.best_responses import best_response_gains


class Stage(NamedTuple):
    """One round of best responses. `epsilon` is each player's audited gain: an estimate."""

    number: int
    step: int
    loss: float
    epsilon: np.ndarray

    def __repr__(self) -> str:
        return f"Stage({self.number}: loss {self.loss:.2g}, epsilon {self.epsilon.max():.2g})"


@dataclass(frozen=True, repr=False, eq=False)
class GameSolution(AbstractFeedbackSolution):
    """Policies near a Markov Nash equilibrium, and each player's cost there with its error bar."""

    stages: tuple[Stage, ...]

    @property
    def estimates(self) -> tuple[Estimate, ...]:
        """Each player's equilibrium cost."""
        estimate = self._assessment.estimate
        return tuple(estimate.entry(index) for index in self._assessment.alike)

    @cached_property
    def certificate(self) -> certification.GameCertificate | None:
        """A proven epsilon for each player, computed on first use; None if no theorem applies."""
        if self.no_certificate_reason:
            return None
        return certification.certify_game(self.problem, self, self.options)

    @cached_property
    def no_certificate_reason(self) -> str | None:
        """Why `certificate` is None, if it is. See `best_response_gain` then."""
        steps = self.options.steps or self._assessment.resolving_steps
        return certification.obstruction(self.problem, steps)

    @cached_property
    def best_response_gain(self) -> Estimate:
        """A lower estimate of each player's epsilon: what a freshly trained response saves her."""
        return best_response_gains(self._assessment)

    def _find_hypotheses(self, steps: int) -> tuple[str, ...]:
        if reason := certification.obstruction(self.problem, steps):
            return (reason,)
        return theorems.entropy(self.problem, self._assessment.seats, steps).statements

    def __repr__(self) -> str:
        costs = summary([estimate.value for estimate in self.estimates])
        error = max(estimate.error for estimate in self.estimates)
        return self._format_summary(f"costs {costs} ± {error:.2g} at most")
