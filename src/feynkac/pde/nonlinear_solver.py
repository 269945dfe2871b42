"""Solving a fully nonlinear PDE by Deep Galerkin."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feynkac.core.errors import (
    ConvergenceWarning,
    DivergenceError,
    ProblemError,
    WarmStartError,
    warn,
)
from feynkac.core.history import Recorder
from feynkac.core.options import Options
from feynkac.core.paired_grids import build_time_grid
from feynkac.core.precision import on_host, precision
from feynkac.core.processes import AbstractProcess
from feynkac.core.randomness import stream
from feynkac.core.results import checked_warm_start
from feynkac.core.switch_times import find_switch_times
from feynkac.pde.galerkin import DeepGalerkin, Stage
from feynkac.pde.ground import Ground
from feynkac.pde.linearisation import STEP_COUNT, CharacteristicPaths
from feynkac.pde.nonlinear import NonlinearPDE, NonlinearSolution
from feynkac.pde.origin import Origin
from feynkac.pde.regression import Regression
from feynkac.pde.residuals import GalerkinSurface
from feynkac.pde.run import Run

LARGEST_RESIDUAL = 0.1
"""Over the whole horizon, as a share of the value's spread along paths."""
MAX_CORRECTION = 10.0
"""In multiples of the tolerance."""
MAX_REFIT_COUNT = 2
_PATHS_STREAM = 24


class _Attempt(NamedTuple):
    """One training on one sampling process. It has converged if `faults` is empty."""

    stage: Stage
    paths: CharacteristicPaths
    correction: float | None
    error_indicator: float
    faults: list[str]


def solve_nonlinear(
    problem: NonlinearPDE, method: DeepGalerkin | None, options: Options, warm_start: Any
) -> NonlinearSolution:
    """Train until the value at (0, x0) settles, on points that cover the characteristics."""
    method = method or DeepGalerkin()
    if options.steps is not None:
        raise ProblemError(f"steps must be left out for a NonlinearPDE; got {options.steps}")
    # H is traced again when it is compiled, so a variable that it reads may have changed since.
    problem.hamiltonian.checked.check_unchanged()
    method.check_operator(problem.sampling, problem.hamiltonian)
    warm = _warm_surface(problem, method, warm_start)
    recorder = Recorder(options.progress)
    best = _Solver(problem, method, options, recorder).find_best_attempt(warm)
    if best.faults:
        warn(
            f"training has not settled: {' and '.join(best.faults)}. Raise `effort`, use a wider "
            "network, or give a control_variate",
            ConvergenceWarning,
        )
    return NonlinearSolution(
        problem,
        method,
        options,
        best.stage.value,
        best.stage.residual,
        not best.faults,
        recorder.history,
        best.correction,
        approximation=best.stage.surface,
    )


@dataclass(frozen=True)
class _Solver:
    problem: NonlinearPDE
    method: DeepGalerkin
    options: Options
    recorder: Recorder

    def find_best_attempt(self, warm: GalerkinSurface | None) -> _Attempt:
        """Replace the sampling process whenever it does not cover the characteristics."""
        run, ground = self._survey_process(self.problem.process)
        untrained = self.method.build_untrained_surface(ground, self.options)
        paths = self._simulate_paths(untrained, at_terminal=True)
        paths.check_ellipticity(self.problem.hamiltonian)
        if not paths.is_covered:
            run, ground = self._refit_process(paths) or (run, ground)
        attempts = [self._train_surface(run, ground, warm)]
        while attempts[-1].faults and len(attempts) <= MAX_REFIT_COUNT:
            paths = attempts[-1].paths
            if paths.is_covered or not (refitted := self._refit_process(paths)):
                break
            try:
                attempts.append(self._train_surface(*refitted, None))
            except DivergenceError:
                break
        return min(attempts, key=lambda attempt: (bool(attempt.faults), attempt.error_indicator))

    def _survey_process(self, process: AbstractProcess) -> tuple[Run, Ground]:
        problem, sampling = self.problem, self.problem.sampling
        if process is not problem.process:
            sampling = NonlinearPDE(
                process, problem.horizon, **problem.stated, parameters=problem.parameters
            ).sampling
        origin = Origin.of(sampling, 0.0, process.x0, sampling.region)
        run = Run.of(sampling, Regression(), origin, self.options, self.recorder, will_train=False)
        with precision(run.options.dtype):
            return run, self.method.ground(sampling, run.survey, self.options)

    def _refit_process(self, paths: CharacteristicPaths) -> tuple[Run, Ground] | None:
        """None if the problem's functions are not defined where the fitted process goes."""
        try:
            with np.errstate(all="ignore"):
                return self._survey_process(paths.fit_process())
        except ProblemError:
            return None

    @cached_property
    def _times(self) -> np.ndarray:
        problem = self.problem
        functions = [problem.hamiltonian.checked]
        nodes = find_switch_times(functions, problem.parameters, 0.0, problem.horizon).nodes
        return build_time_grid(0.0, problem.horizon, STEP_COUNT, nodes)

    def _simulate_paths(
        self, surface: GalerkinSurface, at_terminal: bool = False
    ) -> CharacteristicPaths:
        operator, rng = self.problem.hamiltonian, stream(self.options.seed, _PATHS_STREAM)
        with np.errstate(all="ignore"):
            return CharacteristicPaths.simulate(surface, operator, self._times, rng, at_terminal)

    def _train_surface(self, run: Run, ground: Ground, warm: GalerkinSurface | None) -> _Attempt:
        operator, weights = self.problem.hamiltonian, on_host(warm and warm.network)
        if warm is not None:  # The weights keep their scales, with time stretched to this horizon.
            scales = replace(warm.ground.scales, horizon=ground.scales.horizon)
            ground = replace(ground, scales=scales)
        with precision(run.options.dtype):
            stage = self.method.settle(
                ground, operator, self.options, self.recorder, run.tolerance, weights
            )
        paths = replace(self._simulate_paths(stage.surface), sampling_scales=run.survey.scales)
        return _assess_stage(stage, paths, run)


def _assess_stage(stage: Stage, paths: CharacteristicPaths, run: Run) -> _Attempt:
    spread, faults = run.survey.scales.spread, []
    if not run.tolerance.allows(stage.change, stage.value):
        faults.append(f"its last stage moved the value by {stage.change:.2g}")
    if (unsolved := stage.residual.total(paths.times[-1]) / spread) > LARGEST_RESIDUAL:
        faults.append(f"the residual is {unsolved:.0%} of the value's spread")
    if not paths.is_covered:
        faults.append("the sampling process does not cover the characteristics")
    if paths.find_non_elliptic_steps().size:
        faults.append("the hamiltonian is not elliptic at the learned surface")
    if (correction := paths.estimate_correction()) is None:
        faults.append("the residual along the characteristics is not finite")
        return _Attempt(stage, paths, None, np.inf, faults)
    mean, deviation = float(correction.mean), float(np.sqrt(correction.variance))
    if abs(mean) - correction.error > MAX_CORRECTION * run.tolerance.allowed(stage.value):
        faults.append(f"the residual along the characteristics changes the value by {mean:+.2g}")
    elif deviation > LARGEST_RESIDUAL * spread:
        faults.append(f"the residual along the characteristics is {deviation:.2g} per path")
    return _Attempt(stage, paths, mean, abs(mean) + deviation, faults)


def _warm_surface(
    problem: NonlinearPDE, method: DeepGalerkin, given: Any
) -> GalerkinSurface | None:
    if checked_warm_start(given, NonlinearSolution, "a NonlinearPDE's solution") is None:
        return None

    def described(problem: NonlinearPDE, method: DeepGalerkin) -> str:
        network = method.network if isinstance(method.network, str) else "own"
        return (
            f"a {type(problem.process).__name__} of dimension {problem.dimension} and a {network} "
            f"network of width {method.width} and depth {method.depth}"
        )

    ours, theirs = described(problem, method), described(given.problem, given.method)
    if ours != theirs:
        raise WarmStartError(f"warm_start must have {ours}; got {theirs}")
    return given.approximation
