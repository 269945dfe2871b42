"""The named methods: `python benchmarks/methods.py [STUDY ...]`."""

import json
import subprocess
import sys
import time
from functools import partial
from types import SimpleNamespace

import harness
import jax.numpy as jnp
import numpy as np
from harness import header, row, verdict
from pde import _plain_points, _true_errors

import feynkac as fk
from feynkac.core.history import Recorder
from feynkac.core.options import Options
from feynkac.core.precision import precision
from feynkac.pde.schemes import scheme_for
from feynkac.pde.solver import learn
from feynkac.pde.surfaces import evaluate

SEEDS = range(5)

# Problem, dimension, the published value or relative error, and time steps unless the default.
DEEP_BSDE = [
    ("hjb", 100, "0.17%", None),
    ("allen-cahn", 100, "0.30%", None),
    ("default-risk", 100, "0.46%", None),
    ("bounded-cosine", 5, 0.4656, 480),
    ("bounded-cosine", 10, -1.3880, 480),
    ("bounded-cosine", 20, 0.6869, None),
    ("bounded-cosine", 50, 1.5830, None),
]
# The same, with a published value and time steps for each of the two forms.
DBDP = [
    ("bounded-cosine", 1, (1.4633, 240), (1.4388, 480)),
    ("bounded-cosine", 5, (0.4637, 240), (0.4634, 240)),
    ("bounded-cosine", 10, (-1.3895, 240), (-1.3913, 240)),
    ("bounded-cosine", 20, (0.6760, 240), (0.6710, 240)),
    ("bounded-cosine", 50, (1.5903, 240), (1.5876, 240)),
    ("unbounded-cosine", 1, (1.3720, 240), (1.3736, 240)),
    ("unbounded-cosine", 2, (0.5715, 480), (0.5708, 480)),
    ("unbounded-cosine", 5, (0.8666, 480), (0.8365, 600)),
    ("unbounded-cosine", 8, (1.1694, 1600), (1.0758, 240)),
    ("unbounded-cosine", 10, (-0.3105, 240), (-0.3961, 240)),
]
REFLECTED = {1: 0.06112, 5: 0.10725, 10: 0.12937, 20: 0.14956, 40: 0.16487}


def _uncorrected(problem, method, seed):
    run, surface = learn(problem, method, Options(seed=seed), Recorder())
    with precision(run.options.dtype):
        return surface.ground.value_at_start(surface)


def _five_seeds(method, name, dimension, published):
    long = {"horizon": 2.0} if (name, dimension) == ("bounded-cosine", 1) else {}
    entry = fk.catalogue.get(name, dimension=dimension, **long)
    truth, errors, seconds = entry.reference.value, [], []
    for seed in SEEDS:
        started = time.process_time()
        errors.append(_uncorrected(entry.problem, method, seed) / truth - 1)
        seconds.append(time.process_time() - started)
    theirs = float(published[:-1]) / 100 if isinstance(published, str) else published / truth - 1
    row(
        f"`{method}`",
        f"`{name}`",
        dimension,
        f"{np.mean(errors):+.2%}",
        f"{np.std(errors, ddof=1):.2%}",
        f"{abs(theirs):.2%}",
        f"{np.median(seconds):.1f}",
        verdict(abs(np.mean(errors)) <= max(abs(theirs), 0.005)),
    )


def _five_seeds_header():
    header("Method", "Problem", "d", "Mean error", "Spread", "Published", "Seconds", "Met")


def deep_bsde():
    """Uncorrected, over five seeds."""
    _five_seeds_header()
    for name, dimension, published, steps in DEEP_BSDE:
        _five_seeds(fk.DeepBSDE(time_steps=steps), name, dimension, published)


def dbdp():
    """Uncorrected, over five seeds, in both forms."""
    _five_seeds_header()
    for name, dimension, *forms in DBDP:
        for form, (published, steps) in enumerate(forms, 1):
            _five_seeds(fk.DBDP(form=form, time_steps=steps), name, dimension, published)


def reflected():
    """Uncorrected, over five seeds, against the value with 40 exercise dates."""
    _five_seeds_header()
    for dimension, published in REFLECTED.items():
        _five_seeds(fk.DBDP(time_steps=40), "product-put", dimension, published)


def surfaces():
    """The learned value and z against closed forms, along the process's paths."""
    header("Problem", "Method", "Value at x0", "Value along paths", "z along paths")
    methods = fk.DeepBSDE(), *(fk.DBDP(form=k, time_steps=120) for k in (1, 2)), fk.DeepGalerkin()
    for name in ("geometric-basket", "two-wells"):
        entry = fk.catalogue.get(name)
        problem, truth = entry.problem, entry.reference.value
        points = _plain_points(problem, np.random.default_rng(0), 4096)
        for method in methods:
            surface = learn(problem, method, Options(), Recorder())[1]
            value, z = (
                partial(evaluate, quantity, problem, surface, scheme_for(None))
                for quantity in ("value", "z")
            )
            errors = _true_errors(entry, SimpleNamespace(value=value, z=z), *points)
            start = value(0.0, problem.process.x0) / truth - 1
            row(f"`{name}`", f"`{method}`", f"{start:+.2%}", *(f"{x:.1%}" for x in errors))


def merton(t, x, y, grad, hess):
    return -0.18 * grad[0] ** 2 / hess.diagonal()[0]


def uncertain_volatility(t, x, y, grad, hess):
    gamma = hess.trace(x)
    return jnp.maximum(0.1**2 * gamma, 0.2**2 * gamma) / 2


def nonlinear():
    """Two control problems as NonlinearPDEs, with default options."""
    wealth, asset = fk.BrownianMotion([1.0]), fk.GeometricBrownianMotion([100.0], volatility=0.2)
    problems = {
        "merton": fk.NonlinearPDE(wealth, 1.0, lambda x: -jnp.exp(-x / 2), merton),
        "uncertain-volatility": fk.NonlinearPDE(
            asset, 1.0, lambda x: jnp.clip(x - 90, 0, 20), uncertain_volatility
        ),
    }
    header("Problem", "Mean error", "Worst of five", "Largest residual", "Settled", "Met")
    for name, problem in problems.items():
        truth = fk.catalogue.get(name).reference.value
        solutions = [fk.solve(problem, seed=seed) for seed in SEEDS]
        errors = np.array([solution.network_value / truth - 1 for solution in solutions])
        row(
            f"`{name}`",
            f"{errors.mean():+.3%}",
            f"{np.abs(errors).max():.3%}",
            f"{max(solution.residual.equation for solution in solutions):.2g}",
            f"{sum(solution.converged for solution in solutions)}/{len(SEEDS)}",
            verdict(np.abs(errors).max() <= 0.005),
        )


def thousand():
    """Deep Galerkin on `bounded-cosine` at d = 1,000, with its correction, as a whole process."""
    header("Alone", "Corrected", "Memory, MB", "Met")
    timed = harness.run(sys.executable, __file__, "--thousand")
    alone, error, bar = (timed.result[key] for key in ("alone", "error", "bar"))
    met = verdict(abs(alone) <= 0.01 and timed.megabytes < 4000)
    row(f"{alone:+.2%}", f"{error:+.2%} ± {bar:.2%}", f"{timed.megabytes:.0f}", met)


def _thousand():
    entry = fk.catalogue.get("bounded-cosine", dimension=1000)
    solution, truth = fk.solve(entry.problem, fk.DeepGalerkin(), rtol=1e-2), entry.reference.value
    return {
        "alone": solution.network_value / truth - 1,
        "error": solution.estimate.value / truth - 1,
        "bar": solution.estimate.error / abs(truth),
    }


def _seconds_per_step(method):
    """Processor time between the first record of training and the last, after compilation."""
    marks = []

    def mark(record):
        if record.loss is not None:
            marks.append((record.step, time.process_time()))

    learn(fk.catalogue.get("hjb").problem, method, Options(), Recorder(mark))
    steps, seconds = np.subtract(marks[-1], marks[0])
    return seconds / steps


def speed():
    """One training step on `hjb`, beside a peer's. Every side is held to one core."""
    python = harness.PEER / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "deepxde==1.15.0"], check=True)

    def milliseconds(*command):
        return 1e3 * harness.run("taskset", "-c", "0", *command).result["seconds"]

    header("Method", "ms a step", "Peer", "ms a step", "Ratio", "Allowed", "Met")
    peers = {peer: None for _, peer, _ in TIMED.values()}
    for name, (_, peer, allowed) in TIMED.items():
        peers[peer] = peers[peer] or milliseconds(python, harness.HERE / "peer_steps.py", peer)
        ours, theirs = milliseconds(sys.executable, __file__, "--step", name), peers[peer]
        cells = f"{ours:.1f}", peer, f"{theirs:.1f}", f"{ours / theirs:.3f}", f"{allowed:.3f}"
        row(name, *cells, verdict(ours <= allowed * theirs))


_LIKE_PEERS = {"width": 32, "depth": 3, "batch": 256, "training_steps": 250}
TIMED = {
    "Deep BSDE": (fk.DeepBSDE(time_steps=20, **_LIKE_PEERS), "deep-fbsde-nn", 1 / 3),
    "Deep Galerkin": (fk.DeepGalerkin(**_LIKE_PEERS), "DeepXDE", 0.1),
    "Deep Galerkin, exact traces": (fk.DeepGalerkin(probes=0, **_LIKE_PEERS), "DeepXDE", 0.1),
}


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--step", name]:
            print(json.dumps({"seconds": _seconds_per_step(TIMED[name][0])}))
        case ["--thousand"]:
            print(json.dumps(_thousand()))
        case _:
            harness.main(deep_bsde, dbdp, reflected, surfaces, nonlinear, thousand, speed)
