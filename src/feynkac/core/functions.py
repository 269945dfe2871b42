"""Users' functions: their named parameters, and checks that JAX can trace them."""

import hashlib
import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, jaxpr_as_fun

from feynkac.core.compiling import release_programs_if_many
from feynkac.core.errors import ProblemError, suggestion
from feynkac.core.indexing import check_indices
from feynkac.core.jaxprs import constants_of, in_one_precision, with_own_constants
from feynkac.core.precision import precision
from feynkac.core.validation import finite_array, summary

Parameters = Mapping[str, Any]
Shape = tuple[int, ...]

_WIDEST = np.dtype("float64")
_NUMPY_ADVICE = "calls NumPy or math on a traced value. Write jax.numpy: jnp.exp(x) for np.exp(x)"
_ADVICE = {
    jax.errors.TracerBoolConversionError: (
        "uses a traced value in a Python `if`, `and`, `or`, `max` or `min`. Write "
        "jnp.where(condition, a, b), jnp.maximum(a, b) or jnp.minimum(a, b) instead"
    ),
    jax.errors.TracerArrayConversionError: _NUMPY_ADVICE,
    jax.errors.ConcretizationTypeError: _NUMPY_ADVICE,
    jax.errors.NonConcreteBooleanIndexError: (
        "indexes with a traced mask. Write jnp.where(mask, x, 0) instead of x[mask]"
    ),
}


@dataclass(frozen=True, eq=False, repr=False)
class UserFunction:
    """A function of one point that receives the parameters it names as keyword-only arguments."""

    name: str
    arguments: tuple[str, ...]
    function: Callable[..., Any]
    keywords: tuple[str, ...]
    required: tuple[str, ...]
    programs: Mapping[np.dtype, Jaxpr] = field(default_factory=dict)
    fingerprint: bytes = b""
    traced_parameters: tuple[str, ...] = ()
    """The parameters that `programs` take, before the arguments."""

    @classmethod
    def of(cls, name: str, arguments: Sequence[str], function: Any) -> UserFunction:
        """Wrap `function`, which must accept the positional `arguments`."""
        if isinstance(function, UserFunction):
            return function
        usage = f"{name} must be a function of ({', '.join(arguments)})"
        if not callable(function):
            raise ProblemError(f"{usage}; got {type(function).__name__}")
        signature = inspect.signature(function)
        named = [p for p in signature.parameters.values() if p.kind is p.KEYWORD_ONLY]
        required = tuple(p.name for p in named if p.default is p.empty)
        try:
            signature.bind(*arguments, **dict.fromkeys(required))
        except TypeError:
            raise ProblemError(
                f"{usage}, with any parameters after a `*`; got a function of {signature}"
            ) from None
        return cls(name, tuple(arguments), function, tuple(p.name for p in named), required)

    def __call__(self, parameters: Parameters, *arguments: Any) -> Array:
        named = {name: parameters[name] for name in self.keywords if name in parameters}
        if not self.programs:
            result = jnp.asarray(self.function(*arguments, **named))
            if jnp.iscomplexobj(result):
                raise ProblemError(f"{self} must return real numbers; got {result.dtype}")
            return result.astype(float)
        inputs = [jnp.asarray(x, dtype=float) for x in (*named.values(), *arguments)]
        return jaxpr_as_fun(self.programs[jnp.result_type(float)])(*inputs)[0]

    def frozen(self, parameters: Parameters, *shapes: Shape) -> UserFunction:
        """The function as it is now, traced for arguments of these shapes.

        Compiled programs are cached by function. Without this, a function that reads a variable
        which has since changed would silently keep its old value in the next problem.
        """
        for name in self.required:
            if name not in parameters:
                raise ProblemError(
                    f"{self} needs the parameter {name!r}, which is not in `parameters`. "
                    + suggestion(name, parameters)
                )
        for name, p in list(inspect.signature(self.function).parameters.items())[len(shapes) :]:
            if name in parameters and p.kind is p.POSITIONAL_OR_KEYWORD:
                raise ProblemError(
                    f"{self} would keep its default for {name!r}: a function receives only the "
                    "parameters that it names after a `*`"
                )
        names = tuple(name for name in self.keywords if name in parameters)
        inputs = [*(np.shape(parameters[name]) for name in names), *shapes]
        if self.programs and (self.traced_parameters, self._input_shapes) == (names, inputs):
            return self
        return self._trace(names, inputs)

    @property
    def _input_shapes(self) -> list[Shape]:
        return [x.shape for x in self.programs[_WIDEST].in_avals]

    def _trace(self, names: tuple[str, ...], inputs: list[Shape]) -> UserFunction:
        # Every new function leads to new compiled programs.
        release_programs_if_many()
        live = replace(self, programs={})

        def call(*given: Array) -> Array:
            return live(dict(zip(names, given, strict=False)), *given[len(names) :])

        programs = {}
        for dtype in (np.dtype("float32"), _WIDEST):
            try:
                with precision(dtype.name):
                    zeros = (np.zeros(shape, dtype) for shape in inputs)
                    # A new function each time, so that no cache keeps the first trace alive.
                    programs[dtype] = with_own_constants(jax.make_jaxpr(partial(call))(*zeros))
                    programs[dtype] = in_one_precision(programs[dtype], dtype)
                    if dtype == _WIDEST:
                        check_indices(programs[dtype])
            except ProblemError:
                raise
            except Exception as error:
                raise ProblemError(
                    f"{self} {self._diagnosis(error, inputs[len(names) :])}"
                ) from error
        digest = hashlib.sha256(str(programs[_WIDEST]).encode())
        for constant in constants_of(programs[_WIDEST]):
            digest.update(constant.tobytes())
        return replace(
            self, programs=programs, fingerprint=digest.digest(), traced_parameters=names
        )

    def check_unchanged(self) -> None:
        """Refuse a frozen function that would now be traced to another program."""
        self._retrace(self._input_shapes)

    def _retrace(self, inputs: list[Shape]) -> UserFunction:
        traced = self._trace(self.traced_parameters, inputs)
        if traced.fingerprint != self.fingerprint:
            raise ProblemError(
                f"{self} no longer traces to the program of its problem: a variable that it reads, "
                "or the version of JAX, has changed. Build the problem again, and pass values "
                "that vary as `parameters`"
            )
        return traced

    def __deepcopy__(self, memo: dict[int, Any]) -> UserFunction:
        return self

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Traced programs cannot be pickled, so the function is traced again when it is read."""
        if not self.programs:
            return super().__reduce_ex__(protocol)
        self.check_unchanged()
        return UserFunction._retrace, (replace(self, programs={}), self._input_shapes)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, UserFunction)
            and (self.name, self.fingerprint) == (other.name, other.fingerprint)
            and self.function == other.function
        )

    def __hash__(self) -> int:
        return hash((self.name, self.fingerprint))

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.arguments)})"

    def anatomy(self) -> tuple[bytes, list[np.ndarray]]:
        """A digest of a frozen function's operations, and its numbers, which vary by rounding."""
        program = self.programs[_WIDEST]
        operations = re.sub(r"-?\d[\d.e+-]*(?=:f\d+\[)", "", str(program))
        numbers = [np.asarray(c, float) for c in constants_of(program, literals=True)]
        return hashlib.sha256(operations.encode()).digest(), numbers

    def shape(self, parameters: Parameters, *shapes: Shape) -> Shape:
        """The result's shape for arguments of these shapes, found without computing anything."""
        return self.frozen(parameters, *shapes).programs[_WIDEST].out_avals[0].shape

    def require_shape(
        self, expected: Collection[Shape], parameters: Parameters, *shapes: Shape
    ) -> UserFunction:
        """The frozen function, which is refused unless it returns an `expected` shape."""
        frozen = self.frozen(parameters, *shapes)
        found = frozen.shape(parameters, *shapes)
        if found not in expected:
            wanted = " or ".join(f"shape {s}" if s else "one number" for s in expected)
            raise ProblemError(f"{self} must return {wanted}; got shape {found}")
        return frozen

    def _diagnosis(self, error: Exception, shapes: Sequence[Shape]) -> str:
        for kind, advice in _ADVICE.items():
            if isinstance(error, kind):
                return advice
        given = ", ".join(f"{a} of shape {s}" for a, s in zip(self.arguments, shapes, strict=True))
        reason = str(error).partition("\n")[0]
        return f"fails on {given}: {type(error).__name__}: {reason}"


def checked_parameters(parameters: Any) -> dict[str, np.ndarray]:
    """Named numbers and arrays, as float64."""
    if parameters is None:
        return {}
    if not isinstance(parameters, Mapping) or not all(isinstance(n, str) for n in parameters):
        raise ProblemError(f"parameters must map names to numbers; got {parameters!r}")
    return {name: finite_array(f"parameter {name!r}", v) for name, v in parameters.items()}


def changed_parameters(parameters: Parameters, changes: Parameters) -> dict[str, np.ndarray]:
    """`parameters` with some of them replaced."""
    for name in changes:
        if name not in parameters:
            raise ProblemError(f"there is no parameter {name!r}. {suggestion(name, parameters)}")
    return checked_parameters({**parameters, **changes})


def shown_parameters(parameters: Parameters) -> list[str]:
    """The first few, as "name=value", for a problem's `repr`."""
    return [f"{name}={summary(value)}" for name, value in list(parameters.items())[:8]]
