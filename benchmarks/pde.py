"""Every PDE benchmark: `python benchmarks/pde.py [speed|profile|scaling|surface|coverage]`."""

import sys

import coverage_study
import harness
import jax
import numpy as np
from harness import header, row, verdict

import feynkac as fk

# The error bar wanted, and the yardsticks allowed.
AIMS = {
    "hjb": (2e-4, 0.1),
    "allen-cahn": (2e-4, 0.1),
    "default-risk": (4e-4, 0.5),
    "two-rates-max": (4e-4, 0.5),
} | dict.fromkeys(
    ("geometric-basket", "cva-forward", "two-rates-basket", "bounded-cosine", "two-wells"),
    (1e-3, 0.5),
)


def speed(yardstick=None):
    """Whole processes with no option but `rtol`, beside the yardstick."""
    yardstick = yardstick or harness.yardstick()
    header("Problem", "rtol", "Seconds", "Yardsticks", "Aim", "Error bar", "True error", "Met")
    for name, (rtol, allowed) in AIMS.items():
        timed, truth = harness.solve(name, "--rtol", rtol), fk.catalogue.get(name).reference
        value, error = timed.result["value"], timed.result["error"]
        ratio = timed.seconds / yardstick
        covered = abs(value - truth.value) <= error + truth.uncertainty
        row(
            f"`{name}`",
            f"{rtol:.2%}",
            f"{timed.seconds:.1f}",
            f"{ratio:.2f}",
            allowed,
            f"{error / abs(value):.3%}",
            f"{value / truth.value - 1:+.3%}",
            verdict(ratio <= allowed and error <= rtol * abs(value) and covered),
        )


def profile(*names):
    """How the time divides, and what share of the peak a training step's products reach."""
    phases = ("import", "compile", "learn", "sample")
    header("Problem", *(f"{x.title()}, s" for x in phases), "Step, ms", "GFLOP/s", "Share of peak")
    for name in names or ("hjb", "two-rates-max", "two-rates-basket"):
        script, rtol = harness.HERE / "timeline.py", AIMS[name][0]
        found = harness.run(sys.executable, script, name, rtol).result
        rate, seconds = found["flops"] / found["step"], (f"{found[x]:.1f}" for x in phases)
        share = f"{rate / found['peak']:.0%} of {found['peak'] / 1e9:.0f}"
        row(f"`{name}`", *seconds, f"{1000 * found['step']:.1f}", f"{rate / 1e9:.0f}", share)


def scaling():
    """Whole processes at d = 100 and d = 1,000, with diagonal diffusions."""
    header("Problem", "Seconds, d = 100", "d = 1,000", "Ratio", "Memory, MB", "Covered", "Met")
    for name in ("hjb", "barenblatt"):
        small, large = (harness.solve(name, "--set", f"dimension={d}") for d in (100, 1000))
        truth = fk.catalogue.get(name, dimension=1000).reference.value
        ratio = large.seconds / small.seconds
        row(
            f"`{name}`",
            f"{small.seconds:.1f}",
            f"{large.seconds:.1f}",
            f"{ratio:.1f}",
            f"{large.megabytes:.0f}",
            verdict(abs(large.result["value"] - truth) <= large.result["error"]),
            verdict(ratio <= 12 and large.megabytes < 2000 and large.result["converged"]),
        )


def _plain_points(problem, rng, count=20_000):
    """Points on the forward process's paths, at uniform times."""
    process, t = problem.process, rng.uniform(0, problem.horizon, count)
    start = process.coordinates(process.x0)
    trend, sigma = np.asarray(problem.trend(0.0, start)), process.sigma
    shocks = rng.standard_normal((count, problem.noises)) @ sigma.T
    return t, process.state(start + t[:, None] * trend + np.sqrt(t)[:, None] * shocks)


def _true_errors(entry, solution, t, x):
    process = entry.problem.process
    value, gradient = jax.jit(jax.vmap(jax.value_and_grad(entry.exact, 1)))(t, x)
    z = (np.asarray(gradient) * process.stretch(process.coordinates(x))) @ process.sigma
    return [
        np.linalg.norm(learned - true) / np.linalg.norm(true)
        for learned, true in ((solution.value(t, x), value), (solution.z(t, x), z))
    ]


def surface():
    """The learned surface against closed forms, along the forward process's paths."""
    header("Problem", "Seed", "Value: true", "reported", "z: true", "reported", "Met")
    for name in ("geometric-basket", "two-wells"):
        entry = fk.catalogue.get(name)
        for seed in range(3):
            solution = fk.solve(entry.problem, seed=seed)
            points = _plain_points(entry.problem, np.random.default_rng(seed))
            value, z = _true_errors(entry, solution, *points)
            said = solution.surface_error
            agree = all(0.5 <= ratio <= 2 for ratio in (said.value / value, said.z / z))
            figures = (f"{x:.2%}" for x in (value, said.value, z, said.z))
            row(f"`{name}`", seed, *figures, verdict(value <= 0.01 and z <= 0.05 and agree))


if __name__ == "__main__":
    harness.main(speed, profile, scaling, surface, coverage=coverage_study.main)
