"""The fully nonlinear PDE, and its solution."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import equinox as eqx
import numpy as np

from feynkac.core.estimates import Estimate
from feynkac.core.functions import changed_parameters, checked_parameters
from feynkac.core.history import History
from feynkac.core.immutability import FunctionSnapshot
from feynkac.core.options import Options
from feynkac.core.processes import AbstractProcess
from feynkac.core.regions import Uniform
from feynkac.core.results import AbstractResult
from feynkac.pde import surfaces
from feynkac.pde.collocation import Residual
from feynkac.pde.galerkin import DeepGalerkin
from feynkac.pde.hamiltonians import Hamiltonian
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.residuals import GalerkinSurface
from feynkac.pde.schemes import scheme_for


class NonlinearPDE(eqx.Module):
    """d_t v + H(t, x, v, Dv, D^2 v) = 0, with v(horizon, x) = terminal(x).

    Args:
        process: Says only where to sample: its generator is no part of the equation. Let it reach
            at least as far as the equation's own diffusion. Its `x0` is where the value is wanted.
        horizon: The final time, T > 0.
        terminal: g(x), for x of shape (d,). Returns one number.
        hamiltonian: H(t, x, y, grad, hess). Returns one number. `hess` computes only what is asked
            of it: `trace(sigma)`, which is Tr(sigma sigma' D^2 v), `diagonal()` or `matrix()`.
        region, parameters: As for `SemilinearPDE`.
    """

    hamiltonian: Hamiltonian
    sampling: SemilinearPDE
    """The process and g, with H at a flat surface as the driver. It gives every scale."""

    def __init__(
        self,
        process: AbstractProcess,
        horizon: float,
        terminal: Callable[..., Any],
        hamiltonian: Callable[..., Any],
        *,
        region: Uniform | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        parameters = checked_parameters(parameters)
        plain = SemilinearPDE(process, horizon, terminal, region=region, parameters=parameters)
        self.hamiltonian = Hamiltonian.of(
            FunctionSnapshot.from_function(hamiltonian), parameters, plain.dimension
        )
        self.sampling = SemilinearPDE(
            plain.process,
            horizon,
            plain.terminal,
            self.hamiltonian.flat,
            region=region,
            parameters=parameters,
        )

    @property
    def process(self) -> AbstractProcess:
        """Where to sample."""
        return self.sampling.process

    @property
    def horizon(self) -> float:
        """T."""
        return self.sampling.horizon

    @property
    def dimension(self) -> int:
        """The number of coordinates, d."""
        return self.sampling.dimension

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """The named numbers."""
        return self.sampling.parameters

    @property
    def stated(self) -> dict[str, Any]:
        """Arguments that differ from the attributes of their names."""
        terminal, region = self.sampling.terminal, self.sampling.region
        return {"terminal": terminal, "hamiltonian": self.hamiltonian.function, "region": region}

    def with_parameters(self, **changes: Any) -> NonlinearPDE:
        """The same problem with new values for some of its parameters."""
        return NonlinearPDE(
            self.process,
            self.horizon,
            self.sampling.terminal,
            self.hamiltonian.function,
            region=self.sampling.region,
            parameters=changed_parameters(self.parameters, changes),
        )

    def __repr__(self) -> str:
        return (
            f"NonlinearPDE({self.process!r}, horizon={self.horizon:g}, "
            f"{self.sampling.terminal}, {self.hamiltonian.function})"
        )


@dataclass(frozen=True, repr=False, eq=False)
class NonlinearSolution(AbstractResult):
    """A surface that nearly satisfies the equation. Nothing here bounds its error.

    Attributes:
        network_value: The surface at (0, x0).
        residual: How far it is from satisfying the equation and g, on fresh points.
        converged: Whether the last stage of training moved `network_value` by less than the
            tolerance, the residual is under a tenth of the value's spread, and `correction` is
            within ten tolerances. That is evidence of accuracy, not an error bar.
        correction: The true value less `network_value` to first order, from the residual along the
            equation's own characteristics. None if it is not finite.
    """

    problem: NonlinearPDE
    method: DeepGalerkin
    options: Options
    network_value: float
    residual: Residual
    converged: bool
    history: History
    approximation: GalerkinSurface = field(kw_only=True)
    correction: float | None = None

    certificate = None
    no_certificate_reason = "no proven bound is known for a general NonlinearPDE"
    no_error_bar_reason = (
        "a general NonlinearPDE has no honest error bar, and a small residual does not prove a "
        "small error; a SemilinearPDE or a ControlProblem has one"
    )

    @property
    def estimate(self) -> Estimate:
        """`network_value`, with an infinite error bar: see `no_error_bar_reason`."""
        return Estimate.from_parts(self.network_value, {"network": math.inf})

    def value(self, t: Any, x: Any) -> Any:
        """The learned v(t, x), for x of shape (d,) or (n, d). It works under `jit` and `grad`."""
        return self._surface("value", t, x)

    def gradient(self, t: Any, x: Any) -> Any:
        """The learned Dv(t, x), of the shape of x."""
        return self._surface("gradient", t, x)

    def _surface(self, quantity: str, t: Any, x: Any) -> Any:
        sampling = self.problem.sampling
        return surfaces.evaluate(quantity, sampling, self.approximation, scheme_for(None), t, x)

    def __repr__(self) -> str:
        status = "settled" if self.converged else "not settled"
        return (
            f"NonlinearSolution({self.network_value:.6g} with no error bar, {status}, "
            f"{self.residual})"
        )
