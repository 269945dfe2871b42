"""The options of Ji, Peng, Peng and Zhang's algorithms, which FBSDEs and markets both accept."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

import optax

from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.core.training import DEFAULT_OPTIMISER


@dataclass(frozen=True, kw_only=True, repr=False)
class AbstractRolloutMethod:
    """Roll Y forward along simulated paths, and train on how far it misses.

    Args:
        control_variate: What the network corrects. 0 or 1 is the asymptotic expansion of that
            order, None is none, and "auto" picks the best. For an FBSDE it may be a function of
            (t, x) that approximates Y; for a market, the name of any of its control variates.
        second_order: Whether Y's steps carry the second-order martingale term, besides Z dW.
        width: Units in each hidden layer.
        iterations: Training steps in the first round. Later rounds follow if they are needed.
        batch_size: Paths in each training step. By default it follows the problem's size.
        learning_rate: The peak rate of the built-in optimiser, SOAP, in the first round.
        optimiser: An Optax optimiser. Its updates are applied unscaled, so its own learning rate
            replaces `learning_rate`.
    """

    feedback: ClassVar[bool]
    """Whether the learned field steers X, and not the Y that is rolled forward."""

    control_variate: Any = "auto"
    second_order: bool = True
    width: int = 32
    iterations: int = 600
    batch_size: int | None = None
    learning_rate: float = 0.01
    optimiser: optax.GradientTransformation | None = DEFAULT_OPTIMISER

    def __post_init__(self) -> None:
        given = self.control_variate
        is_order = type(given) is int and given in {0, 1}
        if not (given is None or is_order or isinstance(given, str) or callable(given)):
            raise ProblemError(
                f"control_variate must be 'auto', None, 0, 1, a name or a function; got {given!r}"
            )
        if not isinstance(self.second_order, bool):
            raise ProblemError(f"second_order must be True or False; got {self.second_order!r}")
        check_training_options(self)

    def __repr__(self) -> str:
        return options_text(self)


@dataclass(frozen=True, kw_only=True, repr=False)
class FeedbackBSDE(AbstractRolloutMethod):
    """Algorithm 2, the default for FBSDEs: a learned field u(t, x) steers X.

    The loss is E [|Y_T - g(X_T)|^2 + mean over t of |Y_t - u(t, X_t)|^2].
    See `AbstractRolloutMethod` for the options.
    """

    feedback = True


@dataclass(frozen=True, kw_only=True, repr=False)
class ShootingBSDE(AbstractRolloutMethod):
    """Algorithm 1: Y starts at a learned value and steers X itself. It fails at long horizons.

    The loss is E |Y_T - g(X_T)|^2. The surface u(t, x) is fitted to the Y that results.
    See `AbstractRolloutMethod` for the options.
    """

    feedback = False


def check_training_options(method: Any) -> None:
    """Refuse a bad `width`, `iterations`, `batch_size`, `learning_rate` or `optimiser`."""
    validation.width(method.width)
    validation.whole_number("iterations", method.iterations, 1, 10_000_000)
    validation.positive("learning_rate", method.learning_rate)
    validation.optional_whole_number("batch_size", method.batch_size, 1, 65_536)
    optimiser = method.optimiser
    if not (optimiser is None or isinstance(optimiser, optax.GradientTransformation)):
        raise ProblemError(
            "optimiser must be an Optax optimiser, such as optax.adam(0.01); "
            f"got {type(optimiser).__name__}"
        )


def get_descent_options(method: Any, learning_rate: float) -> dict[str, Any]:
    """Return the `optimiser` and `learning_rate` arguments of `core.training.train`.

    `learning_rate` scales only the built-in optimiser: a user's optimiser has its own.
    """
    if method.optimiser is None or method.optimiser is DEFAULT_OPTIMISER:
        return {"optimiser": DEFAULT_OPTIMISER, "learning_rate": learning_rate}
    return {"optimiser": method.optimiser, "learning_rate": None}


def options_text(method: Any) -> str:
    """A method's name and options, without its optimiser."""
    shown = {f.name: getattr(method, f.name) for f in fields(method) if f.name != "optimiser"}
    options = (f"{name}={'<function>' if callable(v) else repr(v)}" for name, v in shown.items())
    return f"{type(method).__name__}({', '.join(options)})"
