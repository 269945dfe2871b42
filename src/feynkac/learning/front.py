"""The one entry point for learning."""

from dataclasses import replace
from typing import Any

import numpy as np

from feynkac.core import validation
from feynkac.core.errors import ProblemError, suggestion
from feynkac.learning import costs, identification
from feynkac.learning.bases import Constant, Layout, Spline
from feynkac.learning.estimator import Estimator
from feynkac.learning.fit import Fit
from feynkac.learning.fitting import fit_transitions
from feynkac.learning.model import ParametricModel, checked_model
from feynkac.learning.survey import Survey, surroundings, survey
from feynkac.learning.transitions import SCHEMES, Transitions
lazy from feynkac.learning.exploration import Explorer

MODES = ("parameter", "decision", "costs", "likelihood")
MAX_EPISODES = 10_000_000
_DEFAULT_BASIS = Spline(8)
_PILOT_ROWS = 50_000


def learn(
    model: ParametricModel,
    source: Any,
    *,
    episodes: int = 1000,
    mode: str = "parameter",
    basis: Any = _DEFAULT_BASIS,
    seed: int = 0,
    dt: float | None = None,
    scheme: str | None = None,
) -> Fit:
    """Estimate a model's unknown parameters, with confidence bands.

    Args:
        model: The SDE and its cost.
        source: A Gymnasium environment, single or vector, whose action is u and whose observation
            is [t, x1, ..., xd]. Or a log with the columns episode, t, x1, ..., u1, ...: a CSV
            path, a pandas or Polars data frame, or a `Log` that names other columns.
        episodes: How many to run in an environment. A log is used whole.
        mode: "parameter" trusts the model and estimates beta. "decision" estimates the trial
            value that controls the real system best, even if the model is wrong. "costs" does
            that from the total cost of each episode alone, for one constant unknown.
            "likelihood" gives only the baseline, which needs no exploration.
        basis: `Spline(size)`, `Constant()`, or a list with one of them for each unknown.
        seed: Fixes the exploration, and seeds the environment.
        dt: The time step of an environment whose observation is the state alone.
        scheme: "continuous" if the data are samples of the SDE, or "euler" if each transition is
            one Euler step. By default continuous, unless Euler steps fit significantly better.

    Raises:
        ProblemError: The input is bad, some unknown cannot be identified, or gross outliers
            would decide the fit.
        DivergenceError: The system blew up, or the estimate did not settle.
    """
    model = checked_model(model)
    if mode not in MODES:
        raise ProblemError(f"unknown mode {mode!r}. {suggestion(str(mode), MODES)}")
    if scheme is not None and scheme not in SCHEMES:
        raise ProblemError(f"unknown scheme {scheme!r}. {suggestion(str(scheme), SCHEMES)}")
    episodes = validation.whole_number("episodes", episodes, 1, MAX_EPISODES)
    seed = validation.seed(seed)
    is_plain_costs = mode == "costs" and basis is _DEFAULT_BASIS
    layout = Layout.of(Constant() if is_plain_costs else basis, model.unknowns)
    if mode == "costs" and layout.size > 1:
        raise ProblemError(
            f"costs alone identify one constant unknown; got {' and '.join(model.names)} with "
            f"the basis {basis!r}"
        )
    if not hasattr(source, "action_space"):
        if dt is not None:
            raise ProblemError("dt is for environments; a log has its own column of times")
        return _from_log(model, source, mode, layout, scheme)

    explorer = Explorer(model, source, None if dt is None else validation.positive("dt", dt), seed)
    if mode == "costs":
        fit = _explore_costs(explorer, episodes, mode, layout)
    else:
        fit = _explore(explorer, episodes, mode, layout, scheme)
    return replace(fit, limits=explorer.environment.limits)


def _from_log(
    model: ParametricModel, source: Any, mode: str, layout: Layout, scheme: str | None
) -> Fit:
    from feynkac.learning.logs import Log

    log = source if isinstance(source, Log) else Log(source)
    if mode == "costs":
        return _from_costs(model, layout, log.costs())
    data = log.transitions(model, scheme or "continuous")
    model = model.with_states(data.states, "the log")
    found = _surveyed(model, data.rows, mode)
    if mode != "likelihood":
        identification.require_exploration(model, found, data)
    estimator = Estimator(model, layout, mode == "decision")
    if len(data.rows) > 2 * _PILOT_ROWS and mode != "likelihood":
        estimator.improve(data.subsample_rows(_PILOT_ROWS), found)
    return fit_transitions(model, layout, data, mode, estimator, found, scheme is not None)


def _explore(
    explorer: Explorer, episodes: int, mode: str, layout: Layout, scheme: str | None
) -> Fit:
    model, states = explorer.model, explorer.environment.states
    # A real system's episodes are dear, so a hopeless model is refused before the first of them.
    found = _surveyed(model, surroundings(model, explorer.first[:, 1:]), mode, is_final=False)
    estimator, rounds = Estimator(model, layout, mode == "decision"), explorer.rounds(episodes)
    no_rows = np.empty((0, 2 + 2 * states + model.controls))
    data = Transitions(no_rows, states, 0, scheme or "continuous", np.empty(0, int))
    for count in rounds:
        if data.episodes and mode != "likelihood":
            estimator.improve(data.subsample_rows(_PILOT_ROWS), found)
        data = data.add_episodes(*explorer.transitions(layout, estimator.coefficients, count))
    found = _surveyed(model, data.rows, mode)
    return fit_transitions(model, layout, data, mode, estimator, found, scheme is not None)


def _surveyed(model: ParametricModel, rows: np.ndarray, mode: str, is_final: bool = True) -> Survey:
    found = survey(model, rows)
    # An unknown may act only in states that have not been reached yet.
    if is_final or (found.in_drift | found.in_diffusion).all():
        identification.require_visible(model, found)
        if mode != "likelihood":
            identification.require_feedback(model, found, mode)
    return found


def _explore_costs(explorer: Explorer, episodes: int, mode: str, layout: Layout) -> Fit:
    model, starts = explorer.model, explorer.first[:, 1:]
    _surveyed(model, surroundings(model, starts), mode, is_final=False)
    centre, rows = model.guess[0], np.empty((0, 2))
    for count in explorer.rounds(episodes):
        centre = costs.next_centre(rows, centre, costs.SPREAD * model.scale[0])
        rows = np.vstack([rows, explorer.costs(layout, centre, costs.SPREAD, count)])
    is_shared = len(starts) > 1 and (starts == starts[0]).all()
    return replace(_from_costs(model, layout, rows), x0=starts[0] if is_shared else None)


def _from_costs(model: ParametricModel, layout: Layout, rows: np.ndarray) -> Fit:
    best, error = costs.best_trial(rows, model.names[0], 2 if costs.is_log_quadratic(model) else 3)
    return Fit(
        model.names,
        model.horizon,
        layout,
        np.array([best]),
        np.array([[error**2]]),
        model=model,
        mode="costs",
        episodes=len(rows),
        no_likelihood_reason="a likelihood needs the states, and only costs were used",
    )
