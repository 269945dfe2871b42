"""Sweeps, as whole processes: `python benchmarks/workflow.py`."""

import harness
import numpy as np
from harness import header, row, verdict

# The problem, its further options, and ten nearby values.
SWEEPS = [
    ("hjb", [], "lam", np.linspace(1, 1.45, 10)),
    ("default-risk", [], "process.volatility", np.linspace(0.2, 0.218, 10)),
    ("geometric-basket", [], "strike", np.linspace(100, 104.5, 10)),
    ("merton", [], "x0", np.linspace(1, 1.09, 10)),
    ("market-three", ["--steps", 32], "cost.scale", np.linspace(1, 1.18, 10)),
]


def sweeps():
    """Ten nearby values against one solve, with default options."""
    header("Problem", "Varied", "One solve, s", "Ten values, s", "Ratio", "Converged", "Met")
    for name, options, varied, values in SWEEPS:

        def timed(values, name=name, options=options, varied=varied):
            listed = f"{varied}={','.join(f'{value:g}' for value in values)}"
            return harness.feynkac("sweep", name, "--json", "--vary", listed, *options)

        one, ten = timed(values[:1]), timed(values)
        ratio, converged = ten.seconds / one.seconds, [r["converged"] for r in ten.result["rows"]]
        cells = (f"{x:.1f}" for x in (one.seconds, ten.seconds, ratio))
        met = verdict(ratio <= 3 and all(converged))
        row(f"`{name}`", f"`{varied}`", *cells, f"{sum(converged)} of 10", met)


if __name__ == "__main__":
    harness.main(sweeps)
