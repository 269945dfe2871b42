"""High-dimensional PDEs, control, games, markets and parameter learning, with honest error bars.

Names load when first used, so that the command line starts without JAX.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "solve": "api.solve",
    "certify": "api.certify",
    "audit": "api.audit",
    "sweep": "api.sweep",
    "Sweep": "api.sweep",
    "load": "saving",
    "connect": "core.devices",
    "learn": "learning.front",
    "read_problem": "files",
    "ConvergenceWarning": "core.errors",
    "DivergenceError": "core.errors",
    "PeerError": "core.errors",
    "ProblemError": "core.errors",
    "Estimate": "core.estimates",
    "BrownianMotion": "core.processes",
    "Diffusion": "core.processes",
    "GeometricBrownianMotion": "core.processes",
    "OrnsteinUhlenbeck": "core.processes",
    "Uniform": "core.regions",
    "SemilinearPDE": "pde.problem",
    "Regression": "pde.regression",
    "PDESolution": "pde.solution",
    "ExerciseSolution": "pde.exercise.solution",
    "Structure": "core.structure",
    "Certificate": "core.certificates",
    "DeepBSDE": "pde.deep_bsde",
    "DBDP": "pde.dbdp",
    "DeepGalerkin": "pde.galerkin",
    "NonlinearPDE": "pde.nonlinear",
    "NonlinearSolution": "pde.nonlinear",
    "ControlProblem": "control.problem",
    "Reals": "control.actions",
    "Box": "control.actions",
    "Simplex": "control.actions",
    "PolicyIteration": "control.methods",
    "PolicyGradient": "control.methods",
    "ControlSolution": "control.solution",
    "verify": "control.verification",
    "CoupledFBSDE": "fbsde.problem",
    "FeedbackBSDE": "fbsde.methods",
    "ShootingBSDE": "fbsde.methods",
    "Game": "games.problem",
    "GameSolution": "games.solution",
    "FictitiousPlay": "core.fictitious_play",
    "ParametricModel": "learning.model",
    "LinearCase": "learning.linear",
    "Simulator": "learning.simulator",
    "Log": "learning.logs",
    "Fit": "learning.fit",
    "learn_portfolio": "learning.portfolio",
    "Prices": "learning.prices",
    "Spline": "learning.bases",
    "Constant": "learning.bases",
    "Market": "markets.market",
    "PowerCost": "markets.market",
    "Dividend": "markets.market",
    "CertificateDescent": "markets.certificate_descent",
    "CostMinimisation": "markets.cost_minimisation",
    "MarketSolution": "markets.solution",
    "MarketCertificate": "markets.certificate",
    "frictionless_equilibrium": "markets.analytic",
    "quadratic_equilibrium": "markets.analytic",
    "small_cost_expansion": "markets.analytic",
    "stationary_equilibrium": "markets.analytic",
    "calibrate_cost": "markets.analytic",
}

__all__ = ["catalogue", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "catalogue":
        return import_module("feynkac.catalogue")
    if name == "__version__":
        return import_module("importlib.metadata").version("feynkac")
    if name not in _HOMES:
        raise AttributeError(f"module 'feynkac' has no attribute {name!r}")
    return getattr(import_module(f"feynkac.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
