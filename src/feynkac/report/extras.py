"""The figures that PDEs and FBSDEs give on request: the surface's error, and the gradient."""

from typing import Any

import numpy as np

from feynkac.core.estimates import Estimate
from feynkac.core.validation import summary
from feynkac.report.summary import Report, is_held, with_error


def add_surface(result: Report, solution: Any, value_name: str, z_name: str) -> None:
    """The uncorrected value, and how far the learned surface errs."""
    start, errors = solution.network_value, solution.surface_error
    result.add("network", f"{summary(start)} before correction", network_value=start)
    result.add(
        "surface",
        f"errs by {errors.value:.2%} in {value_name} and {errors.z:.2%} in {z_name}, along paths",
        surface_error={"value": errors.value, "z": errors.z},
    )


def add_gradient(result: Report, solution: Any, label: str) -> None:
    """The corrected gradient at the start."""
    result.fields["gradient"] = with_error(solution.initial_gradient)
    add_entries(result, label, solution.initial_gradient)


def add_entries(result: Report, label: str, estimate: Estimate, note: str = "") -> None:
    """A line for each entry of an array."""
    for index in np.ndindex(estimate.value.shape):
        result.add(f"{label}{list(index)}", f"{estimate.entry(index)}{note}")


def held_gradient(solution: Any) -> Estimate | None:
    """The corrected gradient at the start, if it has been worked out."""
    return solution.initial_gradient if is_held(solution, "initial_gradient") else None
