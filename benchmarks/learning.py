"""Every learning benchmark: `python benchmarks/learning.py [STUDY[=SEEDS] ...]`."""

import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import harness
import learning_logs as logs
import learning_systems as systems
import numpy as np
from harness import header, row, verdict

import feynkac as fk

TIMES = np.arange(systems.STEPS) / systems.STEPS

NONLINEAR_FILE = """
kind = "model"
horizon = 1
unknowns = 2
controls = 1
drift = "-x^3 / 3 + (beta[0] + beta[1] * cos(2 * x)) * u"
diffusion = 0.5
running = "u^2"
terminal = "x^2"
"""
ONLINE_SCRIPT = """
import json, numpy as np, feynkac as fk
case = fk.LinearCase("both", lambda t: np.array([1 - 0.8 * t, 0.5 + 0.4 * np.sin(2 * np.pi * t)]))
fit = fk.learn(case.model, case.simulator(){})
print(json.dumps(dict(transitions=fit.transitions)))
"""


def _scores(curves, truth):
    """For each unknown: the mean squared error, and the pointwise and simultaneous coverage."""
    inside = [
        (low <= truth) & (truth <= high)
        for low, high in (curves.band(TIMES), curves.band(TIMES, simultaneous=True))
    ]
    return [((curves.parameter(TIMES) - truth) ** 2).mean(0), inside[0].mean(0), inside[1].all(0)]


def _cells(values, form):
    return ", ".join(format(value, form) for value in values)


def _accuracy(studies, seeds):
    header("System", "RMSE", "Listed", "Pointwise", "Simultaneous", "Likelihood's RMSE", "Met")
    for name, study in studies.items():
        truth = np.array([np.atleast_1d(study.truth(t)) for t in TIMES])
        ours, theirs = [], []
        for seed in range(seeds):
            try:
                fit = fk.learn(study.model, study.source(seed), seed=seed, **study.options)
            except (fk.ProblemError, fk.DivergenceError) as error:
                print(f"{name}, seed {seed}: {error}", file=sys.stderr)
                continue
            if not fit.converged:  # An infinite band must not count as one that covers.
                print(f"{name}, seed {seed}: not converged {fit.diagnostics}", file=sys.stderr)
                continue
            ours.append(_scores(fit, truth))
            if fit.likelihood is not None:
                theirs.append(((fit.likelihood.parameter(TIMES) - truth) ** 2).mean(0))
        squares, pointwise, simultaneous = np.mean(ours, axis=0)
        met = len(ours) == seeds and ((pointwise >= 0.92) & (pointwise <= 0.97)).all()
        met &= (simultaneous >= 0.89).all()
        met &= not study.listed or (np.sqrt(squares) <= 1.15 * np.array(study.listed)).all()
        baseline = _cells(np.sqrt(np.mean(theirs, axis=0)), "#.3g") if theirs else ""
        row(
            name + f" ({seeds - len(ours)} refused)" * (len(ours) < seeds),
            _cells(np.sqrt(squares), "#.3g"),
            _cells(study.listed, "g"),
            _cells(pointwise, ".3f"),
            _cells(simultaneous, ".3f"),
            baseline + f" ({len(theirs)} seeds)" * (0 < len(theirs) < len(ours)),
            verdict(met),
        )


def parameter(seeds=200):
    """Parameter mode, against the true parameters."""
    _accuracy(systems.parameter_studies(), seeds)


def decision(seeds=200):
    """Decision mode, against the trial value that controls the real system best."""
    _accuracy(systems.decision_studies(), seeds)


def costs(seeds=500):
    """Costs-only mode, with 20,000 episodes."""
    _accuracy(systems.cost_studies(), seeds)


def further(seeds=60):
    """Vector controls, a derived and nonlinear feedback, uneven steps, and small logs."""
    _accuracy(systems.further_studies(), seeds)


def change(seeds=200):
    """How often the test of change rejects at 5%, on logs of 100 episodes."""
    header("True parameter", "Rejections")
    model = fk.LinearCase("diffusion", 0.5).model
    for name, beta in {"0.5": 0.5, "0.5 + 0.1 t": lambda t: 0.5 + 0.1 * t}.items():
        simulator = fk.Simulator(model, beta, 1.0)
        logs = (
            systems.logged(simulator, lambda x, rng: -rng.normal(1.5, 1, x.shape) * x, 100, seed)
            for seed in range(seeds)
        )
        rejections = [fk.learn(model, log).change_test().p_value[0] < 0.05 for log in logs]
        row(name, f"{np.mean(rejections):.3f}")


def _measure_coverage(case, seed_count):
    """Each answered seed's pointwise coverage, and the counts of the other outcomes."""
    coverages, outcomes = [], Counter()
    for seed in range(seed_count):
        try:
            with warnings.catch_warnings(action="ignore"):
                fit = fk.learn(case.model, case.create_log(seed), mode=case.mode, basis=case.basis)
        except (fk.ProblemError, fk.DivergenceError) as error:
            is_named = "cannot be identified" in str(error) or "contradict" in str(error)
            outcomes["refused" if is_named else "failed"] += 1
            continue
        if not fit.converged:
            outcomes["unconverged"] += 1
            continue
        low, high = fit.band(TIMES * case.model.horizon)
        coverages.append(np.mean((low <= case.expected) & (case.expected <= high), axis=0))
        if case.basis.size > 1:
            outcomes["changes"] += fit.change_test().p_value[0] < 0.05
    return coverages, outcomes


def measure_coverage(seed_count=200, *prefixes):
    """Coverage on coarse, weak and non-normal logs. `coverage=200,weak` selects by prefix."""
    header("Log", "Mode", "Answered", "Refused", "Other", "Coverage", "Change at 5%", "Met")
    for name, case in logs.COVERAGE_CASES.items():
        if prefixes and not name.startswith(prefixes):
            continue
        coverages, outcomes = _measure_coverage(case, seed_count)
        means = np.mean(coverages, axis=0) if coverages else np.empty(0)
        other_count = outcomes["failed"] + outcomes["unconverged"]
        is_met = not other_count and ((means >= 0.92) & (means <= 0.98)).all()
        row(
            name,
            case.mode,
            len(coverages),
            outcomes["refused"],
            other_count,
            ", ".join(f"{n} {mean:.3f}" for n, mean in zip(case.model.names, means, strict=False)),
            f"{outcomes['changes'] / max(len(coverages), 1):.3f}" * (case.basis.size > 1),
            verdict(is_met) if coverages or other_count else "all refused",
        )


def speed():
    """Whole processes. The logs are of the nonlinear system, with a derived feedback."""
    yardstick_seconds = harness.yardstick()
    header("Source", "Seconds", "Yardsticks", "Allowed", "Memory, MB", "Met")

    def report(name, timed, allowed, megabytes=np.inf):
        ratio = timed.seconds / yardstick_seconds
        figures = (f"{timed.seconds:.1f}", f"{ratio:.2f}", f"{allowed:.2f}")
        met = ratio <= allowed and timed.megabytes <= megabytes
        row(name, *figures, f"{timed.megabytes:.0f}", verdict(met))

    for name, suffix in {"vector environment": ".vector(250)", "single environment": ""}.items():
        timed = harness.run(sys.executable, "-c", ONLINE_SCRIPT.format(suffix))
        report(f"1,000 episodes of 50 steps, {name}", timed, 0.2)
    with tempfile.TemporaryDirectory() as folder:
        model, log = Path(folder, "model.toml"), Path(folder, "log.csv")
        model.write_text(NONLINEAR_FILE)
        episodes = 10**6 // (systems.STEPS + 1) + 1
        million = systems.nonlinear_log(systems.nonlinear_model(), episodes)

        def timed_with(parts):
            with log.open("ab") as file:
                for part in parts:
                    rows = million(part)
                    rows = rows.with_columns(rows["episode"] + part * episodes)
                    rows.write_csv(file, include_header=part == 0, float_precision=8)
            return harness.feynkac("learn", "--json", model, log)

        small = timed_with(range(1))
        report("log of a million rows", small, 0.5)
        linear = 10 * small.seconds / yardstick_seconds
        report("log of ten million rows", timed_with(range(1, 10)), linear, 10 * small.megabytes)


if __name__ == "__main__":
    harness.main(parameter, decision, costs, further, change, speed, coverage=measure_coverage)
