import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit
from gymnasium.wrappers.vector import DictInfoToList

import feynkac as fk

GAIN = 1.7
FREE = spaces.Box(-np.inf, np.inf, (1,), np.float64)
FORMS = {
    "box": (spaces.Box(-np.inf, np.inf, (2,), np.float64), lambda t, x: np.array([t, x])),
    "dict": (spaces.Dict(t=FREE, x=FREE), lambda t, x: {"t": np.array([t]), "x": np.array([x])}),
    "tuple": (spaces.Tuple([FREE, FREE]), lambda t, x: (np.array([t]), np.array([x]))),
    "state": (FREE, lambda t, x: np.array([x])),
}
DECAY = fk.ParametricModel(
    1.0,
    1,
    1,
    drift=lambda beta, t, x, u: u - beta * x,
    diffusion=lambda beta, t, x, u: 0.3,
    running=lambda t, x, u: u**2,
    terminal=lambda x: x**2,
    feedback=lambda rho, t, x: -x,
)


class Store(gymnasium.Env):
    """Has no noise, so that one wrongly paired or wrongly recorded step shows in the estimate."""

    def __init__(self, form="box"):
        self.observation_space, self.observe = FORMS[form]
        self.action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.x = 0, self.np_random.normal()
        return self.observe(0.0, self.x), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps, self.x = self.steps + 1, self.x + (GAIN * float(action[0]) - self.x / 2) / 10
        ends = self.steps == 10, bool(self.np_random.random() < 0.1)
        return self.observe(self.steps / 10, self.x), 0.0, *ends, {}


def assert_exact(stock, environment, **options):
    """The environment takes Euler steps, which must be detected, and lacks the model's noise."""
    with warnings.catch_warnings(action="ignore"):
        fit = fk.learn(stock, environment, episodes=30, basis=fk.Constant(), **options)
    assert fit.converged and fit.scheme == "euler"
    assert fit.parameter(0.5) == pytest.approx(GAIN, rel=1e-9)
    assert fit.episodes == 30 and 100 < fit.transitions < 300
    return fit


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_observation(stock, form):
    assert_exact(stock, Store(form), dt=0.1 if form == "state" else None)


@pytest.mark.parametrize("form", ["box", "dict"])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_way_of_resetting_a_vector_environment(stock, mode, form):
    assert_exact(stock, SyncVectorEnv([lambda: Store(form)] * 4, autoreset_mode=mode))


def test_final_observations_are_read_from_a_list_of_infos(stock):
    copies = SyncVectorEnv([lambda: Store("state")] * 4, autoreset_mode=AutoresetMode.SAME_STEP)
    assert_exact(stock, DictInfoToList(copies), dt=0.1)


def test_lost_final_observations_are_refused(stock):
    class DropInfo(gymnasium.vector.VectorWrapper):
        def step(self, actions):
            return *self.env.step(actions)[:4], {}

    copies = SyncVectorEnv([lambda: Store("state")] * 4, autoreset_mode=AutoresetMode.SAME_STEP)
    with pytest.raises(fk.ProblemError, match="`info` has no 'final_obs'"):
        fk.learn(stock, DropInfo(copies), dt=0.1)


def test_costs_mode_needs_episodes_that_end_at_the_horizon(stock):
    simulator = fk.Simulator(stock, 1.0, 1.0, steps=5)
    with pytest.raises(fk.ProblemError, match=r"truncated at t = 0\.8, before the horizon"):
        fk.learn(stock, TimeLimit(simulator, 4), mode="costs")
    with pytest.raises(fk.ProblemError, match="2 episodes are fewer than 200"):
        fk.learn(stock, TimeLimit(simulator, 5), mode="costs", episodes=2)


def test_the_action_space_is_handed_on(stock):
    actions = assert_exact(stock, Store()).control_problem(1.0).actions
    assert (actions.low.tolist(), actions.high.tolist()) == ([-1], [1])


def test_environments_that_break_the_convention(stock):
    with pytest.raises(fk.ProblemError, match="If it is the state alone, give `dt`"):
        fk.learn(stock, Store("state"))
    swapped, switched = Store(), Store()
    swapped.observe = lambda t, x: np.array([x, t])
    with pytest.raises(fk.ProblemError, match=r"An observation must be \[t, x1"):
        fk.learn(stock, swapped)
    switched.action_space = spaces.Discrete(2)
    with pytest.raises(fk.ProblemError, match="must be a Box of 1 real control"):
        fk.learn(stock, switched)


@pytest.mark.parametrize("mode", ["parameter", "costs"])
def test_a_hopeless_model_is_refused_before_the_first_step(mode):
    untouched = Store()
    with pytest.raises(fk.ProblemError, match="does not move the optimal feedback"):
        fk.learn(DECAY, untouched, mode=mode)
    assert untouched.steps == 0
