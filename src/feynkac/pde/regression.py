"""The default method's numerical choices."""

from dataclasses import dataclass

from feynkac.core import validation
from feynkac.pde.methods import AbstractMethod


@dataclass(frozen=True, repr=False)
class Regression(AbstractMethod):
    """Learn a surface by regression along paths, correct it by Monte Carlo, and audit the rest.

    Args:
        width: Units in each of the network's two hidden layers.
        learning_rate: The optimiser's largest step.
        training_steps: A fixed length of training. By default training goes on while it is the
            cheapest way to the tolerance.
        optimiser, control_variate: See `AbstractMethod`.
    """

    width: int = 48
    learning_rate: float = 0.02
    training_steps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.whole_number("width", self.width, 2, 1024)
        validation.positive("learning_rate", self.learning_rate)
        if self.training_steps is not None:
            validation.whole_number("training_steps", self.training_steps, 0, 10**8)
