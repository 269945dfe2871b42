"""Paths of the diffusion that a NonlinearPDE's linearisation defines: its characteristics.

With A, b and c the derivatives of H in the Hessian, the gradient and the value at a surface w, let
dX = b dt + sqrt(2 A) dW and G = exp(int c dt). To first order in the error of w,

    v(0, x0) - w(0, x0) = E[int G (d_t w + H) dt + G_T (g - w)].

So the residual matters along these paths, wherever the sampling process goes.
"""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from feynkac.core.averaging import Average
from feynkac.core.compiling import program
from feynkac.core.errors import ProblemError
from feynkac.core.precision import on_host, precision
from feynkac.core.processes import AbstractProcess, BrownianMotion, GeometricBrownianMotion
from feynkac.core.validation import summary
from feynkac.pde.candidate import Scales
from feynkac.pde.residuals import AbstractOperator, GalerkinSurface, Linearisation

STEP_COUNT = 32
MAX_DENSE_DIMENSION = 64
"""In more dimensions only the diagonal of A is formed."""
MAX_WIDTH_RATIO = 1.5
"""Paths that are this much wider than the sampling process are not covered by it."""
WIDENING_FACTOR = 1.2
OUTLIER_FRACTION = 0.02
"""Where the learned curvature is near zero, H can be singular on a few paths."""


@dataclass(frozen=True, eq=False)
class CharacteristicPaths:
    """Euler paths from x0, in the process's coordinates. Axes start (time, path).

    Attributes:
        sampling_scales: The mean and the spread of the sampling process.
        sample_times: A random time in each step, at which H is linearised. The last is T.
        eigenvalues: The least and the greatest eigenvalue of A, in standardised coordinates.
        corrections: For each path, a sample of v - w at (0, x0), which may be non-finite.
    """

    surface: GalerkinSurface
    sampling_scales: Scales
    times: np.ndarray
    sample_times: np.ndarray
    states: np.ndarray
    eigenvalues: np.ndarray
    mean_diffusion: np.ndarray
    corrections: np.ndarray

    @classmethod
    def simulate(
        cls,
        surface: GalerkinSurface,
        operator: AbstractOperator,
        times: np.ndarray,
        rng: np.random.Generator,
        at_terminal: bool = False,
    ) -> CharacteristicPaths:
        """Linearise at `surface`, or with `at_terminal` at g for all times."""
        surface, process = on_host(surface), surface.ground.problem.process
        width, path_count = surface.ground.scales.width, 512 if process.dimension <= 8 else 64
        u = np.tile(process.coordinates(process.x0), (path_count, 1))
        lengths = np.diff(times, append=times[-1])
        sample_times = times[:, None] + lengths[:, None] * rng.random((len(times), path_count))
        sample_times[-1] -= 1e-9 * lengths[-2]
        corrections, discount, records = np.zeros(path_count), 1.0, []
        mean_diffusion = np.zeros(())
        for t, h in zip(sample_times, lengths, strict=True):
            at = _linearise(surface, operator, t, u, at_terminal)
            eigenvalues, axes = _decompose_diffusion(at.diffusion, width)
            records.append((u, np.stack([eigenvalues.min(axis=1), eigenvalues.max(axis=1)], 1)))
            corrections += discount * (h * at.residual if h else at.terminal_residual)
            discount = discount * np.exp(h * at.rate)
            mean_diffusion = mean_diffusion + h * np.median(_zero_non_finite(at.diffusion), axis=0)
            normals = rng.standard_normal((path_count // 2, len(width)))
            noise = np.sqrt(2 * h * eigenvalues.clip(0)) * np.concatenate([normals, -normals])
            noise = noise if axes is None else np.matvec(axes, noise)
            u = u + h * _zero_non_finite(at.drift) + width * noise
        states, eigenvalues = map(np.stack, zip(*records, strict=True))
        return cls(
            surface,
            surface.ground.scales,
            times,
            sample_times,
            states,
            eigenvalues,
            mean_diffusion,
            corrections,
        )

    @property
    def is_covered(self) -> bool:
        """Whether the paths stay within the spread of the surface's sampling process."""
        scales = self.sampling_scales
        means = scales.centre[0] + np.outer(self.times / self.times[-1], scales.centre[1])
        deviations = (self.states - means[:, None]) / scales.width
        squares = np.minimum(deviations**2, 100).mean(axis=1)
        ratios = np.trapezoid(squares, self.times, axis=0) / self.times[-1]
        return bool(ratios.max() <= MAX_WIDTH_RATIO**2)

    def estimate_correction(self) -> Average | None:
        """Return the winsorised mean of `corrections`, or None if too many are not finite."""
        is_finite = np.abs(self.corrections) < 1e100
        if is_finite.mean() < 1 - OUTLIER_FRACTION:
            return None
        return Average.of(_winsorise(self.corrections[is_finite]))

    def find_non_elliptic_steps(self) -> np.ndarray:
        """Return the indices of the times at which A is not positive semidefinite.

        Euler paths overshoot a boundary where A vanishes, so a slightly negative eigenvalue counts
        only if nearly every path has one.
        """
        least, typical = self.eigenvalues[..., 0], np.abs(self.eigenvalues).max(axis=2).mean(axis=1)
        slight, strong = (np.mean(least < -x * typical[:, None], axis=1) for x in (1e-6, 0.1))
        return np.flatnonzero((slight >= 0.9) | (strong >= 0.05))

    def check_ellipticity(self, operator: AbstractOperator) -> None:
        """For paths linearised at g: raise ProblemError if A is indefinite at the solution too.

        That is known at the horizon, and wherever A is the same at another surface.
        """
        ground = self.surface.ground
        for index in self.find_non_elliptic_steps()[::-1]:
            t, u = self.sample_times[index], self.states[index]
            diffusion, other = (
                _linearise(self.surface, operator, t, u, flag).diffusion for flag in (True, False)
            )
            if index == len(self.times) - 1 or np.allclose(diffusion, other, 1e-9, 0):
                path = self.eigenvalues[index, :, 0].argmin()
                raise ProblemError(
                    "hamiltonian must be elliptic, that is non-decreasing in hess, but its "
                    f"derivative in hess has a negative eigenvalue at t = {t[path]:.6g}, x = "
                    f"{summary(ground.problem.process.state(u[path]))}, so the equation is "
                    "ill-posed. Check the sign: it is d_t v + H = 0 with v given at the horizon"
                )

    def fit_process(self) -> AbstractProcess:
        """Return a Brownian motion, in the same coordinates, that covers the paths."""
        ground, horizon = self.surface.ground, self.times[-1]
        moves = _winsorise((self.states - self.states[0]).swapaxes(0, 1))
        drift, is_late = moves[:, -1].mean(axis=0) / horizon, self.times >= horizon / 8
        times = self.times[is_late, None]
        variance = np.max(np.mean((moves[:, is_late] - times * drift) ** 2, axis=0) / times, axis=0)
        # A coordinate without noise still needs points on both sides of its path.
        floor = 0.3 * self.sampling_scales.width + 0.03 * np.abs(drift) * horizon
        volatility = np.maximum(WIDENING_FACTOR * np.sqrt(variance), floor / np.sqrt(horizon))
        correlation = None
        if self.mean_diffusion.ndim == 2:
            covariance = 2 * self.mean_diffusion / (horizon * np.outer(volatility, volatility))
            np.fill_diagonal(covariance, 1)
            is_correlated = np.abs(np.tril(covariance, -1)).max() > 0.1
            if is_correlated and np.linalg.eigvalsh(covariance)[0] > 0:
                correlation = covariance
        process = ground.problem.process
        if isinstance(process, GeometricBrownianMotion):
            drift = drift + volatility**2 / 2
            return GeometricBrownianMotion(process.x0, drift, volatility, correlation)
        return BrownianMotion(process.x0, drift, volatility, correlation)


def _linearise(*arguments: Any) -> Linearisation:
    with precision("float64"):
        return jax.tree.map(np.asarray, _linearise_batch(*arguments))


@program
def _linearise_batch(
    surface: GalerkinSurface, operator: AbstractOperator, t: Array, u: Array, at_terminal: Array
) -> Linearisation:
    is_dense = u.shape[1] <= MAX_DENSE_DIMENSION
    return jax.lax.map(
        lambda point: surface.linearise(operator, *point, at_terminal, is_dense),
        (t, u),
        batch_size=16,
    )


def _decompose_diffusion(diffusion: np.ndarray, width: np.ndarray) -> tuple[np.ndarray, Any]:
    """Return the eigenvalues of the standardised A, and its eigenvectors unless it is diagonal."""
    if diffusion.ndim == 2:
        return _zero_non_finite(diffusion / width**2), None
    return np.linalg.eigh(_zero_non_finite(diffusion / np.outer(width, width)))


def _zero_non_finite(array: np.ndarray) -> np.ndarray:
    return np.where(np.abs(array) < 1e100, array, 0.0)


def _winsorise(samples: np.ndarray) -> np.ndarray:
    return np.clip(samples, *np.quantile(samples, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION], axis=0))
