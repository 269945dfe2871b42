"""Everything that a formula can do.

Each operation takes the array library `xp` first: NumPy where all operands are constants, and
jax.numpy otherwise. Values are floating-point numbers, vectors or matrices; truth is 1 or 0.
"""

import importlib
import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from feynkac.core.errors import ProblemError


def _total_size(*operands: Any) -> int:
    return sum(np.size(operand) for operand in operands)


class Operation(NamedTuple):
    """`size` bounds the result's entries before any memory is spent on them."""

    apply: Callable[..., Any]
    operands: int = 1
    takes_more: bool = False
    size: Callable[..., int] = _total_size
    takes_count: bool = False


def _broadcast_size(*operands: Any) -> int:
    shapes = [np.shape(operand) for operand in operands]
    if {1, 2} <= {len(shape) for shape in shapes}:
        raise ProblemError(
            "a vector meets a matrix here, and could go with its rows or its columns. "
            "Write v[i] * M[i, j] for rows, or v[j] * M[i, j] for columns"
        )
    return math.prod(np.broadcast_shapes(*shapes))


def _elementwise(apply: Callable[..., Any], operands: int = 1, more: bool = False) -> Operation:
    return Operation(apply, operands, more, _broadcast_size)


def _library(name: str, operands: int = 1) -> Operation:
    return _elementwise(lambda xp, *given: getattr(xp, name)(*given), operands)


def _test(name: str, operands: int = 2) -> Operation:
    return _elementwise(lambda xp, *given: getattr(xp, name)(*given).astype(float), operands)


def _special(name: str) -> Operation:
    def apply(xp: Any, operand: Any) -> Any:
        library = importlib.import_module("scipy.special" if xp is np else "jax.scipy.special")
        return getattr(library, name)(operand)

    return Operation(apply)


def _extreme(overall: str, pairwise: str) -> Operation:
    def apply(xp: Any, first: Any, *others: Any) -> Any:
        if not others:
            return getattr(xp, overall)(first)
        return reduce(getattr(xp, pairwise), others, first)

    return _elementwise(apply, more=True)


def is_constant(value: Any) -> bool:
    """Whether `value` is known when the formula is traced."""
    return isinstance(value, np.ndarray | np.generic | float | int | slice | None)


def _is_whole(value: Any, bound: float) -> bool:
    return bool(np.all((np.abs(value) <= bound) & (value == np.round(value))))


def _whole(value: Any) -> Any:
    if not is_constant(value):
        raise ProblemError("an index or a size cannot depend on t, x, y, z or grad")
    if not _is_whole(value, 1e15):
        raise ProblemError("an index or a size must be a whole number")
    return np.asarray(value).astype(int)[()]


def _count(value: Any) -> int:
    if np.ndim(value) or _whole(value) < 1:
        raise ProblemError("a size must be one number, at least 1")
    return int(value)


def _power(xp: Any, base: Any, exponent: Any) -> Any:
    # Whole powers are products: quicker, and smooth at zero and below.
    if is_constant(exponent) and np.ndim(exponent) == 0 and _is_whole(exponent, 64):
        exponent = int(exponent)
    return xp.power(base, exponent)


def _norm(xp: Any, vector: Any) -> Any:
    # A plain square root would have a NaN derivative at the zero vector.
    square = xp.sum(vector**2)
    return xp.where(square == 0, 0.0, xp.sqrt(xp.where(square == 0, 1.0, square)))


def _cholesky(xp: Any, matrix: Any) -> Any:
    if np.ndim(matrix) != 2 or (xp is np and not np.allclose(matrix, matrix.T, atol=0)):
        raise ProblemError("cholesky needs a symmetric matrix")
    return xp.linalg.cholesky(matrix)


def _index(xp: Any, array: Any, *keys: Any) -> Any:
    if len(keys) > np.ndim(array):
        raise ProblemError(f"too many indices for a value of shape {np.shape(array)}")
    keys = tuple(key if isinstance(key, slice) else _whole(key) for key in keys)
    # JAX would clamp an index that is out of range, and any library a slice.
    for key, length in zip(keys, array.shape, strict=False):
        if isinstance(key, slice):
            fits = all(abs(end or 0) <= length for end in (key.start, key.stop))
            fits = fits and len(range(length)[key]) > 0
        else:
            fits = bool(np.all((-length <= key) & (key < length)))
        if not fits:
            raise ProblemError(
                f"the index is out of range or selects nothing: there are {length} entries, "
                f"numbered 0 to {length - 1}"
            )
    return array[keys]


def _indexed_size(array: Any, *keys: Any) -> int:
    picks = [np.shape(key) for key in keys if not isinstance(key, slice)]
    whole_axes = [
        length
        for axis, length in enumerate(np.shape(array))
        if axis >= len(keys) or isinstance(keys[axis], slice)
    ]
    return math.prod(np.broadcast_shapes(*picks)) * math.prod(whole_axes)


def _slice(xp: Any, *ends: Any) -> slice:
    return slice(*(None if end is None else int(_whole(end).item()) for end in ends))


def _filled(name: str, axes: int) -> Operation:
    return Operation(
        lambda xp, count: getattr(np, name)(_count(count), dtype=float),
        size=lambda count: _count(count) ** axes,
        takes_count=True,
    )


PRODUCT = Operation(
    lambda xp, a, b: xp.matmul(a, b),
    operands=2,
    size=lambda a, b: math.prod(np.shape(a)[:-1] + np.shape(b)[1:]),
)
WHERE = _elementwise(lambda xp, test, a, b: xp.where(test != 0, a, b), 3)
STACK = Operation(lambda xp, *items: xp.stack(items))
INDEX = Operation(_index, size=_indexed_size)
SLICE = Operation(_slice)
COORDINATES = _filled("arange", 1)
AS_COLUMN = Operation(lambda xp, vector: vector[:, None])
AS_ROW = Operation(lambda xp, vector: vector[None, :])

OPERATORS: dict[str, Operation] = {
    "Add": _library("add"),
    "Sub": _library("subtract"),
    "Mult": _library("multiply"),
    "Div": _library("divide"),
    "FloorDiv": _library("floor_divide"),
    "Mod": _library("mod"),
    "Pow": _elementwise(_power),
    "MatMult": PRODUCT,
    "UAdd": _library("positive"),
    "USub": _library("negative"),
    "Lt": _test("less"),
    "LtE": _test("less_equal"),
    "Gt": _test("greater"),
    "GtE": _test("greater_equal"),
    "Eq": _test("equal"),
    "NotEq": _test("not_equal"),
    "And": _test("logical_and"),
    "Or": _test("logical_or"),
    "Not": _test("logical_not"),
}
"""By the name of the operator's class in `ast`."""

_OF_ONE_ARGUMENT = [
    *("abs", "sign", "floor", "sqrt", "exp", "expm1", "log", "log1p"),
    *("sin", "cos", "tan", "arctan", "sinh", "cosh", "tanh"),
    *("sum", "mean", "prod", "cumsum", "sort", "transpose"),
]

FUNCTIONS: dict[str, Operation] = {
    **{name: _library(name) for name in _OF_ONE_ARGUMENT},
    "max": _extreme("max", "maximum"),
    "min": _extreme("min", "minimum"),
    "maximum": _library("maximum", 2),
    "minimum": _library("minimum", 2),
    "clip": _library("clip", 3),
    "where": WHERE,
    "normal_cdf": _special("ndtr"),
    "normal_pdf": Operation(lambda xp, a: xp.exp(-(a**2) / 2) / math.sqrt(2 * math.pi)),
    "sigmoid": _special("expit"),
    "logsumexp": _special("logsumexp"),
    "norm": Operation(_norm),
    "dot": PRODUCT,
    "outer": Operation(
        lambda xp, a, b: xp.outer(a, b), 2, size=lambda a, b: np.size(a) * np.size(b)
    ),
    "diag": Operation(lambda xp, a: xp.diag(a), size=lambda a: len(a) ** 2),
    "cholesky": Operation(_cholesky),
    "concat": Operation(
        lambda xp, *parts: xp.concatenate([xp.atleast_1d(part) for part in parts]), takes_more=True
    ),
    "ones": _filled("ones", 1),
    "zeros": _filled("zeros", 1),
    "eye": _filled("eye", 2),
}
