"""The options of fictitious play, which both games and markets accept."""

from dataclasses import dataclass

from feynkac.core import validation
from feynkac.core.errors import ProblemError

SOLVERS = ("policy", "bsde")


@dataclass(frozen=True)
class FictitiousPlay:
    """At each stage every player answers the others' last strategies (Han, Hu and Long).

    Args:
        solver: How a stage's best responses are found: "policy" iteration, or deep "bsde". The
            default is "policy" for a game; a market takes only "bsde".
        chi: The weight, from 0 to 1, of the asymptotic control variate in the "bsde" solver.
        damping: The share, above 0 and at most 1, of each stage's change that is kept.
        stages: A fixed number of stages. By default they go on until the tolerance is met.
        training_steps: Training steps in each stage.
        width: Units in each hidden layer.
        learning_rate: The optimiser's largest step.

    Options left as None are chosen by the subject.
    """

    solver: str | None = None
    chi: float = 1.0
    damping: float | None = None
    stages: int | None = None
    training_steps: int | None = None
    width: int = 32
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        if self.solver not in (None, *SOLVERS):
            raise ProblemError(f"solver must be 'policy' or 'bsde'; got {self.solver!r}")
        if not 0 <= validation.scalar("chi", self.chi) <= 1:
            raise ProblemError(f"chi must be from 0 to 1; got {self.chi:g}")
        if self.damping is not None and validation.positive("damping", self.damping) > 1:
            raise ProblemError(f"damping must be at most 1; got {self.damping:g}")
        for name in ("stages", "training_steps"):
            validation.optional_whole_number(name, getattr(self, name), 1, 10**7)
        validation.width(self.width)
        if self.learning_rate is not None:
            validation.positive("learning_rate", self.learning_rate)
