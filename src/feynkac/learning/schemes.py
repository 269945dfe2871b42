"""Choosing, from the data, how a transition's moments are computed."""

from dataclasses import replace

import numpy as np

from feynkac.core.errors import DivergenceError, ProblemError
from feynkac.learning.curves import Curves
from feynkac.learning.likelihood import Likelihood
from feynkac.learning.model import ParametricModel
from feynkac.learning.moments import compute_moments
from feynkac.learning.path_ensemble import choose_substep_count
from feynkac.learning.residuals import compute_residuals
from feynkac.learning.survey import Survey
from feynkac.learning.transitions import (
    EnsembleOptions,
    Transitions,
    UndefinedError,
    get_max_row_count,
)

_NONLINEARITY_ROW_COUNT, _COMPARISON_ROW_COUNT = 2048, 20_000
_MAX_COMPARISON_PASSES = 10
_MIN_LOG_LIKELIHOOD_RATIO, _MIN_Z_SCORE = 4.0, 3.0
_SEARCH_FAILURES = (ProblemError, DivergenceError, UndefinedError)


def choose_ensemble(
    model: ParametricModel, data: Transitions, curves: Curves
) -> EnsembleOptions | None:
    """The options of a simulation, if the moment closure would bias the estimate."""
    if data.scheme == "euler":
        return None
    sample = data.subsample_rows(min(_NONLINEARITY_ROW_COUNT, get_max_row_count(model, data.rows)))
    beta = curves.layout.evaluate(curves.coefficients, sample.parameter_times / model.horizon)
    covariances = compute_moments(model, beta, sample).values[:, 1:]
    substep_count = choose_substep_count(model, beta, sample.rows, covariances, len(data.rows))
    errors = np.sqrt(curves.covariance.diagonal()) + 1e-6 * np.abs(curves.coefficients)
    steps = [errors[curves.layout.owners == index].min() for index in range(model.unknowns)]
    return EnsembleOptions(substep_count, np.array(steps)) if substep_count else None


def convert_to_euler(data: Transitions) -> Transitions:
    return replace(data, scheme="euler", ensemble=None).sort_rows()


def is_euler_more_likely(
    model: ParametricModel, data: Transitions, survey: Survey, curves: Curves
) -> bool:
    """Vuong's test that Euler steps fit the data better than samples of the SDE do.

    Many environments take one Euler step per action. `curves` is the continuous scheme's estimate,
    and all rows are compared if they contradict it.
    """
    sample = data.subsample_rows(_COMPARISON_ROW_COUNT) if curves.has_valid_bands else data
    sample = replace(sample, row_numbers=np.arange(len(sample.rows)))
    differences = np.zeros(len(sample.rows))
    for sign, candidate in ((1, convert_to_euler(sample)), (-1, sample)):
        search = Likelihood(model, curves.layout, curves.coefficients, _MAX_COMPARISON_PASSES)
        try:
            coefficients = search.find_maximum(candidate, survey)
            residuals = compute_residuals(model, curves.layout, candidate, coefficients)
        except _SEARCH_FAILURES:
            return False
        differences[candidate.row_numbers] += sign * residuals.compute_log_likelihoods()
    error = differences.std() * np.sqrt(len(differences))
    return bool(differences.sum() > max(_MIN_LOG_LIKELIHOOD_RATIO, _MIN_Z_SCORE * error))
