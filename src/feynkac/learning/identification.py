"""Refusing, by name, what the model, the feedback or the data cannot identify."""

from typing import Any

import numpy as np

from feynkac.core.errors import ProblemError
from feynkac.learning.bases import Layout
from feynkac.learning.model import ParametricModel
from feynkac.learning.survey import Survey
from feynkac.learning.transitions import Transitions, piece_starts

ROWS_PER_COEFFICIENT = 20
_LEAST_SUPPORT, _LEAST_DRIFT_SUPPORT = 10, 3
"""In effective rows. A drift's estimate is Gaussian however few they are, if the model's noise can
be trusted. A variance's estimate is skewed."""
_LIKELIHOOD_ADVICE = "The likelihood alone may still see it: use mode 'likelihood'"
_NEIGHBOURHOODS, _SEARCHED_ROWS = 400, 20_000
_LEAST_VARIATION, _LEAST_SHARE = 0.02, 0.05
"""A control varies if, in this share of neighbourhoods, it scatters by this share of its spread."""


def _named(model: ParametricModel, chosen: Any = True) -> str:
    chosen = np.broadcast_to(chosen, model.unknowns)
    return " and ".join(name for name, is_in in zip(model.names, chosen, strict=True) if is_in)


def undefined_advice(model: ParametricModel) -> str:
    """What to try when a model's functions are not finite."""
    advice = "Give the model a `guess` and a `scale` that keep beta inside its domain"
    if model.feedback is None:
        advice += ", and check that the Hamiltonian has a minimum in u there"
    return advice


def require_visible(model: ParametricModel, survey: Survey) -> None:
    """Refuse unknowns that no data could reveal."""
    if (absent := ~(survey.in_drift | survey.in_diffusion)).any():
        raise ProblemError(
            f"{_named(model, absent)} cannot be identified: neither the drift nor the diffusion "
            "depends on it where the data lie"
        )
    for mirror in survey.mirrors:
        if not model.guess[mirror].any():
            raise ProblemError(
                f"the sign of {_named(model, mirror)} cannot be identified: data reveal only the "
                "drift and sigma sigma', which the opposite sign leaves as they are. Choose the "
                "sign by giving the model a `guess`, or learn a logarithm by writing exp(beta)"
            )


def require_feedback(model: ParametricModel, survey: Survey, mode: str) -> None:
    """Refuse unknowns that exploring through this feedback cannot reveal."""
    remedy = "Make the critic (by default `terminal`) convex, or add a cost of control to `running`"
    if not survey.has_feedback and model.feedback is None:
        raise ProblemError(
            f"no feedback can be derived for {_named(model)}: the "
            f"Hamiltonian has no minimum in u. {remedy}"
        )
    if (still := ~survey.moves.any(axis=0)).any():
        raise ProblemError(
            f"{_named(model, still)} cannot be identified: it does not move the optimal feedback, "
            f"so trying other values of it changes nothing. {_LIKELIHOOD_ADVICE}"
        )
    if mode != "costs" and not survey.is_convex:
        raise ProblemError(
            f"{_named(model)} cannot be identified: the Hamiltonian does "
            f"not curve upwards in u, so no feedback is best. {remedy}"
        )
    if mode == "decision" and survey.misfit > 1e-3:
        raise ProblemError(
            "decision mode needs the feedback that minimises the critic's Hamiltonian, and "
            "`feedback` does not. Correct it, or leave it out to have it derived"
        )


def require_coverage(model: ParametricModel, layout: Layout, data: Transitions) -> None:
    """Refuse a basis that the data leave partly empty."""
    t = data.parameter_times
    smaller = "Use more data, a smaller Spline or Constant()"
    if len(t) < ROWS_PER_COEFFICIENT * layout.size:
        raise ProblemError(
            f"{_named(model)} cannot be identified from {len(t):,} "
            f"transitions: {layout.size} coefficient(s) need at least "
            f"{ROWS_PER_COEFFICIENT * layout.size:,}. {smaller}"
        )
    times = 1 + np.count_nonzero(np.diff(t) > 1e-7 * model.horizon)
    for name, basis in zip(model.names, layout.bases, strict=True):
        if times < min(basis.size, len(t) // 2):
            raise ProblemError(
                f"{name} cannot be identified as a {basis}: steps lie at only {times} different "
                "time(s). Use a Spline of at most that size, or Constant()"
            )
        counts = np.diff(piece_starts(t, model.horizon, basis.pieces))
        if counts.min() < ROWS_PER_COEFFICIENT:
            low, high = (counts.argmin() + np.arange(2)) * model.horizon / basis.pieces
            raise ProblemError(
                f"{name} cannot be identified as a {basis}: {counts.min()} transitions lie "
                f"between t = {low:g} and t = {high:g}, and each piece needs "
                f"{ROWS_PER_COEFFICIENT}. {smaller}, or shorten the model's horizon"
            )


def require_support(
    model: ParametricModel, layout: Layout, rows: np.ndarray, is_noise_known: np.ndarray
) -> None:
    """Refuse a coefficient that a handful of transitions decide.

    `rows` counts them by coefficient, and `is_noise_known` is by unknown.
    """
    needed = np.where(is_noise_known, _LEAST_DRIFT_SUPPORT, _LEAST_SUPPORT)[layout.owners]
    worst = np.argmin(rows / needed)
    if rows[worst] >= needed[worst]:
        return
    owner = layout.owners[worst]
    where, remedy = "", "Use more data from the states and controls at which it acts"
    if (size := layout.bases[owner].size) > 1:
        where = _near(model, rows[layout.owners == owner].argmin(), size)
        remedy += ", or give it a smaller Spline or Constant() in `basis`"
    raise ProblemError(
        f"{model.names[owner]} cannot be identified{where}: in effect it rests on "
        f"{np.floor(10 * rows[worst]) / 10:g} transition(s), and a band needs {needed[worst]}. "
        + remedy
    )


def _near(model: ParametricModel, coefficient: np.intp, size: int) -> str:
    return f" near t = {model.horizon * coefficient / (size - 1):.3g}"


def require_exploration(model: ParametricModel, survey: Survey, data: Transitions) -> None:
    """Refuse a log whose controls are a function of time and state."""
    if (blind := ~survey.moves[_varying_controls(data)].any(axis=0)).any():
        raise ProblemError(
            f"{_named(model, blind)} cannot be identified by exploration: the logged controls that "
            f"it moves hardly vary at a given time and state. {_LIKELIHOOD_ADVICE}"
        )


def _varying_controls(data: Transitions) -> np.ndarray:
    """Whether each control scatters about a plane through neighbouring (t, x)."""
    from scipy.spatial import KDTree

    steps = data.subsample_rows(_SEARCHED_ROWS).steps
    points, u = np.column_stack([steps.t, steps.x]), steps.u - np.median(steps.u, axis=0)
    points = points - np.median(points, axis=0)
    points = points / _spread(points)
    size = min(2 * points.shape[1] + 8, len(points))
    count = min(_NEIGHBOURHOODS, _SEARCHED_ROWS // size)
    centres = points[np.linspace(0, len(points) - 1, count).astype(int)]
    near = KDTree(points).query(centres, size)[1]
    offsets, values = (a[near] - a[near].mean(axis=1, keepdims=True) for a in (points, u))
    scatter = (values - offsets @ (np.linalg.pinv(offsets, rtol=1e-9) @ values)).std(axis=1)
    level = np.maximum(np.abs(u[near]).mean(axis=1), _spread(u))
    return np.mean(scatter > _LEAST_VARIATION * level, axis=0) > _LEAST_SHARE


def _spread(centred: np.ndarray) -> np.ndarray:
    spread = np.quantile(np.abs(centred), 0.75, axis=0)
    spread = np.where(spread > 0, spread, np.abs(centred).mean(axis=0))
    return np.where(spread > 0, spread, 1.0)


def require_rank(
    model: ParametricModel, layout: Layout, unseen: np.ndarray, is_decision: bool
) -> None:
    """Refuse if the estimating equation misses some direction. `unseen` is by coefficient."""
    if unseen.sum() < 0.5:
        return
    shares = np.bincount(layout.owners, unseen)
    involved = shares > 1e-3 * shares.max()
    if involved.sum() > 1:
        raise ProblemError(
            f"{_named(model, involved)} cannot be identified separately: only a combination of "
            "them shows in these data. Fix one, or learn the combination as one unknown"
            + ". Parameter mode may tell them apart"
            * is_decision
        )
    own = unseen[layout.owners == shares.argmax()]
    where = _near(model, own.argmax(), len(own)) if own.sum() < len(own) - 0.5 else ""
    raise ProblemError(
        f"{_named(model, involved)} cannot be identified{where}: the data do not respond to "
        "exploring it. Check that the controls vary there and that it moves the feedback at the "
        "model's `guess`, or use a smaller Spline or Constant()"
    )
