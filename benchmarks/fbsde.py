"""The figures of docs/fbsde-benchmarks.md.

python benchmarks/fbsde.py                    # every study
python benchmarks/fbsde.py accuracy coverage  # some of them
"""

import time
import warnings

import coupled_problems
import harness
import jax
import jax.numpy as jnp
import numpy as np
from harness import header, row, verdict

import feynkac as fk

# The problem, its settings, and the error allowed in Y_0.
TARGETS = [
    ("coupled-sine", {}, 1e-3),
    ("coupled-cubic", {}, 1e-3),
    ("bender-zhang", {}, 1e-3),
    ("bender-zhang", {"dimension": 100}, 3e-3),
    ("pontryagin", {}, 1e-3),
]
PATHS, STEPS = 64, 100


def label(name, settings):
    return ", ".join([name, *(f"{key} {value:g}" for key, value in settings.items())])


def relative(found, true):
    return np.linalg.norm(np.ravel(found) - np.ravel(true)) / np.linalg.norm(true)


def true_paths(entry):
    """Times, states, Y and Z along paths that the closed form steers."""
    problem, rng = entry.problem, np.random.default_rng(0)
    h = problem.horizon / STEPS

    def value(t, x):
        return jnp.atleast_1d(entry.exact(t, x))

    def step(t, x, move):
        y, slope = value(t, x), jax.jacrev(value, 1)(t, x)

        def dense(z):
            sigma = problem.loading(t, x, y, z)
            return jnp.diag(sigma) if sigma.ndim == 1 else sigma

        z = jnp.zeros((len(y), problem.noises))
        z = jax.lax.fori_loop(0, 40, lambda _, z: slope @ dense(z), z)
        return x + h * problem.trend(t, x, y, z) + dense(z) @ move, y, z

    advance, x, seen = jax.jit(jax.vmap(step, (None, 0, 0))), np.tile(problem.x0, (PATHS, 1)), []
    with jax.enable_x64(True):
        for t in h * np.arange(STEPS):
            later, y, z = advance(t, x, np.sqrt(h) * rng.standard_normal((PATHS, problem.noises)))
            seen.append((np.full(PATHS, t), x, y, z))
            x = later
    return [np.concatenate(column) for column in zip(*seen, strict=True)]


def scores(entry, method=None):
    """The solution, the error of Y_0, and the cells that the tables share."""
    started = time.process_time()
    solution = fk.solve(entry.problem, method, effort=1 if method is None else 1 / 4)
    seconds = time.process_time() - started
    t, x, y, z = true_paths(entry)
    estimate, told = solution.estimate, solution.surface_error
    error = relative(estimate.value, y[0])
    figures = (
        error,
        np.linalg.norm(estimate.error) / np.linalg.norm(y[0]),
        relative(solution.network_value, y[0]),
    )
    along = (
        f"{relative(solution.value(t, x), y):.1e} ({told.value:.1e})",
        f"{relative(solution.z(t, x), z):.1e} ({told.z:.1e})",
    )
    cells = (*(f"{f:.1e}" for f in figures), *along, solution.history[-1].step, f"{seconds:.0f}")
    return solution, error, cells


COLUMNS = ("Y_0", "Its bar", "Uncorrected", "Y along paths", "Z along paths", "Training", "CPU s")


def accuracy():
    """Default solves. In brackets, the solution's own measure of its surfaces' error."""
    header("Problem", *COLUMNS, "Target", "Met")
    for name, settings, allowed in TARGETS:
        solution, error, cells = scores(fk.catalogue.get(name, **settings))
        met = verdict(solution.converged and error <= allowed)
        row(label(name, settings), *cells, f"{allowed:.1%}", met)


def methods():
    """The other options, with at most 1,200 training steps."""
    header("Problem", "Method", *COLUMNS, "Converged")
    for name, settings, text, method in [
        ("coupled-sine", {"horizon": 1}, "default", fk.FeedbackBSDE()),
        ("coupled-sine", {"horizon": 1}, "shooting", fk.ShootingBSDE()),
        ("coupled-sine", {"horizon": 1}, "first order", fk.FeedbackBSDE(second_order=False)),
        ("pontryagin", {}, "no control variate", fk.FeedbackBSDE(control_variate=None)),
    ]:
        solution, _, cells = scores(fk.catalogue.get(name, **settings), method)
        row(label(name, settings), text, *cells, verdict(solution.converged))


def coverage():
    """Problems outside the catalogue, over several seeds."""
    header("Problem", "Seeds", "Converged", "Bars that cover", "Median bar", "Worst error")
    for name, seeds in [("crowded", 3), ("waves", 3), ("steered", 3), ("trader", 3), ("call", 3)]:
        problem, truth = getattr(coupled_problems, name)()
        solutions = [fk.solve(problem, seed=seed) for seed in range(seeds)]
        estimates = [solution.estimate for solution in solutions]
        row(
            name,
            seeds,
            sum(solution.converged for solution in solutions),
            sum(np.all(abs(e.value - truth) <= e.error) for e in estimates),
            f"{np.median([relative(truth + e.error, truth) for e in estimates]):.1e}",
            f"{max(relative(e.value, truth) for e in estimates):.1e}",
        )


def speed():
    """Whole processes of `feynkac solve`, against the yardstick."""
    yardstick_seconds = harness.yardstick()
    header("Problem", "Seconds", "Yardsticks", "Converged")
    for name, settings, _ in TARGETS[3:]:
        options = [word for key in settings for word in ("--set", f"{key}={settings[key]}")]
        timed = harness.solve(name, *options)
        ratio, met = timed.seconds / yardstick_seconds, verdict(timed.result["converged"])
        row(label(name, settings), f"{timed.seconds:.1f}", f"{ratio:.2f}", met)


if __name__ == "__main__":
    warnings.simplefilter("ignore", fk.ConvergenceWarning)
    harness.main(accuracy, methods, coverage, speed)
