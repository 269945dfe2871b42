"""From observed transitions to a `Fit`: estimation, the baseline, and the tests of the model."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from feynkac.core.errors import ConvergenceWarning, DivergenceError, ProblemError, warn
from feynkac.learning import identification
from feynkac.learning.bases import Layout
from feynkac.learning.calibration import calibrate_bands, diagnose_residuals
from feynkac.learning.curves import Curves
from feynkac.learning.estimator import MAX_PASSES, Estimator
from feynkac.learning.fit import Fit
from feynkac.learning.likelihood import Likelihood, cautious_start
from feynkac.learning.model import ParametricModel
from feynkac.learning.residuals import compute_residuals
from feynkac.learning.schemes import choose_ensemble, convert_to_euler, is_euler_more_likely
from feynkac.learning.survey import Survey
from feynkac.learning.transitions import (
    Transitions,
    UndefinedError,
)

_BASELINE_PASSES = 20


def fit_transitions(
    model: ParametricModel,
    layout: Layout,
    data: Transitions,
    mode: str,
    estimator: Estimator,
    survey: Survey,
    is_scheme_fixed: bool,
) -> Fit:
    """The fit, starting from the estimator's coefficients.

    Unless `is_scheme_fixed`, data that are evidently Euler steps are fitted as such. Decision mode
    does not trust the model, so it cannot tell.
    """
    fit, data = _fit_scheme(model, layout, data, mode, estimator, survey)
    is_scheme_open = not is_scheme_fixed and mode != "decision"
    if is_scheme_open and is_euler_more_likely(model, data, survey, fit.likelihood or fit):
        with suppress(ProblemError, DivergenceError):
            euler_fit, _ = _fit_scheme(
                model, layout, convert_to_euler(data), mode, estimator, survey
            )
            fit = euler_fit if euler_fit.has_valid_bands else fit
    for message in fit.diagnostics:
        warn(message, UserWarning if fit.converged else ConvergenceWarning)
    return fit


def _fit_scheme(
    model: ParametricModel,
    layout: Layout,
    data: Transitions,
    mode: str,
    estimator: Estimator,
    survey: Survey,
) -> tuple[Fit, Transitions]:
    """The fit, and the data with the ensemble that it needed, if any."""
    identification.require_coverage(model, layout, data)
    details: dict[str, Any] = {}
    search = estimator
    if mode == "likelihood":
        search = Likelihood(model, layout, estimator.coefficients, MAX_PASSES)
    try:
        estimate = search.finish(data, survey)
        if ensemble := choose_ensemble(model, data, estimate.curves):
            data = replace(data, ensemble=ensemble)
            estimate = search.finish(data, survey)
        _require_guessed_side(model, survey, estimate.curves)
    except (ProblemError, DivergenceError) as error:
        # A corrupt row can cause any of these failures, and is then the cause to name.
        with suppress(UndefinedError):
            compute_residuals(model, layout, data, search.coefficients).require_no_gross_outliers()
        raise error
    baseline = estimate if mode == "likelihood" else None
    if baseline is None:
        details["idle"], details["curvatures"] = estimator.get_exploration_summary()
        start = cautious_start(estimate.curves, model.scale)
        try:
            baseline = Likelihood(model, layout, start, _BASELINE_PASSES).finish(data, survey)
            _require_guessed_side(model, survey, baseline.curves)
        except (ProblemError, DivergenceError) as error:
            baseline, details["no_likelihood_reason"] = None, str(error)

    # The tests' null distributions assume the efficient estimate.
    residuals = compute_residuals(model, layout, data, (baseline or estimate).curves.coefficients)
    contradiction, notes = diagnose_residuals(
        residuals, mode != "decision", bool(survey.in_diffusion.any())
    )
    curves, basis_message = calibrate_bands(estimate, residuals)
    if contradiction := contradiction or basis_message:
        notes = (f"the data contradict the model, so the bands are infinite: {contradiction}",)
    curves = replace(curves, has_valid_bands=not contradiction)
    if baseline is estimate:
        details["likelihood"] = curves
    elif baseline is not None:
        baseline_curves, basis_message = calibrate_bands(baseline, residuals)
        is_valid = not (contradiction or basis_message)
        details["likelihood"] = replace(baseline_curves, has_valid_bands=is_valid)
    starts = data.steps.x[data.steps.t <= 0]
    fit = Fit(
        **vars(curves),
        model=model,
        mode=mode,
        episodes=data.episodes,
        converged=estimate.is_converged and not contradiction,
        transitions=len(data.rows),
        x0=starts[0].copy() if len(starts) and (starts == starts[0]).all() else None,
        scheme=data.scheme,
        diagnostics=notes,
        **details,
    )
    return fit, data


def _require_guessed_side(model: ParametricModel, survey: Survey, curves: Curves) -> None:
    """Where the data cannot tell a sign, the guess does; so the curve must not leave its side."""
    values = curves.parameter(np.linspace(0, model.horizon, 201)) * model.guess
    for mirror in survey.mirrors:
        if (values[:, mirror].sum(axis=1) <= 0).any():
            names = " and ".join(np.array(model.names)[mirror])
            raise ProblemError(
                f"the sign of {names} cannot be identified: the estimate crosses to the side "
                "opposite its `guess`. Learn a logarithm by writing exp(beta), or guess nearer"
            )
