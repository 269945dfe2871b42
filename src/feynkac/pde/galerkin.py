"""Deep Galerkin (Sirignano and Spiliopoulos, 2018): least squares on the equation itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from feynkac.core import validation
from feynkac.core.degrees import degrees
from feynkac.core.errors import DivergenceError, ProblemError
from feynkac.core.history import Record, Recorder
from feynkac.core.options import Options
from feynkac.core.randomness import derive_seed, stream
from feynkac.core.tolerance import Tolerance
from feynkac.core.training import Loss, Training, train_on_device
from feynkac.pde.collocation import Collocation, Residual, draw_points, galerkin_loss, payoff_loss
from feynkac.pde.ground import Ground
from feynkac.pde.heads import ValueNetwork
from feynkac.pde.methods import BATCHES, WEIGHTS, AbstractNamedMethod
from feynkac.pde.origin import Origin
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.residuals import AbstractOperator, GalerkinSurface, Semilinear
from feynkac.pde.trunks import Trunk

LONGEST_EXACT_TRACE = 24
PROBES = 2
TRAINING_STEPS = 1500
PAYOFF_STEPS = 400
# For a NonlinearPDE, stages of half that length follow, each slower, until the value settles.
MOST_STAGES = 8
SLOWING = 0.6
SETBACK = 3.0
"""A stage that multiplies the residual by more than this is undone."""
_FRESH = 23


class Stage(NamedTuple):
    """A trained surface, its value at x0, and how far its last stage of training moved that."""

    surface: GalerkinSurface
    value: float
    change: float
    residual: Residual


@dataclass(frozen=True, kw_only=True, repr=False)
class DeepGalerkin(AbstractNamedMethod):
    """Minimise E|d_t w + H[w]|^2 + E|w(T, .) - g|^2, on fresh points along the process's paths.

    Besides the options of `AbstractNamedMethod`:

    Args:
        network: "plain"; "gated", the network of the paper; or an Equinox network that returns
            one number and has two derivatives.
        probes: Random directions in each of two independent estimates of a trace, or 0 for exact
            traces. The default is exact up to 24 dimensions, and wherever H is not affine in the
            Hessian; otherwise 2.
    """

    network: Any = "plain"
    probes: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_networks("network", built_in=("gated", "plain"))
        validation.optional_whole_number("probes", self.probes, 0, 1024)

    def check_problem(self, problem: SemilinearPDE, origin: Origin, options: Options) -> None:
        self._refuse_obstacle(problem)
        self.check_operator(problem, Semilinear())

    def check_operator(self, problem: SemilinearPDE, operator: AbstractOperator) -> None:
        """Refuse traces that would be biased, or would not fit in memory."""
        if self.probes and not operator.is_affine:
            raise ProblemError(
                "probes must be 0 or left out: this hamiltonian is not affine in hess, so random "
                "traces would bias it"
            )
        probes, d = self._probes(problem, operator), problem.dimension
        numbers = (2 * probes or d) * self.width * self.depth + (1 + 2 * probes) * d
        self._check_size("a batch of points", self.batch * numbers)

    def learn(self, ground: Ground, options: Options, recorder: Recorder) -> GalerkinSurface:
        train = self._trainer(ground, Semilinear(), options, recorder)
        start, steps = Training(self._untrained(ground, options)), self._steps(options)
        trained = train(galerkin_loss, start, steps, self.learning_rate)
        return _finite(GalerkinSurface(ground, jax.device_get(trained.weights)))[0]

    def settle(
        self,
        ground: Ground,
        operator: AbstractOperator,
        options: Options,
        recorder: Recorder,
        tolerance: Tolerance,
        warm: ValueNetwork | None,
    ) -> Stage:
        """Train in stages, until one moves the value at x0 by less than the tolerance.

        An H that is not affine in the Hessian is linearised at the start of each stage, which is
        Newton's method. Its own square has false minima, where the curvature has the wrong sign.
        If no stage settles, the one with the least residual is returned.
        """
        train, steps = self._trainer(ground, operator, options, recorder), self._steps(options)
        training, rate = Training(warm or self._untrained(ground, options)), self.learning_rate
        # Such an H may be singular at a flat surface, so training starts from g.
        if warm is None and not operator.is_affine:
            start = _as_payoff(training.weights, ground)
            fit = partial(train, payoff_loss, training, min(PAYOFF_STEPS, steps), rate)
            training = Training(start or fit().weights)

        stages, horizon = list[Stage](), ground.problem.horizon
        for stage in range(MOST_STAGES):
            about = None if operator.is_affine else training.weights
            length = math.ceil(steps / (2 if stage else 1))
            trained = train(galerkin_loss, training, length, rate * SLOWING**stage, about)
            surface, value = _finite(GalerkinSurface(ground, jax.device_get(trained.weights)))
            residual = Residual.of(surface, operator, derive_seed(options.seed, _FRESH, stage))
            if stages and residual.total(horizon) > SETBACK * stages[-1].residual.total(horizon):
                training = replace(training, step=trained.step)
                continue
            change = abs(value - stages[-1].value) if stages else math.inf
            training = trained
            stages.append(Stage(surface, value, change, residual))
            recorder(Record("learn", training.step, value=value))
            if tolerance.allows(change, value):
                return stages[-1]
        return min(stages, key=lambda stage: stage.residual.total(horizon))

    def build_untrained_surface(self, ground: Ground, options: Options) -> GalerkinSurface:
        """Return the surface that training starts from."""
        return GalerkinSurface(ground, self._untrained(ground, options))

    def _trainer(
        self, ground: Ground, operator: AbstractOperator, options: Options, recorder: Recorder
    ) -> Callable[..., Training]:
        probes, seed = self._probes(ground.problem, operator), derive_seed(options.seed, BATCHES)

        def train(
            loss: Loss, training: Training, steps: int, rate: float, about: Any = None
        ) -> Training:
            collocation = jax.device_put(Collocation(ground, operator, self.batch, probes, about))
            rest: dict[str, Any] = self.descent(rate) | {
                "steps": steps,
                "seed": seed,
                "recorder": recorder,
            }
            return train_on_device(loss, draw_points, collocation, training, **rest)

        return train

    def _steps(self, options: Options) -> int:
        return self._length(TRAINING_STEPS, options)

    def _untrained(self, ground: Ground, options: Options) -> ValueNetwork:
        return ValueNetwork.on(self._trunk("network", ground, 1, stream(options.seed, WEIGHTS)))

    def _probes(self, problem: SemilinearPDE, operator: AbstractOperator) -> int:
        if self.probes is not None:
            return self.probes
        return PROBES if operator.is_affine and problem.dimension > LONGEST_EXACT_TRACE else 0


def _finite(surface: GalerkinSurface) -> tuple[GalerkinSurface, float]:
    """The surface and its value at x0, which must be finite."""
    value = surface.ground.value_at_start(surface)
    if not math.isfinite(value):
        raise DivergenceError(
            "Deep Galerkin's network is not finite at x0. Check that the solution stays finite; "
            "then lower learning_rate"
        )
    return surface, value


def _as_payoff(blank: ValueNetwork, ground: Ground) -> ValueNetwork | None:
    """The network that equals g but for a level, if it reads g."""
    scales = ground.scales
    reads = degrees(ground.problem.terminal).smooth and not ground.rough and scales.payoff[1]
    if not reads or ground.base is not None or not isinstance(blank.trunk, Trunk):
        return None
    head = np.zeros_like(blank.head)
    head[0, 1] = 1 / (scales.payoff[1] * scales.spread)
    return replace(blank, head=head)
