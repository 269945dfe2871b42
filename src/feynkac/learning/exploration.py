"""Running episodes under the feedback, with trial values drawn around the estimate."""

from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import validation
from feynkac.core.errors import DivergenceError, ProblemError, warn
from feynkac.core.randomness import stream
from feynkac.learning import identification
from feynkac.learning.bases import Layout
from feynkac.learning.batched import Batched
from feynkac.learning.environments import OBSERVATIONS, Environment, StepResult
from feynkac.learning.feedback import Hamiltonian
from feynkac.learning.model import ParametricModel

ROUNDS = 4
MAX_EPISODE_STEPS = 1_000_000


class _BatchStep(NamedTuple):
    """One step of all the copies. Only the `live` ones are in an episode that counts."""

    live: np.ndarray
    before: np.ndarray
    result: StepResult


class Explorer:
    """Each copy plays one episode per reset, so short episodes are not favoured."""

    def __init__(self, model: ParametricModel, env: object, dt: float | None, seed: int) -> None:
        self.environment = Environment(env, model.controls, dt)
        self.model = model.with_states(self.environment.states, "the environment")
        self._rng = stream(seed, 0)
        self.first = self.environment.reset(int(stream(seed, 1).integers(2**31)))
        self._is_fresh, self._has_warned = True, False
        self._end_time = self.model.horizon * (1 - 1e-6)

    def rounds(self, episodes: int) -> list[int]:
        """The episodes of each round, in whole batches of the copies until the last."""
        copies = self.environment.copies
        batches = -(-episodes // copies)
        ends = np.unique(np.minimum(batches * np.arange(ROUNDS + 1) // ROUNDS * copies, episodes))
        return np.diff(ends).tolist()

    def transitions(
        self, layout: Layout, coefficients: np.ndarray, episodes: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows of [t, dt, x, dx, u], with a new trial value at every step, and their episodes."""
        policy, batches, episode_indices = (
            Batched(_control, self.model, layout, coefficients),
            [],
            [],
        )
        for batch_index, count in enumerate(self._batches(episodes)):
            live, before, results = zip(*self._play(policy, count, None), strict=True)
            u, after = [result.u for result in results], [result.after for result in results]
            kept = np.concatenate(live)
            episode_indices.append(batch_index * self.environment.copies + np.nonzero(live)[1])
            start, control, end = (np.concatenate(part)[kept] for part in (before, u, after))
            change = end - start
            parts = [start[:, :1], change[:, :1], start[:, 1:], change[:, 1:], control]
            batches.append(np.concatenate(parts, axis=1))
        return _finite(np.concatenate(batches), "state"), np.concatenate(episode_indices)

    def costs(self, layout: Layout, centre: float, spread: float, episodes: int) -> np.ndarray:
        """Rows of [rho, cost], with one trial value for each episode."""
        policy, batches = Batched(_control, self.model, layout, np.array([centre])), []
        for count in self._batches(episodes):
            draws = spread * self._rng.standard_normal((self.environment.copies, 1))
            cost = np.zeros(self.environment.copies)
            for live, _, result in self._play(policy, count, draws):
                self._require_complete_cost(live, result)
                cost -= np.where(live, result.reward, 0)
            batches.append(np.column_stack([centre + self.model.scale * draws, cost])[:count])
        return _finite(np.concatenate(batches), "reward")

    def _require_complete_cost(self, live: np.ndarray, result: StepResult) -> None:
        """Refuse an episode whose rewards omit the terminal cost."""
        t, horizon = result.after[:, 0], self.model.horizon
        is_running, is_at_horizon = live & ~result.terminated, t >= self._end_time
        if (is_cut := is_running & result.truncated & ~is_at_horizon).any():
            raise ProblemError(
                f"an episode was truncated at t = {t[is_cut][0]:g}, before the horizon, "
                f"{horizon:g}, so its rewards omit the remaining cost. Costs mode needs complete "
                "episodes: raise the time limit (max_episode_steps), or shorten the horizon"
            )
        if not self._has_warned and (is_running & ~result.truncated & is_at_horizon).any():
            self._has_warned = True
            warn(
                f"an episode was neither terminated nor truncated at the horizon, {horizon:g}. "
                "Its cost is the sum up to then, and omits a terminal cost that is paid later"
            )

    def _batches(self, episodes: int) -> Iterator[int]:
        copies = self.environment.copies
        return (min(copies, episodes - done) for done in range(0, episodes, copies))

    def _play(self, policy: Batched, count: int, draws: np.ndarray | None) -> Iterator[_BatchStep]:
        environment, end = self.environment, self._end_time
        before = self.first if self._is_fresh else environment.reset(None)
        self._is_fresh, live = False, np.arange(environment.copies) < count
        if not ((before[:, 0] >= 0) & (before[:, 0] < end)).all():
            raise ProblemError(
                f"episodes must start between t = 0 and the horizon, {self.model.horizon:g}; got "
                f"t = {validation.summary(before[:, 0])}. {OBSERVATIONS}"
            )
        shape = (environment.copies, self.model.unknowns)
        for _ in range(MAX_EPISODE_STEPS):
            noise = self._rng.standard_normal(shape) if draws is None else draws
            u = policy(np.concatenate([before, noise], axis=1))
            if not np.isfinite(u).all():
                u = self._checked(u, before, live)
            result = environment.step(u)
            after, ended = result.after, result.terminated | result.truncated
            if (stalled := live & ~(after[:, 0] > before[:, 0])).any():
                raise ProblemError(
                    f"time must rise at every step; it went from {before[stalled][0, 0]:g} to "
                    f"{after[stalled][0, 0]:g}. {OBSERVATIONS}"
                )
            yield _BatchStep(live, before, result)
            before, live = after, live & ~ended & (after[:, 0] < end)
            if not live.any():
                return
        raise ProblemError(
            f"an episode has run for {MAX_EPISODE_STEPS:,} steps, which is the limit"
        )

    def _checked(self, u: np.ndarray, before: np.ndarray, live: np.ndarray) -> np.ndarray:
        faulty = ~np.isfinite(u).all(axis=1)
        if (faulty & live).any():
            seen = _finite(before[faulty & live], "state")[0]
            raise ProblemError(
                f"the feedback is not finite at t = {seen[0]:g}, x = "
                f"{validation.summary(seen[1:])} for some trial value. "
                + identification.undefined_advice(self.model)
            )
        return np.where(faulty[:, None], 0.0, u)


def _finite(rows: np.ndarray, what: str) -> np.ndarray:
    if not (np.abs(rows) < 1e70).all():
        raise DivergenceError(
            f"the environment's {what} blew up while exploring. Give the model a `guess` near "
            "the truth and a smaller `scale`, or take shorter time steps"
        )
    return rows


def _control(model: ParametricModel, layout: Layout, coefficients: Array, row: Array) -> Array:
    t, x, noise = row[0], row[1 : -model.unknowns], row[-model.unknowns :]
    rho = layout.evaluate(coefficients, t / model.horizon, jnp) + model.scale * noise
    return Hamiltonian(model, t, x).feedback(rho)
