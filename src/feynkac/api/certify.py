"""The entry point for certifying a candidate, however it was found."""

from typing import Any

from feynkac.api.kinds import function_at, kind_of
from feynkac.core.errors import ProblemError
from feynkac.core.options import Options


def certify(problem: Any, candidate: Any, *, steps: int | None = None, seed: int = 0) -> Any:
    """Proven bounds from any candidate, for a problem with a stated number of time steps.

    A bad candidate gives wide bounds. They hold at 99% Monte Carlo confidence, under the
    hypotheses that they list.

    Args:
        problem: A `SemilinearPDE`, `ControlProblem`, `Game` or `Market`.
        candidate: A solution, or a `jax.numpy` function of one point. For a PDE that is a value
            function of `(t, x)`; for a control problem or a game, a policy of `(t, x)`. For a
            market it is a trading rule of `(t, positions, w)`, whose rates must sum to zero; the
            bound is against the return that the rule implies.
        steps: The number of time steps of the certified problem. By default it is chosen from the
            problem, or is that of a solution's own certificate.
        seed: Fixes the paths.

    Raises:
        ProblemError: The input is bad, or the problem lacks the structure that a bound needs.
    """
    options = Options(steps=steps, seed=seed)
    certifier = kind_of(problem).certifier
    if certifier is None:
        raise ProblemError(f"no proven bound is known for a {type(problem).__name__}")
    return function_at(certifier)(problem, candidate, options)
