"""Telling whether two problems are the same, in another process and under another JAX."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun

from feynkac.core.errors import ProblemError
from feynkac.core.functions import UserFunction
from feynkac.core.precision import precision
from feynkac.core.training import DEFAULT_OPTIMISER
from feynkac.core.validation import summary

PROBES = 96
_TRACED = " as traced by JAX "

Facts = dict[str, np.ndarray]


def stated_class(problem: Any) -> Any:
    """The public class of a problem, which may also remember its file."""
    return next(cls for cls in type(problem).__mro__ if "<locals>" not in cls.__qualname__)


def parts(item: Any, address: str = "") -> Iterator[tuple[str, Any]]:
    """The numbers, words and functions that make a problem, each with its dotted address."""
    if dataclasses.is_dataclass(item) and not isinstance(item, UserFunction):
        cls = stated_class(item)
        yield address, cls.__name__
        item = {field.name: getattr(item, field.name) for field in dataclasses.fields(cls)}
    if isinstance(item, Mapping):
        for name, part in item.items():
            yield from parts(part, f"{address}.{name}".lstrip("."))
    elif item is not None:
        yield address, item


def own_code(method: Any) -> dict[str, Any]:
    """A method's options that are the user's code: an optimiser, networks, a control variate."""
    return {
        name: given
        for name, given in getattr(method, "__dict__", {}).items()
        if not (given is None or given is DEFAULT_OPTIMISER or np.isscalar(given))
    }


def facts_of(problem: Any) -> Facts:
    """Each number as it is, and each function by its program and its values at fixed points."""
    facts = {}
    x0 = getattr(getattr(problem, "process", problem), "x0", 0.0)
    for address, part in parts(problem):
        if isinstance(part, UserFunction):
            if part.programs:
                facts[f"{address}()"] = _probed(part, problem.parameters, problem.horizon, x0)
                operations, numbers = part.anatomy()
                traced = f"{address}(){_TRACED}{jax.__version__}"
                facts[f"{traced}: operations"] = np.frombuffer(operations, np.uint8)
                facts[f"{traced}: numbers"] = np.array([_summed(x) for x in numbers])
        elif isinstance(part, np.ndarray | np.number | int | float):
            facts[address] = np.asarray(part, float)
        else:
            facts[address or "kind"] = np.frombuffer(str(part).encode(), np.uint8)
    return facts


def require_same(saved: Facts, problem: Any, source: str, rebuilt: bool = False) -> None:
    """Refuse a problem that is not the one that `source` was made for, naming a difference.

    One that was `rebuilt` from the file's own recipe may be traced otherwise by a later release.
    """
    given = {name: x for name, x in facts_of(problem).items() if not (rebuilt and _TRACED in name)}
    for name in dict.fromkeys(["kind", *given, *saved]):
        ours, theirs = given.get(name), saved.get(name)
        if ours is None or theirs is None:
            if _TRACED in name:
                continue
        elif ours.shape == theirs.shape and _agree(ours, theirs, name):
            continue
        difference = f"{name} is {_shown(ours)} here, and was {_shown(theirs)}"
        if "()" in name:
            difference = f"the function {name.partition('()')[0]} differs"
        raise ProblemError(f"{source} belongs to a different problem: {difference}")


def _agree(ours: np.ndarray, theirs: np.ndarray, name: str) -> bool:
    """To rounding, which varies with the machine."""
    sizes = np.abs(theirs[np.isfinite(theirs)])
    typical = np.median(sizes) if sizes.size else 0.0
    tolerance = 1e-7 if name.endswith("()") else 1e-12
    slack = 0.0 if _TRACED in name else tolerance * typical
    return np.allclose(ours, theirs, tolerance, slack, equal_nan=True)


def _summed(array: np.ndarray) -> np.ndarray:
    """Two sums that any change would move, and that do not cancel."""
    finite = np.nan_to_num(array, posinf=1.0, neginf=-1.0)
    weights = 2 + _scattered(array.shape, 8)
    return np.array([np.sum(weights * (np.abs(finite) + k * finite / 2)) for k in (0, 1)])


def _shown(fact: np.ndarray | None) -> str:
    if fact is None:
        return "absent"
    return fact.tobytes().decode(errors="replace") if fact.dtype == np.uint8 else summary(fact)


def _scattered(shape: tuple[int, ...], salt: int) -> np.ndarray:
    """Numbers in [-1, 1] by a formula, since a generator's stream may change between releases."""
    return np.sin(salt + 0.618 * np.arange(1, np.prod(shape) + 1) ** 2).reshape(shape)


def _probed(function: UserFunction, parameters: Any, horizon: float, x0: Any) -> np.ndarray:
    named = [parameters[name] for name in function.keywords if name in parameters]
    program = function.programs[np.dtype(float)]
    reach, points = np.geomspace(1e-3, 30, PROBES), []
    for salt, (name, aval) in enumerate(
        zip(function.arguments, program.in_avals[len(named) :], strict=True)
    ):
        unit = _scattered((PROBES, *aval.shape), salt)
        unit[::3] = 0.9 * unit[::3, *[slice(1)] * aval.ndim] + 0.1 * unit[::3]  # All move together.
        point = unit * reach.reshape(-1, *[1] * aval.ndim)
        if name == "x":
            point = x0 + point * np.where(x0 == 0, 1, x0)
        point[::2] = np.abs(point[::2])
        points.append(horizon * np.abs(unit) if name == "t" else point)
    weights = 2 + _scattered(program.out_avals[0].shape, 9)
    with precision("float64"):
        return np.asarray(_weighted_values(function, named, points, weights))


@partial(jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0})
def _weighted_values(function: UserFunction, named: Any, points: Any, weights: Array) -> Array:
    run = jaxpr_as_fun(function.programs[np.dtype(float)])
    return jax.lax.map(lambda point: jnp.sum(weights * run(*named, *point)[0]), points)
