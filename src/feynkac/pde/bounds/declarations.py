"""Testing declarations at sampled points. One that fails is refused, with the point."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from feynkac.core.errors import ProblemError
from feynkac.core.precision import precision
from feynkac.core.structure import Structure
from feynkac.core.validation import summary
from feynkac.pde.bounds.claims import curvature_in_z
from feynkac.pde.bounds.drivers import CONSTANT, degree, tangent
from feynkac.pde.problem import SemilinearPDE

PAIRS = 4096
# Constants that users write in float32 are this far from the numbers that they declare.
SLACK = 1e-6
ROUNDING = 1e-12


class Points(NamedTuple):
    """Arguments of the driver, one row each."""

    t: Any
    u: Any
    y: Any
    z: Any

    def describe(self, problem: SemilinearPDE, row: Any) -> str:
        """Where a row is, in the user's terms."""
        return f"t = {self.t[row]:g}, x = {summary(problem.process.state(self.u[row]))}"


def check_driver(
    problem: SemilinearPDE, seen: Points, size: float, rng: np.random.Generator
) -> None:
    """Test the driver about points that paths have `seen`, where values have about this size."""
    structure = problem.structure or Structure()
    if not structure.declared.keys() - {"values"}:
        return
    quadratic = structure.driver == "quadratic" or structure.z_curvature is not None
    if quadratic and degree(problem, "y") != CONSTANT:
        raise ProblemError(
            "driver='quadratic' and z_curvature are for drivers that do not read y, and this one "
            "does. Declare driver='convex' or 'concave' if it is so"
        )
    here, there = _pairs(problem, seen, size, rng)
    with precision("float64"):
        source, rate, tilt = map(np.asarray, _tangents(problem, *here))
        other = np.asarray(_tangents(problem, *there)[0])
    reads_z = degree(problem, "z") != CONSTANT

    def arguments(points: Points, row: Any) -> str:
        return f"y = {points.y[row]:.6g}" + (f", z = {summary(points.z[row])}" if reads_z else "")

    for points, values in ((here, source), (there, other)):
        for row in np.flatnonzero(np.isnan(values))[:1]:
            raise ProblemError(
                f"the declared structure cannot hold: the driver is not defined at "
                f"{points.describe(problem, row)}, {arguments(points, row)}. If the solution never "
                "goes there, declare the range of its values"
            )
    dy, dz = there.y - here.y, there.z - here.z
    change, linear = other - source, rate * dy + np.sum(tilt * dz, axis=1)
    slack = SLACK * abs(change) + ROUNDING * abs(source)
    slack += np.nan_to_num(SLACK * abs(linear) + ROUNDING * abs(rate * here.y))

    def require(low: Any, found: Any, high: Any, claim: str, unit: Any, finding: str) -> None:
        """Refuse the failure nearest to the paths: the first pairs are the least disturbed."""
        for row in np.flatnonzero((found < low - slack) | (found > high + slack))[:1]:
            figure = found[row] / np.broadcast_to(unit, found.shape)[row]
            raise ProblemError(
                f"the declared structure is false: {claim}. At {here.describe(problem, row)}, "
                f"from {arguments(here, row)} to {arguments(there, row)}, {finding.format(figure)}"
            )

    def between(ends: Any, scale: np.ndarray, tested: np.ndarray) -> list[np.ndarray]:
        scaled = np.sort(np.outer(ends, np.where(tested, scale, 1)), axis=0)
        return [np.where(tested, scaled[i], far) for i, far in enumerate((-np.inf, np.inf))]

    if structure.driver in {"convex", "concave"}:
        convex = structure.driver == "convex"
        claim = f"the driver is not {structure.driver}"
        finding = f"it falls {{:.3g}} {'below' if convex else 'above'} its tangent"
        require(0, (change - linear) * (1 if convex else -1), np.inf, claim, -1, finding)
    if structure.slope is not None:
        low, high = between(structure.slope, dy, (dy != 0) & ~dz.any(axis=1))
        claim = f"the driver's slope in y leaves {summary(structure.slope)}"
        require(low, change, high, claim, dy, "its slope is {:.6g}")
    if quadratic:
        half_square, ends = np.sum(dz**2, axis=1) / 2, curvature_in_z(problem)
        low, high = between(ends, half_square, half_square > 0)
        claim = f"the driver's curvature in z leaves {summary(ends)}"
        require(low, change - linear, high, claim, half_square, "its curvature is {:.6g}")


@jax.jit
def _tangents(problem: SemilinearPDE, *points: Any) -> Any:
    return jax.vmap(partial(tangent, problem))(*points)


def _pairs(
    problem: SemilinearPDE, seen: Points, size: float, rng: np.random.Generator
) -> tuple[Points, Points]:
    """Pairs near and far, which differ in y, in z or in both."""
    t, u, y, z = (x[rng.integers(0, len(seen.t), PAIRS)] for x in seen)
    low, high = (problem.structure or Structure()).values or (-np.inf, np.inf)
    # A candidate may be wild or nothing, so the problem's own size is tried as well.
    y, z = (np.where(rng.random(PAIRS) < 0.5, x.T, 0).T for x in (y, z))
    spread = size * np.geomspace(0.01, 10, PAIRS)

    def moved_y(y: np.ndarray, scale: np.ndarray) -> np.ndarray:
        y = y + scale * rng.standard_normal(PAIRS)
        if np.isfinite(high - low):
            return np.where((low < y) & (y < high), y, rng.uniform(low, high, PAIRS))
        return np.where(y < low, 2 * low - y, np.where(y > high, 2 * high - y, y))

    def moved_z(z: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """In many dimensions a random direction sees only mean curvature, so others are tried."""
        axis = np.arange(problem.noises) == rng.integers(0, problem.noises, (PAIRS, 1))
        choices = np.stack(
            [rng.standard_normal(z.shape), axis, np.ones(z.shape), z + 1e-100 * axis]
        )
        along = choices[rng.integers(0, len(choices), PAIRS), np.arange(PAIRS)]
        length = scale * rng.standard_normal(PAIRS) / np.sqrt(problem.horizon)
        return z + along * (length / np.linalg.norm(along, axis=1))[:, None]

    y, z = moved_y(y, spread), moved_z(z, spread)
    # A move along one axis can leave z on a kink, where the computed slope is no subgradient.
    z += 1e-6 * spread[:, None] * rng.standard_normal(z.shape)
    apart, kind = spread * rng.choice([0.03, 0.3, 1.0], PAIRS), np.arange(PAIRS) % 3
    other_y = np.where(kind == 1, y, moved_y(y, apart))
    other_z = z
    if degree(problem, "z") != CONSTANT:
        other_z = np.where(kind[:, None] == 0, z, moved_z(z, apart))
    else:
        other_y = moved_y(y, apart)
    return Points(t, u, y, z), Points(t, u, other_y, other_z)
