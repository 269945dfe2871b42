"""The one entry point for solving."""

from os import PathLike
from typing import Any

from feynkac.api.kinds import function_at, kind_of
from feynkac.api.resuming import Job, resume_job
from feynkac.core.archives import Place
from feynkac.core.errors import ProblemError
from feynkac.core.history import Progress
from feynkac.core.memory import convert_memory_errors
from feynkac.core.options import Options


def solve(
    problem: Any,
    method: Any = None,
    *,
    rtol: float = 1e-3,
    atol: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    effort: float = 1.0,
    dtype: str = "float32",
    progress: Progress = None,
    warm_start: Any = None,
    checkpoint: Place | None = None,
) -> Any:
    """Solve a problem until `error <= atol + rtol * |value|`.

    Args:
        problem: What to solve.
        method: The numerical choices. Each kind of problem has a default.
        rtol: The relative tolerance on the 95% error bar. For a market, also on the summed
            epsilon, as a share of the trading and tracking costs that the agents bear.
        atol: The absolute tolerance. By default it follows the problem's own scale, so that a
            value near zero ends too.
        steps: Answer for a named scheme with this many time steps, not for continuous time.
        seed: Fixes every random number, and so the result.
        effort: Multiplies the caps on work. If a cap comes before the tolerance, `converged` is
            false and a `ConvergenceWarning` is given.
        dtype: "float32" or "float64". Where float32 would spoil the answer, float64 is used.
        progress: True to print progress to stderr, or a function that receives each record.
        warm_start: A solution of a nearby problem to start from. With the same problem and a
            smaller tolerance, it tightens that solution.
        checkpoint: A file that keeps the work as it is done. If it exists, the solve goes on from
            it, to the result of an uninterrupted run.

    Raises:
        ProblemError: The input is bad.
        DivergenceError: The computation left the finite numbers.
    """
    options = Options(rtol, atol, steps, seed, effort, dtype, progress)
    kind = kind_of(problem)
    kind.check_method(method)
    if isinstance(warm_start, str | PathLike):
        raise ProblemError("warm_start must be a solution; to read a saved one, use fk.load(path)")
    with convert_memory_errors(), resume_job(Job(problem, method, options, warm_start), checkpoint):
        return function_at(kind.solver)(problem, method, options, warm_start)
