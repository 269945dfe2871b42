"""Default solves of generated problems: `python benchmarks/honesty.py [FAMILY[=RUNS] ...]`.

Each run is logged to stderr. With `--log FILE` it is also appended to FILE, and runs that FILE
already holds are not repeated.
"""

import argparse
import json
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
from families import load_families
from harness import header, refuse_unknown, row

import feynkac as fk

FAMILIES = load_families()
DEFAULT_RUN_COUNT = 30


class Outcome(NamedTuple):
    """One run. `status` is "converged", "unconverged", "diverged" or "refused".

    `misses` has the error of each entry of the estimate in error bars, and `bar` is the widest
    error bar relative to the true value.
    """

    status: str
    seconds: float
    misses: tuple[float, ...] = ()
    bar: float = np.inf
    bounded: bool | None = None


def run_case(family, seed, certify=True):
    """Solve one case, and compare its error bar and any certificate with the true value."""
    case, start_time = FAMILIES[family](np.random.default_rng(seed)), time.process_time()
    with warnings.catch_warnings(action="ignore", category=fk.ConvergenceWarning):
        try:
            solution = fk.solve(case.problem, seed=seed)
        except (fk.DivergenceError, fk.ProblemError) as error:
            status = "diverged" if isinstance(error, fk.DivergenceError) else "refused"
            return Outcome(status, time.process_time() - start_time)
        estimate, seconds = case.get_estimate(solution), time.process_time() - start_time
        bounded = None
        if certify and case.bounded and (bounds := solution.certificate) is not None:
            bounded = bool(bounds.low <= case.bounded(bounds.steps) <= bounds.high)
    misses = np.abs(estimate.value - case.truth) / estimate.error
    bar = float(np.max(estimate.error / np.abs(case.truth)))
    status = "converged" if solution.converged else "unconverged"
    return Outcome(status, seconds, tuple(np.ravel(misses).tolist()), bar, bounded)


def collect_outcomes(run_counts, worker_count, log_path):
    """Return the outcomes by family and seed. Even seeds are certified too."""
    outcomes = {}
    if log_path and log_path.exists():
        records = map(json.loads, log_path.read_text().splitlines())
        outcomes = {(family, seed): Outcome(*fields) for family, seed, *fields in records}
    cases = [(family, seed) for family, count in run_counts.items() for seed in range(count)]
    cases.sort(key=lambda case: case[1])
    # The families have started JAX's threads, after which a fork deadlocks.
    with ProcessPoolExecutor(worker_count, get_context("spawn")) as pool:
        futures = {
            pool.submit(run_case, family, seed, seed % 2 == 0): (family, seed)
            for family, seed in cases
            if (family, seed) not in outcomes
        }
        for future in as_completed(futures):
            case = futures[future]
            outcomes[case] = future.result()
            print(*case, outcomes[case], file=sys.stderr, flush=True)
            if log_path:
                with log_path.open("a") as log:
                    print(json.dumps([*case, *outcomes[case]]), file=log)
    return outcomes


def print_row(name, outcomes):
    misses = [miss for outcome in outcomes for miss in outcome.misses]
    converged = [outcome for outcome in outcomes if outcome.status == "converged"]
    certified = [outcome.bounded for outcome in outcomes if outcome.bounded is not None]
    row(
        name,
        len(outcomes),
        len(converged),
        sum(not outcome.misses for outcome in outcomes),
        f"{sum(miss <= 1 for miss in misses)} of {len(misses)}",
        sum(bool(outcome.misses) and outcome.bar == np.inf for outcome in outcomes),
        f"{max((max(outcome.misses) for outcome in converged), default=0):.1f}",
        f"{sum(certified)} of {len(certified)}" if certified else "",
        f"{np.median([outcome.seconds for outcome in outcomes]):.1f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY[=RUNS]", default=list(FAMILIES))
    parser.add_argument("--workers", type=int, default=1, help="number of solver processes")
    parser.add_argument("--log", type=Path, help="JSON lines of the finished runs")
    arguments = parser.parse_args()
    requested = [word.partition("=") for word in arguments.families]
    run_counts = {name: int(count or DEFAULT_RUN_COUNT) for name, _, count in requested}
    refuse_unknown("family", run_counts, FAMILIES)
    outcomes = collect_outcomes(run_counts, arguments.workers, arguments.log)
    header(
        *("Family", "Runs", "Converged", "Raised", "Bars that cover", "Infinite bars"),
        *("Worst converged miss, in bars", "Certificates that hold", "Median CPU s"),
    )
    for family, count in run_counts.items():
        print_row(family, [outcomes[family, seed] for seed in range(count)])


if __name__ == "__main__":
    main()
