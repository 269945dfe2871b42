"""The choice of time scheme."""

from feynkac.pde.backward_euler import BackwardEuler
from feynkac.pde.continuous import ContinuousTime

Scheme = ContinuousTime | BackwardEuler


def scheme_for(steps: int | None) -> Scheme:
    """The named scheme with this many steps, or continuous time."""
    return ContinuousTime() if steps is None else BackwardEuler(steps)
