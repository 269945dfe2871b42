"""How far policies are from equilibrium: a proven epsilon for each player."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feynkac.control import theorems
from feynkac.control.basins.certificates import CHEAPER_BASIN, estimate_missed_gains
from feynkac.control.bounds import sample_paths, scheme_name
from feynkac.control.candidates import assessed
from feynkac.control.system import System
from feynkac.core.certificates import ONE_SIDED_99
from feynkac.core.entropy import ExponentialMean
from feynkac.core.errors import ProblemError
from feynkac.core.options import Options
from feynkac.core.precision import precision
from feynkac.core.validation import summary

PATHS = 2048
_CERTIFICATE = 31


@dataclass(frozen=True, repr=False, eq=False)
class GameCertificate:
    """In a named, time-discretised game, no player gains more than her `epsilon` by deviating.

    Attributes:
        epsilon: One bound for each player, each at 99% Monte Carlo confidence. It is infinite
            where the policy is too far from a best response for the sample to bound it.
        costs: Each player's mean cost in that game, as sampled.
        scheme: The discretised game, in words.
        steps: Its number of time steps.
        step_bias: An estimate of each cost there less its own, outside the bound; or None.
        hypotheses: What the theorem assumes, in words.
    """

    epsilon: np.ndarray
    costs: np.ndarray
    scheme: str
    steps: int
    step_bias: np.ndarray | None
    hypotheses: tuple[str, ...]

    def __repr__(self) -> str:
        return f"GameCertificate(epsilon={summary(self.epsilon)}, for {self.scheme})"


def obstruction(game: System, steps: int) -> str | None:
    """Why the entropy bound does not apply, if it does not."""
    with precision("float64"):
        theorem, statements = theorems.entropy(game, np.arange(game.players), steps)
    return None if theorem else f"no bound on epsilon is known: {statements[0]}"


def certify_game(game: System, candidate: Any, options: Options) -> GameCertificate:
    """See `feynkac.certify`. The bound is the Donsker-Varadhan inequality for each player."""
    if reason := obstruction(game, options.steps or 1):
        raise ProblemError(reason)
    assessment = assessed(game, candidate, options.seed)
    steps = options.steps or assessment.options.steps or assessment.resolving_steps
    with precision("float64"):
        theorem, statements = theorems.entropy(game, assessment.seats, steps)
        if not isinstance(theorem, theorems.Entropy):
            raise ProblemError(statements[0])
        paths = PATHS if len(assessment.seats) < 16 else PATHS // 2
        costs = sample_paths(
            assessment.candidate, theorem, steps, paths, options.seed, _CERTIFICATE
        )[0]
    means = costs.mean(axis=0)
    # The plain and the tilted mean share their first-order noise, which leaves the difference.
    epsilon = [
        mean - ExponentialMean.of(cost, -1 / price, mean, cost - mean).limit(-ONE_SIDED_99)
        for cost, mean, price in zip(costs.T, means, theorem.price, strict=True)
    ]
    alike, epsilon = (
        assessment.alike,
        np.maximum(np.nan_to_num(epsilon, nan=np.inf, posinf=np.inf), 0),
    )
    if np.isfinite(epsilon).any():
        missed_gains = estimate_missed_gains(assessment, epsilon, options.seed)
        if np.any(np.isfinite(epsilon) & np.isinf(missed_gains)):
            statements += (f"an infinite epsilon: {CHEAPER_BASIN}",)
        epsilon = epsilon + missed_gains
    if len(assessment.seats) < game.players:
        statements += ("declared: the game is symmetric, so players who start alike share a bound",)
    bias = None if assessment.options.steps else (means - assessment.cost)[alike]
    return GameCertificate(
        epsilon[alike], means[alike], scheme_name(steps), steps, bias, statements
    )
