"""The entry point for putting an error bar on a value function that was trained elsewhere."""

from typing import Any

from feynkac.api.kinds import function_at, kind_of
from feynkac.core.errors import ProblemError
from feynkac.core.estimates import Estimate
from feynkac.core.options import Options


def audit(
    problem: Any,
    value_function: Any,
    *,
    rtol: float = 1e-3,
    atol: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    effort: float = 1.0,
) -> Estimate:
    """v(0, x0) with a 95% error bar, from the correction and audit of any approximate solution.

    The estimate is of the true value, so its distance from `value_function(0, x0)` is that
    function's error. A poor function costs time, not honesty: a network is then trained to help.

    Args:
        problem: A `SemilinearPDE`.
        value_function: A `jax.numpy` function v(t, x) of one point, or a solution.
        rtol, atol, steps, seed, effort: As for `solve`.

    Raises:
        ProblemError: The input is bad, or no error bar exists for this kind of problem.
    """
    options = Options(rtol, atol, steps, seed, effort)
    if kind_of(problem).name != "pde":
        raise ProblemError(
            "problem must be a SemilinearPDE, since the correction needs an equation that is "
            f"linear in the Hessian; got {type(problem).__name__}"
        )
    return function_at("pde.solver:audit_pde")(problem, value_function, options)
