"""What breadth.py times inside Python: `breadth_session.py JOB KEYWORDS`, the keywords in JSON."""

import json
import resource
import sys
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import polars as pl
import uneven_problems

import feynkac as fk
from feynkac.core.changes import changed
from feynkac.core.exports import numbered

POINTS = 1_000_000


class Meter:
    """Times named pieces of work, and notes when JAX traces and compiles."""

    def __init__(self):
        self.seconds, self.compilations, self._spans = {}, 0, []
        self.capped = []
        """The pieces that met their cap on work before their tolerance."""
        jax.monitoring.register_event_time_span_listener(self._note)

    def _note(self, event, start, end, **_):
        if event.startswith("/jax/core/compile/"):
            self._spans.append((start, end))
            self.compilations += event.endswith("backend_compile_duration")

    @contextmanager
    def __call__(self, name):
        started = time.perf_counter()
        with warnings.catch_warnings(record=True, action="always") as caught:
            yield
        self.seconds[name] = time.perf_counter() - started
        if any(warning.category is fk.ConvergenceWarning for warning in caught):
            self.capped.append(name)

    @property
    def compiling(self):
        """Seconds in which any thread traced or compiled."""
        total = reached = 0.0
        for start, end in sorted(self._spans):
            total += max(end - max(start, reached), 0)
            reached = max(reached, end)
        return total


def write_log(folder, kind, size):
    uneven_problems.log(size).write_csv(folder / "log.csv", float_precision=6)
    return {}


def write_fit(folder, kind, stated):
    """`feynkac learn` saves nothing, and `eval` and `report` need a fit of a model in a file."""
    _solved(fk.read_problem(stated), folder).save(folder / "result.fk")
    return {}


def _problem(kind, **sizes):
    return (
        uneven_problems.model() if kind == "learning" else getattr(uneven_problems, kind)(**sizes)
    )


def _solved(problem, folder, **options):
    if isinstance(problem, fk.ParametricModel):
        return fk.learn(problem, folder / "log.csv")
    return fk.solve(problem, **options)


def once(folder, kind, rtol, steps=None, **sizes):
    """One solve: its time apart from compiling, and the memory that was held before it."""
    meter, imported = Meter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    with meter("solve"):
        result = _solved(_problem(kind, **sizes), folder, rtol=rtol, steps=steps)
    computing = meter.seconds["solve"] - meter.compiling
    return {"computing": computing, "imported": imported, "converged": bool(result.converged)}


def features(folder, kind, size, rtol, varied, value, rows, launched):
    """The first use of each feature. It leaves `rows` points for the command line."""
    meter, problem = Meter(), _problem(kind, size=size)
    result = _solved(problem, folder, rtol=rtol)
    meter.seconds["cold"], before = time.time() - launched, meter.compilations
    with meter("warm"):
        second = _solved(changed(problem, {varied: value}), folder, rtol=rtol)
    found = _headline(result) | {
        "compilations": meter.compilations - before,
        "converged": bool(result.converged and second.converged),
    }

    surface, columns = _points(result, problem)
    with meter("points"):
        surface(*columns.values())
    table = {k: v for name, x in columns.items() for k, v in numbered(name, x[:rows]).items()}
    pl.DataFrame(table).write_csv(folder / "points.csv", float_precision=6)
    for name in ("at", "gradient_at"):
        if hasattr(result, name):
            with meter(name):
                getattr(result, name)(0.3, columns["x"][0])
    if kind not in {"nonlinear", "fbsde", "learning"}:
        with meter("certify"):
            assert result.certificate is not None, result.no_certificate_reason

    saved = folder / "session.fk"
    with meter("save"):
        result.save(saved)
    with meter("load"):
        fk.load(saved, problem)
    with meter("page"):
        from feynkac.report import page

        page(result)
    if kind != "learning":
        with meter("sweep"):
            values = [1.01 * value, 1.02 * value]
            assert fk.sweep(problem, {varied: values}, rtol=rtol, warm_start=second).complete
    return found | meter.seconds | {"capped": meter.capped}


def _headline(result):
    """The figure that the command line prints first."""
    if isinstance(result, fk.Fit):
        low, high = result.band(0.0)
        return {"value": result.parameter(0.0)[0], "error": (high - low)[0] / 2}
    if isinstance(result, fk.NonlinearSolution):
        return {"value": result.network_value, "error": None}
    if isinstance(result, fk.GameSolution):
        estimate = result.estimates[0]
    else:
        estimate = result.welfare_loss if isinstance(result, fk.MarketSolution) else result.estimate
    return {"value": estimate.value, "error": estimate.error}


def _points(result, problem):
    """The result's main function, and its arguments at a million points around the start."""
    rng = np.random.default_rng(0)
    columns = {"t": rng.uniform(0, problem.horizon, POINTS)}
    if isinstance(result, fk.Fit):
        return result.parameter, columns
    if isinstance(problem, fk.Market):
        moves = rng.normal(0, 0.1, (POINTS, len(problem.initial_positions)))
        positions = problem.initial_positions + moves - moves.mean(axis=1, keepdims=True)
        return result.trading_rate, columns | {"x": positions, "w": rng.normal(0, 0.5, POINTS)}
    x0 = getattr(problem, "process", problem).x0
    states = rng.normal(x0, 0.1 * (1 + np.abs(x0)), (POINTS, len(x0)))
    return getattr(result, "policy", result.value), columns | {"x": states}


if __name__ == "__main__":
    job = {job.__name__: job for job in (write_log, write_fit, once, features)}[sys.argv[1]]
    keywords = json.loads(sys.argv[2])
    print(json.dumps(job(Path(keywords.pop("folder")), **keywords), default=float))
