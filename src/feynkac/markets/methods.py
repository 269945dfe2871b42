"""What every market method has in common. A method supplies a loss and its batches."""

import abc
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, get_args

import numpy as np
import optax

from feynkac.core.errors import ProblemError, suggestion
from feynkac.core.training import DEFAULT_OPTIMISER, Draw, Loss
from feynkac.fbsde.methods import check_training_options, options_text
from feynkac.markets.guide import ControlVariate, Guide
from feynkac.markets.market import Market
from feynkac.markets.simulation import Game
from feynkac.markets.timetable import Timetable


class Task(NamedTuple):
    """A round of training.

    `game` plays the present field. `timetables` starts with that of the problem asked; if that is
    in continuous time, those of the certifying games follow. Losses are shares of `costs`.
    """

    game: Game
    guide: Guide
    timetables: tuple[Timetable, ...]
    costs: float
    rng: np.random.Generator


@dataclass(frozen=True, kw_only=True, repr=False)
class AbstractMarketMethod(abc.ABC):
    """The options of every market method.

    Args:
        control_variate: the analytic solution that the network corrects. `"stationary"` is the
            quadratic equilibrium with the same volume, bent to the stationary power-cost solution;
            `"quadratic"` leaves out the bending; `"small-cost"` is the expansion to order 1; and
            `"frictionless"`, order 0, leaves everything to the network.
        width: of the network's hidden layers.
        iterations: training steps in the first round. Later rounds follow if they are needed.
        batch_size: by default, smaller for larger markets.
        learning_rate: the peak rate of the built-in optimiser, SOAP, in the first round.
        optimiser: an Optax optimiser. Its updates are applied unscaled, so its own learning rate
            replaces `learning_rate`.
    """

    rolls: ClassVar[bool] = False
    """Whether it rolls Y forward. If so it learns Z too, and runs even where a formula is exact."""

    control_variate: ControlVariate = "stationary"
    width: int = 32
    iterations: int = 800
    batch_size: int | None = None
    learning_rate: float = 0.01
    optimiser: optax.GradientTransformation | None = DEFAULT_OPTIMISER

    def __post_init__(self) -> None:
        known = get_args(ControlVariate)
        if self.control_variate not in known:
            raise ProblemError(
                f"control_variate must be one of {', '.join(known)}; got "
                f"{self.control_variate!r}. {suggestion(str(self.control_variate), known)}"
            )
        check_training_options(self)

    def check(self, market: Market) -> None:  # noqa: B027
        """Refuse a market that the method is unsound for."""

    @property
    @abc.abstractmethod
    def loss(self) -> Loss:
        """A module-level function of the network and a batch."""

    @abc.abstractmethod
    def batches(self, task: Task) -> Draw:
        """A function of the weights and the step that gives the next batch for `loss`."""

    def example(self, task: Task) -> Any:
        """A batch of the right shapes, made without running anything compiled."""
        return self.batches(task)(None, 0)

    def __repr__(self) -> str:
        return options_text(self)


def require_exogenous(market: Market, method: str, reason: str) -> None:
    """Refuse a market with a dividend."""
    if market.dividend:
        raise ProblemError(
            f"method {method} needs an exogenous volatility, since {reason}; got a market with a "
            "dividend. Use CertificateDescent"
        )
