"""What the methods for PDEs have in common: their options, and how the named ones train."""

import abc
import math
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import equinox as eqx
import numpy as np
import optax

from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.core.history import Recorder
from feynkac.core.optimisers import steady_soap
from feynkac.core.options import Options
from feynkac.core.randomness import derive_seed
from feynkac.core.training import DEFAULT_OPTIMISER
from feynkac.pde.approximations import AbstractApproximation, ValueFunction, value_function
from feynkac.pde.ground import Ground
from feynkac.pde.origin import Origin
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.survey import Survey
from feynkac.pde.trunks import OwnNetwork, Trunk

# Random streams, apart from those of the correction.
GROUND, WEIGHTS, BATCHES = 20, 21, 22
LARGEST_BATCH = 50_000_000
"""Numbers that one batch of points may hold."""


@dataclass(frozen=True, kw_only=True, repr=False)
class AbstractMethod:
    """Options that every method takes.

    Args:
        optimiser: An Optax optimiser, whose own learning rate is used in place of the method's.
        control_variate: Any approximate v(t, x), or a solution, for the networks to correct.
    """

    optimiser: Any = None
    control_variate: Any = None
    built_in_optimiser: ClassVar[optax.GradientTransformation] = DEFAULT_OPTIMISER

    def __post_init__(self) -> None:
        parts = (getattr(self.optimiser, name, None) for name in ("init", "update"))
        if self.optimiser is not None and not all(map(callable, parts)):
            raise ProblemError(
                "optimiser must be an Optax optimiser, such as optax.adam(0.01); "
                f"got {type(self.optimiser).__name__}"
            )

    def descent(self, learning_rate: float) -> dict[str, Any]:
        """The training loop's `optimiser` and `learning_rate`."""
        if self.optimiser is None:
            return {"optimiser": self.built_in_optimiser, "learning_rate": learning_rate}
        return {"optimiser": self.optimiser, "learning_rate": None}

    def base(self, problem: SemilinearPDE) -> ValueFunction | None:
        """The checked control variate."""
        if self.control_variate is None:
            return None
        return value_function(problem, self.control_variate, "control_variate")

    def __repr__(self) -> str:
        def shown(value: Any) -> str:
            return repr(value) if isinstance(value, str | int | float) else "..."

        given = [(f.name, getattr(self, f.name), f.default) for f in fields(self)]
        changed = [f"{n}={shown(x)}" for n, x, usual in given if x is not usual and x != usual]
        return f"{type(self).__name__}({', '.join(changed)})"


@dataclass(frozen=True, kw_only=True, repr=False)
class AbstractNamedMethod(AbstractMethod, abc.ABC):
    """A method from the literature. It learns a surface, which is then corrected and audited.

    Args:
        width, depth: Units in each hidden layer of the built-in networks, and how many layers.
        learning_rate: The largest step of the built-in optimiser.
        batch: Paths or points in each training step.
        training_steps: A fixed length of training. The default is multiplied by `effort`.
        network: An Equinox network to train in place of the built-in one. It reads one vector of
            shape (d + 1,): time and then the state, both standardised. Its output is rescaled.
    """

    width: int = 32
    depth: int = 2
    learning_rate: float = 0.01
    batch: int = 256
    training_steps: int | None = None
    network: Any = None
    built_in_optimiser: ClassVar[optax.GradientTransformation] = steady_soap()

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.width(self.width)
        validation.whole_number("depth", self.depth, 1, 16)
        validation.positive("learning_rate", self.learning_rate)
        validation.whole_number("batch", self.batch, 8, 65_536)
        validation.optional_whole_number("training_steps", self.training_steps, 0, 10**8)

    @abc.abstractmethod
    def check_problem(self, problem: SemilinearPDE, origin: Origin, options: Options) -> None:
        """Refuse a problem that the method cannot handle, naming a method that can."""

    @abc.abstractmethod
    def learn(self, ground: Ground, options: Options, recorder: Recorder) -> AbstractApproximation:
        """The method's own, uncorrected surface."""

    def ground(self, problem: SemilinearPDE, survey: Survey, options: Options) -> Ground:
        """What the method learns on."""
        return Ground.of(problem, survey, self.base(problem), derive_seed(options.seed, GROUND))

    def _length(self, usual: int, options: Options) -> int:
        if self.training_steps is not None:
            return self.training_steps
        return math.ceil(usual * options.effort)

    def _trunk(
        self, name: str | None, ground: Ground, outputs: int, rng: np.random.Generator
    ) -> Trunk | OwnNetwork:
        """The user's network in the option `name`, or else a built-in one."""
        given = getattr(self, name) if name else None
        if name and isinstance(given, eqx.Module):
            return OwnNetwork.of(name, given, ground.problem.dimension + 1, outputs)
        return Trunk.random(rng, ground.scales, self.width, self.depth, given == "gated")

    def _check_networks(self, *names: str, built_in: tuple[str, ...] = ()) -> None:
        for name in names:
            given = getattr(self, name)
            if not (given is None or isinstance(given, eqx.Module)) and str(given) not in built_in:
                known = " or ".join([*map(repr, built_in), "an Equinox module"])
                got = repr(given) if isinstance(given, str) else type(given).__name__
                raise ProblemError(f"{name} must be {known}; got {got}")

    def _check_size(self, what: str, numbers: int) -> None:
        if numbers > LARGEST_BATCH:
            raise ProblemError(
                f"{self} would hold {numbers:,} numbers in {what}; the limit is "
                f"{LARGEST_BATCH:,}. Make that smaller, or use Regression()"
            )

    def _refuse_obstacle(self, problem: SemilinearPDE) -> None:
        if problem.obstacle is not None:
            raise ProblemError(
                f"{type(self).__name__} has no early exercise; for a problem with an obstacle use "
                "DBDP() or Regression()"
            )

    def _refuse_unseen_slopes(self, problem: SemilinearPDE, origin: Origin) -> None:
        if problem.gradient_driver and origin.frame.rank < problem.dimension:
            raise ProblemError(
                f"{type(self).__name__} learns z, which gives the gradient only where there is "
                f"noise; this gradient_driver has a diffusion of rank {origin.frame.rank} in "
                f"dimension {problem.dimension}. Use Regression(), or state the driver in z"
            )
