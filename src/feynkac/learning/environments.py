"""A user's Gymnasium environment, single or vector, as a batch of times and states."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from feynkac.core.errors import ProblemError

OBSERVATIONS = (
    "An observation must be [t, x1, ..., xd], a tuple (t, x) or a dict with the keys 't' and 'x'. "
    "If it is the state alone, give `dt`"
)


class StepResult(NamedTuple):
    """One step of every copy."""

    u: np.ndarray
    """The controls as they were applied."""
    after: np.ndarray
    reward: Any
    terminated: np.ndarray
    truncated: np.ndarray


class Environment:
    """Observations come out as rows of [t, x]. With `dt`, time is counted and not observed."""

    def __init__(self, env: Any, controls: int, dt: float | None) -> None:
        self._env, self._dt = env, dt
        self._is_vector = isinstance(env, VectorEnv)
        self.copies = env.num_envs if self._is_vector else 1
        prefix = "single_" * self._is_vector
        self._actions = actions = getattr(env, f"{prefix}action_space")
        is_real = isinstance(actions, spaces.Box) and actions.dtype.kind == "f"
        if not is_real or actions.low.size != controls:
            raise ProblemError(
                f"the action space must be a Box of {controls} real control(s); got {actions}"
            )
        self._low, self._high = actions.low.ravel(), actions.high.ravel()
        self.limits = None
        if np.isfinite([self._low, self._high]).any():
            self.limits = self._low.astype(np.float64), self._high.astype(np.float64)
        self._keys, self.states = _layout(getattr(env, f"{prefix}observation_space"), dt)
        mode = env.metadata.get("autoreset_mode")
        self._autoreset_mode = mode = next((m for m in AutoresetMode if mode in (m, m.value)), None)
        # Its workers do not forget an ended episode when they are reset, and would skip a step.
        if mode == AutoresetMode.NEXT_STEP and not getattr(env.unwrapped, "shared_memory", True):
            raise ProblemError(
                "an AsyncVectorEnv needs shared_memory=True or another autoreset_mode"
            )

    def reset(self, seed: int | None) -> np.ndarray:
        self._steps = 0
        return self._rows(self._env.reset(seed=seed)[0], self.copies)

    def step(self, u: np.ndarray) -> StepResult:
        if self.limits is not None:
            u = np.clip(u, self._low, self._high)
        u = u.astype(self._actions.dtype)
        action = u.reshape((self.copies,) * self._is_vector + self._actions.shape).copy()
        observation, reward, terminated, truncated, info = self._env.step(action)
        self._steps += 1
        after = self._rows(observation, self.copies)
        terminated, truncated = (
            np.array(flags, bool).reshape(self.copies) for flags in (terminated, truncated)
        )
        if self._is_vector and (ended := terminated | truncated).any():
            for index in np.flatnonzero(ended):
                if (final := self._get_final_observation(info, index)) is not None:
                    after[index] = self._rows(final, 1)[0]
            if self._autoreset_mode == AutoresetMode.DISABLED:
                self._env.reset(options={"reset_mask": ended})
        return StepResult(u, after, reward, terminated, truncated)

    def _get_final_observation(self, info: Any, index: np.intp) -> Any:
        """The last observation of a copy that has been reset within the step, or else None."""
        if not isinstance(info, Mapping):  # DictInfoToList gives one mapping for each copy.
            final = info[index].get("final_obs")
        else:
            final = info["final_obs"][index] if "final_obs" in info else None
        if final is None and self._autoreset_mode == AutoresetMode.SAME_STEP:
            raise ProblemError(
                f"copy {index} ended under autoreset_mode=SAME_STEP, but `info` has no "
                "'final_obs' for it. Remove the wrapper that drops it, or use NEXT_STEP"
            )
        return final

    def _rows(self, observation: Any, count: int) -> np.ndarray:
        parts = [observation[key] for key in self._keys] if self._keys else [observation]
        if self._dt is not None:
            parts.insert(0, np.full(count, self._steps * self._dt))
        columns = [np.asarray(part).reshape(count, -1) for part in parts]
        return np.concatenate(columns, 1, dtype=np.float64)


def _layout(space: Any, dt: float | None) -> tuple[tuple[Any, ...], int]:
    """The keys of time and state in an observation, if it has keys, and the number of states."""
    keys: tuple[Any, ...] = ()
    if dt is None and isinstance(space, Mapping) and {"t", "x"} <= set(space):
        keys = ("t", "x")
    elif dt is None and isinstance(space, spaces.Tuple) and len(space) == 2:
        keys = (0, 1)
    parts = [space[key] for key in keys] or [space]
    if all(isinstance(part, spaces.Box) for part in parts):
        states = sum(part.low.size for part in parts) - (dt is None)
        if states > 0 and (not keys or parts[0].low.size == 1):
            return keys, states
    raise ProblemError(f"the observation space is {space}. {OBSERVATIONS}")
