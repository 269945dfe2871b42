"""Deep backward dynamic programming (Hure, Pham and Warin, 2020): one regression for each step."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np

from feynkac.core import validation
from feynkac.core.checkpoints import resumable
from feynkac.core.errors import DivergenceError, ProblemError
from feynkac.core.history import Record, Recorder
from feynkac.core.options import Options
from feynkac.core.randomness import derive_seed, stream
from feynkac.core.training import Training, initial_state, train_on_device
from feynkac.pde.dbdp_steps import (
    MINIBATCHES,
    Pair,
    StepwiseSurface,
    TimeStep,
    draw_sample,
    minibatch,
    solve_last_layer,
    step_loss,
)
from feynkac.pde.ground import Ground
from feynkac.pde.heads import SlopeNetwork, ValueNetwork
from feynkac.pde.methods import BATCHES, LARGEST_BATCH, WEIGHTS, AbstractNamedMethod
from feynkac.pde.origin import Origin
from feynkac.pde.problem import SemilinearPDE

# By default two coarse sweeps size the step's bias, which is then held to this many times rtol.
PILOT_GRID, COARSEST_GRID, FINEST_GRID = 30, 120, 1200
ALLOWED_BIAS = 2.5
# Training steps for each time step: this many in all, within the two limits.
TRAINING_STEPS, FEWEST_STEPS, MOST_STEPS = 3000, 8, 48
FIRST_STEPS = 320
"""More, for the time step that starts from nothing."""
LATER_RATE = 0.3


@dataclass(frozen=True, kw_only=True, repr=False)
class DBDP(AbstractNamedMethod):
    """For i = N-1, ..., 0, minimise E|U_{i+1}(X_{i+1}) - U_i + h f(U_i, Z_i) - Z_i.dW_i|^2.

    Each step starts from the networks of the one after it. Under an obstacle, U_{i+1} is replaced
    by its maximum with the obstacle at each exercise date. Besides the options of
    `AbstractNamedMethod`, of which `training_steps` counts for each time step:

    Args:
        form: 1 for a second network for Z_i, or 2 for Z_i = sigma' DU_i.
        time_steps: N. The default is the solve's `steps`, or else from 120 to 1,200, by the
            bias that coarser grids show. Exercise dates are added to the grid.
        network: The network for U_i, which returns one number.
        z_network: In form 1, the network for Z_i. It returns d numbers, read as Dv.
    """

    form: int = 1
    time_steps: int | None = None
    z_network: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.whole_number("form", self.form, 1, 2)
        self._check_networks("network", "z_network")
        if self.form == 2 and self.z_network is not None:
            raise ProblemError("z_network needs form=1; form 2 differentiates the value network")
        validation.steps(self.time_steps, "time_steps")

    def check_problem(self, problem: SemilinearPDE, origin: Origin, options: Options) -> None:
        self._refuse_unseen_slopes(problem, origin)
        row = problem.dimension + self.width * self.depth
        self._check_size("a sample of points", MINIBATCHES * self.batch * row)
        steps = len(_grid(problem, self.time_steps or options.steps or COARSEST_GRID))
        self._check_size("the networks of all time steps", steps * self.width * row)

    def learn(self, ground: Ground, options: Options, recorder: Recorder) -> StepwiseSurface:
        steps = self.time_steps or options.steps or self._steps_needed(ground, options)
        times = _grid(ground.problem, steps)
        usual = int(np.clip(TRAINING_STEPS / len(times), FEWEST_STEPS, MOST_STEPS))
        return self._sweep(ground, times, self._length(usual, options), options.seed, recorder)

    def _steps_needed(self, ground: Ground, options: Options) -> int:
        problem = ground.problem
        affordable = LARGEST_BATCH / self.width / (problem.dimension + self.width * self.depth)
        most = max(min(FINEST_GRID * options.effort, affordable), COARSEST_GRID)
        knots = _grid(problem, math.ceil(max(PILOT_GRID, 3 * ground.stiffness)))
        halved = np.union1d(knots, (knots[1:] + knots[:-1]) / 2)
        length = self._length(FEWEST_STEPS, options)
        try:
            sweeps = [
                self._sweep(ground, t, length, options.seed, Recorder()) for t in (knots, halved)
            ]
        except DivergenceError:
            return int(most)
        coarse, fine = (ground.value_at_start(sweep.first_step()) for sweep in sweeps)
        size = max(abs(fine), ground.scales.spread / 5)
        allowed = ALLOWED_BIAS * (options.rtol * size + (options.atol or 0))
        wanted = len(halved) * max(abs(coarse - fine) / allowed, 1)
        return int(np.clip(wanted, COARSEST_GRID, most))

    def _sweep(
        self, ground: Ground, times: np.ndarray, length: int, seed: int, recorder: Recorder
    ) -> StepwiseSurface:
        problem, rng = ground.problem, stream(seed, WEIGHTS)
        slopes = None
        if self.form == 1:
            slopes = SlopeNetwork.on(
                self._trunk("z_network", ground, problem.dimension, rng), ground.scales
            )
        pair = Pair(ValueNetwork.on(self._trunk("network", ground, 1, rng)), slopes)
        pair, placed = jax.device_put((pair, ground))
        state = initial_state(self.descent(self.learning_rate)["optimiser"], pair)
        count, exercisable = len(times) - 1, problem.exercisable(times)
        fits: list[_Fitted] = []
        with resumable(f"DBDP: {count} times {length}") as slot:
            if slot.done:
                fits, state = slot.recall(([_Fitted(pair, 0, 0.0)] * slot.done, state))
            for done, index in enumerate(reversed(range(count))):
                if done == len(fits):
                    last = fits[-1] if fits else _Fitted(pair, 0, 0.0)
                    start = Training(
                        jax.device_put(last.pair), jax.device_put(state), int(last.step)
                    )
                    step = TimeStep(
                        times[index], times[index + 1], not fits, exercisable[index + 1]
                    )
                    steps = length + (0 if fits else min(FIRST_STEPS, 40 * length))
                    end, loss = self._fit(placed, step, start, steps, (seed, BATCHES, index))
                    fits = [*fits, _Fitted(jax.device_get(end.weights), end.step, loss)]
                    state = end.optimiser_state
                    slot.keep(len(fits), (fits, state))
                if index % math.ceil(count / 40) == 0:
                    _, taken, loss = fits[done]
                    recorder(Record("learn", int(taken), (done + 1) / count, loss=float(loss)))
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *(fit.pair for fit in fits[::-1]))
        return StepwiseSurface(ground, times[:-1], stacked)

    def _fit(
        self, ground: Ground, step: TimeStep, training: Training, steps: int, path: tuple[int, ...]
    ) -> tuple[Training, float]:
        """Rounds of gradient steps, each followed by an exact solve for the last layer.

        That solve leaves a miss of mean zero, so errors do not pile up from step to step.
        """
        later, rounds = training.weights, max(steps // MINIBATCHES, 1)
        for done in range(rounds):
            seed = derive_seed(*path, done)
            sample = draw_sample(ground, later, step, seed, self.batch)
            rate = self.learning_rate * (1 - (1 - LATER_RATE) * (done + 1) / rounds)
            training = train_on_device(
                step_loss,
                minibatch,
                sample,
                training,
                steps=(steps + done) // rounds,
                seed=seed,
                recorder=Recorder(),
                **self.descent(rate),
            )
            pair, loss = solve_last_layer(training.weights, sample)
            training = replace(training, weights=pair)
        if not np.isfinite(loss):
            raise DivergenceError(
                f"DBDP diverged at t = {step.time:g}. Check that the solution stays finite; then "
                "raise time_steps, or use Regression()"
            )
        return training, float(loss)


class _Fitted(NamedTuple):
    """One time step's networks, with the training steps so far and its loss."""

    pair: Pair
    step: int
    loss: float


def _grid(problem: SemilinearPDE, steps: int) -> np.ndarray:
    """Times that hold every exercise date, at most horizon / steps apart."""
    dates: Any = [] if problem.exercise_times is None else problem.exercise_times
    pieces = [
        np.linspace(a, b, max(math.ceil((b - a) / problem.horizon * steps - 1e-3), 1), False)
        for a, b in pairwise(np.unique([0, *dates, problem.horizon]))
    ]
    return np.concatenate([*pieces, [problem.horizon]])
