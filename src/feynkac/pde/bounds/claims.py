"""What is known of a driver, and so which theorem bounds the solution."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.precision import precision
from feynkac.core.structure import Range, Structure
from feynkac.pde.bounds.drivers import AFFINE, CONSTANT, degree, driver_of_z
from feynkac.pde.origin import Origin
from feynkac.pde.problem import SemilinearPDE

ANYTHING = (-math.inf, math.inf)
KINK_OFFSET = 1e-4
"""The distance of a tangent's point from the candidate, relative to the payoff's spread."""


class Claim(eqx.Module):
    """The declarations, with what the driver's program proves. Ranges are (low, high)."""

    reads_z: bool = eqx.field(static=True)
    convex: bool = eqx.field(static=True)
    concave: bool = eqx.field(static=True)
    entropic: bool = eqx.field(static=True)
    """Whether the bounds are exponential means, whose tilts are `z_curvature`."""
    slope: Any
    values: Any
    z_curvature: Any
    reach: Any = 0.0
    """How far from the candidate's value a driver with only `slope` bounds is looked at."""
    spread: Any = 0.0
    """The scale of y, which sizes the offsets of `select_tangent_point`."""
    horizon: Any = 1.0

    @classmethod
    def of(cls, problem: SemilinearPDE) -> Claim:
        """Nothing here is tested yet."""
        structure = problem.structure or Structure()
        affine = degree(problem, "yz") <= AFFINE
        convex, concave = (affine or structure.driver == shape for shape in ("convex", "concave"))
        reads_z = degree(problem, "z") != CONSTANT
        low, high = curvature_in_z(problem)
        entropic = False
        if reads_z and not affine and degree(problem, "y") == CONSTANT:
            low, high = max(low, 0) if convex else low, min(high, 0) if concave else high
            convex, concave = low >= 0, high <= 0
            curved = 0 < abs(low) < math.inf or 0 < abs(high) < math.inf
            entropic = curved and not problem.discount and problem.obstacle is None
        ranges = (structure.slope or ANYTHING, structure.values or ANYTHING, (low, high))
        return cls(
            reads_z, convex, concave, entropic, *map(np.array, ranges), horizon=problem.horizon
        )

    @property
    def affine(self) -> bool:
        """Whether the driver is its own tangent."""
        return self.convex and self.concave

    @property
    def sides(self) -> tuple[bool, bool]:
        """Whether there is a lower bound, and whether there is an upper one."""
        if self.entropic:
            return math.isfinite(self.z_curvature[0]), math.isfinite(self.z_curvature[1])
        if self.reads_z:
            return self.convex, self.concave
        known = self.convex or self.concave or bool(np.isfinite(self.slope).all())
        return known, known

    @property
    def tilts(self) -> Any:
        """Of the exponential mean on each side. Zero gives a plain mean."""
        curvature = self.z_curvature
        arrays = curvature.__array_namespace__()
        return arrays.where(arrays.isfinite(curvature) & self.entropic, curvature, 0.0)

    def inside(self, y: Array) -> Array:
        """y, moved just inside `values`: at an end, a derivative might belong to the far side."""
        low, high = self.values
        margin = 4 * jnp.finfo(y.dtype).eps * jnp.nan_to_num(abs(self.values), posinf=0) + 1e-30
        return jnp.clip(y, low + margin[0], high - margin[1])

    def select_tangent_point(self, y: Array, z: Array) -> tuple[Array, Array]:
        """Return a point near (y, z), inside `values`, at which the driver is differentiable.

        The tangent at any such point gives a bound. Candidates such as 0 lie exactly on kinks.
        """
        if self.affine:  # A large candidate would only add cancellation.
            return jnp.zeros_like(y), jnp.zeros_like(z)
        resolution = 64 * jnp.finfo(y.dtype).eps
        low, high = self.values
        y = jnp.clip(y, low, high)
        offset = jnp.minimum(KINK_OFFSET * self.spread + resolution * abs(y), (high - low) / 4)
        # Irrational multiples leave every kink whose equation has rational coefficients.
        y += offset * jnp.where(y + offset < high, 1, -1) / np.e
        direction = np.sin(np.arange(1, z.size + 1) ** 2) / np.sqrt(z.size)
        offset = KINK_OFFSET * self.spread / jnp.sqrt(self.horizon) + resolution * abs(z).max()
        return y, z + offset * direction

    def bound_rounding(self, source: Array, rate: Array, y: Array, tilt: Any, z: Any) -> Array:
        """Return a bound on the rounding error of the tangent at (y, z), whose value is `source`.

        The driver's own intermediate results are taken to have the sizes y / T and z / sqrt(T).
        """
        size = abs(source) + (abs(rate) + 1 / self.horizon) * abs(y)
        size += jnp.sum((abs(tilt) + self.horizon**-0.5) * abs(z))
        return 8 * jnp.finfo(y.dtype).eps * size


def curvature_in_z(problem: SemilinearPDE) -> Range:
    """The declared bounds. A "quadratic" driver shows its own, at the starting point."""
    structure = problem.structure or Structure()
    if structure.driver != "quadratic":
        return structure.z_curvature or ANYTHING
    with precision("float64"):
        curvature = float(_second_difference(problem))
    curvature = curvature if math.isfinite(curvature) else 0.0
    return curvature, curvature


@jax.jit
def _second_difference(problem: SemilinearPDE) -> Array:
    zero, u = jnp.zeros(()), problem.process.coordinates(problem.process.x0)

    def along(length: Array) -> Array:
        return driver_of_z(problem, zero, u, zero, jnp.zeros(problem.noises).at[0].set(length))

    # Off zero, where a squared norm has no derivative.
    return jax.grad(along)(2.0) - jax.grad(along)(1.0)


def obstruction(problem: SemilinearPDE) -> str | None:
    """Why the problem has no certificate, or None if it has one."""
    if not problem.has_driver:
        return None
    claim = Claim.of(problem)
    if claim.reads_z and problem.gradient_driver is not None:
        rank = Origin.of(problem, 0.0, problem.process.x0).frame.rank
        if not rank == problem.noises == problem.dimension:
            return "bounds need a driver in z, or a gradient_driver with an invertible diffusion"
    if any(claim.sides):
        return None
    if claim.reads_z:
        return (
            "a driver that is nonlinear and reads z needs a declared structure: driver='convex' "
            "or 'concave'; or, if it does not read y and there is no discount or obstacle, "
            "driver='quadratic' or z_curvature"
        )
    return (
        "a nonlinear driver needs a declared structure: driver='convex' or 'concave', or two "
        "finite bounds on its slope in y"
    )


def hypotheses(problem: SemilinearPDE, claim: Claim) -> list[str]:
    """What the bounds assume of the driver and the solution, in words."""
    structure, said = problem.structure or Structure(), []
    tested = "(declared, and tested at sampled points)"
    if degree(problem, "yz") <= AFFINE:
        return ["The equation is linear."]
    if structure.driver in {"convex", "concave"}:
        arguments = "(y, z)" if claim.reads_z else "y"
        said.append(f"The driver is {structure.driver} in {arguments} {tested}.")
    if structure.driver == "quadratic" or structure.z_curvature:
        low, high = claim.z_curvature
        said.append(f"The driver's curvature in z lies in [{low:.6g}, {high:.6g}] {tested}.")
    if structure.slope:
        low, high = structure.slope
        said.append(f"The driver's slope in y lies in [{low:g}, {high:g}] {tested}.")
    if structure.values:
        low, high = structure.values
        said.append(f"The scheme's values stay in [{low:g}, {high:g}] {tested}.")
    return said
