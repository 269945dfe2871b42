"""A model with a hidden parameter, as Gymnasium environments."""

from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from jax import Array

from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.core.limits import MAX_STEPS
from feynkac.core.precision import precision
from feynkac.learning.algebra import transposed_product
from feynkac.learning.batched import Batched
from feynkac.learning.model import ParametricModel, checked_model

MAX_COPIES = 1_000_000
_DEFAULT_EULER_STEPS = 500
"""Over the horizon. The Euler bias is then 0.1% for a reversion rate of 1 / horizon."""
_MAX_NORMALS_PER_CALL = 2**22


class _System:
    """Copies of the SDE that step together."""

    def __init__(
        self, model: ParametricModel, parameter: Any, x0: Any, steps: Any, substeps: int | None
    ) -> None:
        self._x0 = x0 if callable(x0) else validation.state("x0", x0)
        self.states = len(self._start(np.random.default_rng(0)))
        self.model = model = checked_model(model).with_states(self.states, "x0")
        self.times = _times(steps, model.horizon)
        self.steps = len(self.times) - 1
        if substeps is None:
            substeps = -(-_DEFAULT_EULER_STEPS // self.steps)
        substeps = validation.whole_number("substeps", substeps, 1, MAX_STEPS // self.steps)
        dt = np.diff(self.times)[:, None] / substeps
        starts = self.times[:-1, None] + dt * np.arange(substeps)
        with precision("float64"):
            truth = [
                model.per_unknown("parameter", parameter(t) if callable(parameter) else parameter)
                for t in starts.ravel()
            ]
            point = (truth[0], 0.0, np.zeros(self.states), np.zeros(model.controls))
            self._noises = jax.eval_shape(lambda *at: model.loading(*at), *point).shape[-1]
        clock = np.column_stack([starts.ravel(), np.repeat(dt, substeps), truth])
        self._substeps = substeps
        self._integrate = Batched(_integrate_substeps, model, clock)

    def _start(self, rng: np.random.Generator) -> np.ndarray:
        return validation.state("x0", self._x0(rng)) if callable(self._x0) else self._x0

    def starts(self, rng: np.random.Generator, count: int) -> np.ndarray:
        if callable(self._x0):
            return np.array([self._start(rng) for _ in range(count)])
        return np.tile(self._x0, (count, 1))

    def advance(
        self, step: int, x: np.ndarray, actions: Any, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next states and the rewards, which are minus the costs."""
        u = np.asarray(actions)
        if u.size != len(x) * self.model.controls:
            raise ProblemError(
                f"the action must hold {self.model.controls} control(s) for each of {len(x)} "
                f"environment(s); got shape {u.shape}"
            )
        u, reward = u.reshape(len(x), -1), np.zeros(len(x))
        chunk_size = max(_MAX_NORMALS_PER_CALL // (len(x) * self._noises), 1)
        for first in range(0, self._substeps, chunk_size):
            count = min(chunk_size, self._substeps - first)
            noise = rng.standard_normal((count, len(x), self._noises)).swapaxes(0, 1)
            index = np.full((len(x), 1), step * self._substeps + first)
            moved = self._integrate(np.concatenate([index, x, u], 1, dtype=np.float64), noise)
            x, reward = moved[:, 2:], reward - moved[:, 0]
        return x, reward - moved[:, 1] if step + 1 == self.steps else reward

    def observed(self, step: int, x: np.ndarray) -> np.ndarray:
        seen = np.empty((len(x), 1 + self.states))
        seen[:, 0], seen[:, 1:] = self.times[step], x
        return seen


def _integrate_substeps(model: ParametricModel, clock: Array, row: Array, noise: Array) -> Array:
    """The running cost of some Euler steps, the terminal cost after them, and the next state.

    `clock` has a row of [t, dt, beta] for each step, and `row` is [first step's index, x, u].
    """
    assert model.states is not None
    start, u = row[1 : 1 + model.states], row[1 + model.states :]

    def take_step(x: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        (t, dt), beta, normals = inputs[0][:2], inputs[0][2:], inputs[1]
        shock = transposed_product(model.loading(beta, t, x, u).T, normals)
        after = x + model.trend(beta, t, x, u) * dt + shock * jnp.sqrt(dt)
        return after, model.cost_rate(t, x, u) * dt

    indices = row[0].astype(int) + jnp.arange(len(noise))
    end, costs = jax.lax.scan(take_step, start, (clock[indices], noise))
    return jnp.hstack([costs.sum(), model.final_cost(end), end])


def _times(steps: Any, horizon: float) -> np.ndarray:
    if np.ndim(steps) == 0:
        return np.linspace(0, horizon, validation.whole_number("steps", steps, 1, MAX_STEPS) + 1)
    times = validation.finite_array("steps", steps)
    spans = times.ndim == 1 and len(times) > 1 and times[0] == 0
    if not (spans and abs(times[-1] - horizon) <= 1e-9 * horizon and (np.diff(times) > 0).all()):
        raise ProblemError(
            f"steps must be a count, or times that rise from 0 to the horizon, {horizon:g}; "
            f"got {validation.summary(times)}"
        )
    return np.append(times[:-1], horizon)


class Simulator(gymnasium.Env):
    """The SDE of `model` with a hidden parameter, in Euler steps.

    An observation is [t, x1, ..., xd] and an action is the control u. The reward is minus the
    step's cost, which at the horizon includes the terminal cost. `info` is always empty.

    Args:
        model: The real system, which need not be the model that is fitted to it.
        parameter: The true beta: numbers, or a function of t.
        x0: The starting state, or a function that draws one from a NumPy generator.
        steps: The number of equal steps, or the times of observation from 0 to the horizon.
        substeps: Euler steps between two observations, during which the control is held. By
            default, enough for 500 over the horizon. With 1, learn with `scheme="euler"`.
    """

    def __init__(
        self,
        model: ParametricModel,
        parameter: Any | Callable[[float], Any],
        x0: Any | Callable[[np.random.Generator], Any],
        *,
        steps: Any = 50,
        substeps: int | None = None,
    ) -> None:
        self._system = system = _System(model, parameter, x0, steps, substeps)
        self._step = system.steps
        free = np.full(system.states, np.inf)
        low, high = np.append(0.0, -free), np.append(model.horizon, free)
        self.observation_space = Box(low, high, dtype=np.float64)
        self.action_space = Box(-np.inf, np.inf, (model.controls,), np.float64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._step, self._x = 0, self._system.starts(self.np_random, 1)
        return self._system.observed(0, self._x)[0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        system = self._system
        if self._step == system.steps:
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset() first")
        self._x, reward = system.advance(self._step, self._x, action, self.np_random)
        self._step += 1
        ended = self._step == system.steps
        return system.observed(self._step, self._x)[0], float(reward[0]), ended, False, {}

    def vector(self, copies: int) -> VectorSimulator:
        """A vector environment of independent copies, which is far faster than one at a time."""
        return VectorSimulator(self, validation.whole_number("copies", copies, 1, MAX_COPIES))

    def __repr__(self) -> str:
        return f"Simulator({self._system.model}, steps={self._system.steps})"


class VectorSimulator(VectorEnv):
    """Copies of a `Simulator`. They end together, and the step after that starts them again."""

    def __init__(self, single: Simulator, copies: int) -> None:
        self._system, self._step = single._system, -1
        self.num_envs = copies
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space = single.observation_space
        self.single_action_space = single.action_space
        self.observation_space = batch_space(single.observation_space, copies)
        self.action_space = batch_space(single.action_space, copies)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._step, self._x = 0, self._system.starts(self.np_random, self.num_envs)
        return self._system.observed(0, self._x), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        system = self._system
        if self._step < 0:
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset() first")
        if self._step == system.steps:
            self.reset()
            rewards = np.zeros(self.num_envs)
        else:
            self._x, rewards = system.advance(self._step, self._x, actions, self.np_random)
            self._step += 1
        ended = np.full(self.num_envs, self._step == system.steps)
        return system.observed(self._step, self._x), rewards, ended, np.zeros_like(ended), {}

    def __repr__(self) -> str:
        return f"VectorSimulator({self._system.model}, copies={self.num_envs})"
