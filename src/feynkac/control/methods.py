"""The numerical choices for control problems."""

from dataclasses import dataclass

from feynkac.core import validation


@dataclass(frozen=True)
class _AbstractControlMethod:
    width: int = 48
    learning_rate: float = 0.015
    training_steps: int | None = None

    def __post_init__(self) -> None:
        validation.width(self.width)
        validation.positive("learning_rate", self.learning_rate)
        validation.optional_whole_number("training_steps", self.training_steps, 1, 10**8)


@dataclass(frozen=True)
class PolicyIteration(_AbstractControlMethod):
    """Policy iteration on the HJB equation, the default. It has no time-step bias.

    A critic minimises the residual of the policy's equation on the policy's own paths, while the
    policy descends the critic's Hamiltonian.

    Args:
        width: Units in each hidden layer.
        learning_rate: The optimiser's largest step.
        training_steps: A fixed length of training. By default it goes on to the tolerance.
    """


@dataclass(frozen=True)
class PolicyGradient(_AbstractControlMethod):
    """Direct cost minimisation: descend the simulated cost, differentiated along Euler paths.

    A critic cancels the gradient's noise. Costs that jump have no useful pathwise gradient. The
    options are those of `PolicyIteration`.
    """
