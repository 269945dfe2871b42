"""Saving and loading any result, through one format."""

import platform
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

from feynkac.core.archives import Archive, Place, check_writable
from feynkac.core.errors import ProblemError
from feynkac.core.identity import facts_of, require_same
from feynkac.core.options import Options
from feynkac.core.results import AbstractResult
from feynkac.saving.code import Code
from feynkac.saving.objects import Reader, Writer
from feynkac.saving.recipes import problem_of, recipe_of

PACKAGES = ("feynkac", "jax", "jaxlib", "numpy", "scipy", "equinox", "optax")


class _QuietWriter(Writer):
    def whole(self, item: Any) -> Any:
        """A `progress` function is no part of a result."""
        return super().whole(replace(item, progress=None) if isinstance(item, Options) else item)


def save(result: Any, path: Place, overwrite: bool) -> None:
    """See `AbstractResult.save`."""
    check_writable(path, overwrite)
    problem, method = result.problem, getattr(result, "method", None)
    code, options = Code(problem, method), getattr(result, "options", None)
    writer, recipe = _QuietWriter(code.address_of), recipe_of(problem)
    header = {
        "result": type(result).__name__,
        "method": repr(method),
        "options": options and vars(replace(options, progress=None)),
        "versions": {name: version(name) for name in PACKAGES}
        | {"python": platform.python_version()},
        "recipe": writer.written(recipe),
        "problem": None if recipe else writer.whole(problem),
        "facts": writer.written(facts_of(problem)),
        "root": writer.whole(result),
    }
    header["witness"] = writer.written(_witness(result) if code.uses_method else None)
    Archive("solution", header | {"objects": writer.objects}, writer.arrays).write(path, overwrite)


def load(path: Place, problem: Any = None, *, method: Any = None) -> Any:
    """The solution or fit that `save` wrote. Nothing in the file is run.

    Args:
        path: The file.
        problem: The problem that was solved. It is needed only if it holds Python functions, and
            is refused if it differs from the saved one.
        method: The method, needed only if it held your own network, optimiser or control variate.

    Raises:
        ProblemError: The file is damaged or newer, or belongs to a different problem.
    """
    archive = Archive.read(path, "solution")
    try:
        return _loaded(archive, problem, method, str(path))
    except ProblemError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ImportError, RecursionError) as why:
        raise ProblemError(f"{path} is not a solution that this release can read: {why}") from why


def _loaded(archive: Archive, problem: Any, method: Any, source: str) -> Any:
    header = archive.header

    def read(name: str, problem: Any = None) -> Any:
        code = Code(problem, method, source)
        return Reader(header["objects"], archive.arrays, code.given).read(header[name])

    facts, rebuilt = read("facts"), problem is None
    if rebuilt:
        problem = problem_of(read("recipe")) if header["recipe"] else read("problem")
    if "states" in facts and getattr(problem, "states", 0) is None:
        problem = problem.with_states(int(facts["states"]), source)
    require_same(facts, problem, source, rebuilt)
    result, witness = read("root", problem), read("witness")
    if not isinstance(result, AbstractResult):
        raise TypeError(f"it holds a {type(result).__name__}")
    if witness is not None:
        try:
            same = np.allclose(_witness(result), witness, 1e-4, 1e-4 * np.abs(witness).max())
        except TypeError, ValueError:
            same = False
        if not same:
            raise ProblemError(f"{source} was solved with another network or control variate")
    return result


def _witness(result: Any) -> Any:
    """A few values, which depend on all the code that the method brought."""
    problem = result.problem
    x0 = getattr(getattr(problem, "process", problem), "x0", None)
    if x0 is None:
        return None
    shares = np.linspace(0, 0.9, 4)
    return result.value(shares * problem.horizon, x0 + np.outer(shares, 0.1 * np.abs(x0) + 0.01))
