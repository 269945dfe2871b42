"""How often the 95% error bar covers the truth, with a quarter of the runs starved of training."""

import sys
import warnings
from functools import partial

import numpy as np
import unseen
from harness import header, row, verdict

import feynkac as fk


def _listed(name, **settings):
    entry = fk.catalogue.get(name, **settings)
    return entry.problem, entry.reference.value


# Name: how to build it, rtol, runs. A looser rtol trains less, so it leans harder on the audit.
PROBLEMS = {
    "hjb": (partial(_listed, "hjb"), 1e-3, 12),
    "hjb, d = 2": (partial(_listed, "hjb", dimension=2), 2e-3, 16),
    "hjb, lam = 40": (partial(_listed, "hjb", lam=40), 3e-3, 8),
    "allen-cahn": (partial(_listed, "allen-cahn"), 1e-3, 16),
    "default-risk": (partial(_listed, "default-risk"), 1e-3, 12),
    "cva-forward": (partial(_listed, "cva-forward"), 3e-3, 12),
    "two-rates-spread": (partial(_listed, "two-rates-spread"), 3e-3, 16),
    "bounded-cosine": (partial(_listed, "bounded-cosine"), 2e-3, 12),
    "two-wells": (partial(_listed, "two-wells"), 2e-3, 16),
    "jumping-payoff": (partial(_listed, "jumping-payoff"), 1e-2, 16),
    "geometric-asian": (partial(_listed, "geometric-asian"), 3e-3, 16),
    "linear_quadratic": (unseen.linear_quadratic, 3e-3, 12),
    "hidden_hjb": (unseen.hidden_hjb, 5e-3, 12),
    "square_root_rates": (unseen.square_root_rates, 1e-3, 12),
    "manufactured": (unseen.manufactured, 1e-3, 12),
    "unbounded-cosine, d = 8": (partial(_listed, "unbounded-cosine", dimension=8), 1e-2, 4),
    "unbounded-cosine, d = 10": (partial(_listed, "unbounded-cosine", dimension=10), 5e-2, 4),
}
STARVED = {"method": fk.Regression(training_steps=10), "effort": 0.02}


def _runs(problem, truth, rtol, seeds):
    """Rows of relative error, relative bar, whether converged and whether starved."""
    for seed in seeds:
        starved = seed % 4 == 3
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", fk.ConvergenceWarning)
            solution = fk.solve(problem, rtol=rtol, seed=seed, **(STARVED if starved else {}))
        estimate = solution.estimate
        yield estimate.value / truth - 1, estimate.error / abs(truth), solution.converged, starved


def main(names=tuple(PROBLEMS)):
    header(
        *("Problem", "rtol", "Covered", "Starved covered", "Converged"),
        *("Median bar", "RMS error", "Worst error / bar", "Bar within 4 RMS"),
    )
    hits = []
    for name in names:
        build, rtol, count = PROBLEMS[name]
        first = 100 * list(PROBLEMS).index(name)
        runs = list(_runs(*build(), rtol, range(first, first + count)))
        errors, bars, converged, starved = map(np.array, zip(*runs, strict=True))
        covered = np.abs(errors) <= bars
        hits += list(covered)
        sharpness = ["", "", "", ""]
        if converged.any():
            bar, rms = np.median(bars[converged]), np.sqrt(np.mean(errors[converged] ** 2))
            worst = np.max(np.abs(errors / bars)[converged])
            sharpness = [f"{bar:.3%}", f"{rms:.3%}", f"{worst:.1f}", verdict(bar <= 4 * rms)]
        counts = (f"{x.sum()}/{len(x)}" for x in (covered, covered[starved], converged))
        row(name, f"{rtol:.1%}", *counts, *sharpness)
    share = np.mean(hits)
    print(
        f"\n{sum(hits)} of {len(hits)} bars cover the truth: {share:.1%}.", verdict(share >= 0.92)
    )


if __name__ == "__main__":
    main(sys.argv[1:] or tuple(PROBLEMS))
