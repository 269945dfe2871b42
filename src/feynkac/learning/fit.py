"""What `learn` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.core.results import AbstractResult
from feynkac.learning.channels import compute_curvature, curvature_matrices
from feynkac.learning.curves import Curves
from feynkac.learning.model import ParametricModel
from feynkac.learning.transitions import at_rows
lazy from feynkac.control.actions import AbstractActions
lazy from feynkac.control.problem import ControlProblem


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Fit(Curves, AbstractResult):
    """Learned parameters: `parameter(t)`, `band(t)`, `change_test()` and `density(rho, t, x)`."""

    model: ParametricModel
    mode: str
    episodes: int
    converged: bool = True
    transitions: int = 0
    """The steps that were seen; none if only costs were."""
    idle: int = 0
    """Those of them at which the trial value had no effect, so that they told nothing."""
    likelihood: Curves | None = None
    """The maximum-likelihood estimate on the same data, or None with `no_likelihood_reason`."""
    no_likelihood_reason: str | None = None
    x0: np.ndarray | None = None
    """The state in which all episodes began, if there is one."""
    limits: tuple[np.ndarray, np.ndarray] | None = None
    """The ends of the environment's action space."""
    curvatures: tuple[np.ndarray, np.ndarray] | None = None
    """Times, and the upper triangle of the q-function's mean curvature at each."""
    scheme: str = "euler"
    """How the transitions were modelled. The default describes fits saved by release 0.2."""
    diagnostics: tuple[str, ...] = ()
    """How the residuals contradict the model, if they do. Each was also issued as a warning."""

    @property
    def problem(self) -> ParametricModel:
        """The model, by the name that every result gives it."""
        return self.model

    def density(self, rho: Any, t: float, x: Any = None, *, temperature: float = 1.0) -> Any:
        """The Gibbs density of the trial value: Normal(parameter(t), temperature M^-1).

        M is the curvature in rho of the critic's Hamiltonian at the state x. Without x, or with
        more unknowns than controls, when no one state pins rho down, M is the mean over the states
        seen near t. The width reflects the temperature and not the evidence; for that see `band`.

        `rho` has shape (unknowns,) or (n, unknowns). With one unknown, () and (n,) serve too.
        """
        unknowns, t = len(self.names), validation.scalar("t", t)
        trials, centre = validation.finite_array("rho", rho), self.parameter(t)
        if unknowns == 1 and trials.shape[-1:] != (1,):
            trials = trials[..., None]
        if trials.shape[-1:] != (unknowns,):
            raise ProblemError(
                f"rho must have shape ({unknowns},) or (n, {unknowns}); got shape {trials.shape}"
            )
        curvature = self._curvature(centre, t, x) / validation.positive("temperature", temperature)
        sizes = np.sqrt(np.maximum(curvature.diagonal(), 0))
        if not sizes.all() or not np.linalg.eigvalsh(curvature / np.outer(sizes, sizes))[0] > 1e-9:
            raise ProblemError(
                f"there is no Gibbs density at t = {t:g}: some change in the trial value of "
                f"{' and '.join(self.names)} does not move the control there, so the density "
                "would be flat"
            )
        gaps = trials - centre
        log_height = np.linalg.slogdet(curvature / (2 * np.pi))[1] / 2
        return np.exp(log_height - np.sum(gaps @ curvature * gaps, axis=-1) / 2)

    def _curvature(self, centre: np.ndarray, t: float, x: Any) -> np.ndarray:
        model = self.model
        if x is not None and model.unknowns <= model.controls:
            x = validation.state("x", x)
            model = model.with_states(len(x), "x")
            return at_rows(compute_curvature, model, centre[None], np.append(t, x)[None])[0]
        if self.curvatures is None:
            raise ProblemError(f"mode {self.mode!r} keeps no mean Gibbs density; give a state x")
        times, triangles = self.curvatures
        return curvature_matrices(triangles[np.abs(times - t).argmin()], len(centre))

    def control_problem(
        self, x0: Any = None, *, actions: AbstractActions | None = None, **options: Any
    ) -> ControlProblem:
        """The model's control problem with the learned parameters, ready for `solve`.

        Its error bar and certificate will take those parameters as exact.

        Args:
            x0: The starting state. By default, the one in which all episodes began.
            actions: The admissible controls. By default, the environment's action space.
            options: `temperature` or `structure`, as for `ControlProblem`.
        """
        from feynkac.learning.handover import control_problem

        if x0 is None and self.x0 is None:
            raise ProblemError("the episodes did not all begin in one known state; give x0")
        return control_problem(self, self.x0 if x0 is None else x0, actions, **options)

    def __repr__(self) -> str:
        data = f"{self.episodes:,} episodes"
        data += f", {self.transitions:,} transitions" if self.transitions else ""
        data += f" ({self.idle:,} told nothing)" if self.idle else ""
        lines = [f"{self.mode} mode, {data}{', NOT converged' * (not self.converged)}"]
        lines += self._lines()
        if self.likelihood is not None and self.mode != "likelihood":
            lines += [f"likelihood's {line}" for line in self.likelihood._lines()]
        lines += [f"warning: {message}" for message in self.diagnostics]
        return "Fit(\n  " + "\n  ".join(lines) + "\n)"
