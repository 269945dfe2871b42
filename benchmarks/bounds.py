"""Early exercise and certificates: `python benchmarks/bounds.py [speed] [puts] [intervals] ...`."""

import warnings

import harness
import jax.numpy as jnp
import numpy as np
from harness import header, row, verdict
from lattice import Lattice

import feynkac as fk
from feynkac.core.certificates import TWO_SIDED_99
from feynkac.core.entropy import ExponentialMean


def speed():
    """Whole processes of `max-call` with default options."""
    yardstick_seconds = harness.yardstick()
    header("d", "Bounds", "Apart", "Reference", "Seconds", "Yardsticks", "Met")
    for dimension in (2, 5, 10, 50):
        timed = harness.solve("max-call", "--set", f"dimension={dimension}")
        truth = fk.catalogue.get("max-call", dimension=dimension).reference
        low, high = (timed.result["certificate"][end] for end in ("low", "high"))
        least, most = truth.value - truth.uncertainty, truth.value + truth.uncertainty
        apart, ratio = high / low - 1, timed.seconds / yardstick_seconds
        row(
            dimension,
            f"[{low:.3f}, {high:.3f}]",
            f"{apart:.2%}",
            f"[{least:.3f}, {most:.3f}]",
            f"{timed.seconds:.1f}",
            f"{ratio:.2f}",
            verdict(low <= most and least <= high and apart <= 0.005 and ratio <= 3),
        )


def _puts(name, dimensions):
    header("d", "Estimate", "Truth", "Error", "Converged", "Bounds", "Dates", "Met")
    for dimension in dimensions:
        entry = fk.catalogue.get(name, dimension=dimension)
        solution, truth = fk.solve(entry.problem), entry.reference.value
        estimate, bounds = solution.estimate, solution.certificate
        miss = estimate.value - truth
        row(
            dimension,
            estimate,
            f"{truth:.6f}",
            f"{miss / truth:+.3%}",
            verdict(solution.converged),
            f"[{bounds.low:.5f}, {bounds.high:.5f}]",
            bounds.steps,
            verdict(abs(miss) <= 1e-3 * truth and bounds.low <= truth <= bounds.high),
        )


def puts():
    """The Bermudan put on a product, with default options."""
    _puts("product-put", (1, 5, 10, 20, 40))


def american():
    """The same with continuous exercise."""
    _puts("american-put", (1, 10, 40))


def intervals():
    """Certificates of default solves, from the structure that the catalogue declares."""
    header("Problem", "Bounds", "Truth", "Width", "Steps", "Step bias", "Met")
    for name in ("cva-forward", "allen-cahn", "default-risk", "two-wells"):
        entry = fk.catalogue.get(name)
        bounds, truth = fk.solve(entry.problem).certificate, entry.reference.value
        narrow = abs(bounds.step_bias) < bounds.width <= 3e-3 * abs(truth)
        row(
            f"`{name}`",
            f"[{bounds.low:.6g}, {bounds.high:.6g}]",
            f"{truth:.6g}",
            f"{bounds.width / abs(truth):.3%}",
            bounds.steps,
            f"{bounds.step_bias / abs(truth):+.3%}",
            verdict(narrow and bounds.low <= truth <= bounds.high),
        )


def _uneven_basket(dates):
    """A call on a geometric basket of six unlike, correlated assets with large dividends."""
    rng = np.random.default_rng(7)
    x0, volatility, weights = rng.uniform([[5e5], [0.15], [0.05]], [[2e6], [0.6], [0.3]], (3, 6))
    drift, correlation = rng.uniform(-0.12, 0, 6), np.corrcoef(rng.standard_normal((6, 10)))
    start, loading = np.prod(x0**weights), weights * volatility

    def call(x):
        return jnp.maximum(jnp.prod(x**weights) - 0.97 * start, 0)

    def reduced(u):
        return start * np.maximum(np.exp(u) - 0.97, 0)

    problem = fk.SemilinearPDE(
        fk.GeometricBrownianMotion(x0, drift, volatility, correlation),
        2.0,
        call,
        discount=0.04,
        obstacle=lambda t, x: call(x),
        exercise_times=dates,
    )
    motion = weights @ (drift - volatility**2 / 2), np.sqrt(loading @ correlation @ loading)
    return problem, Lattice(
        *motion, 2.0, reduced, None, lambda t, u: reduced(u), dates, 0.04
    ).value()


def _funded_straddle():
    """A Bermudan straddle, hedged by someone who borrows at 9% and lends at 1%."""

    def funding(xp, y, z):
        return -0.01 * y - 0.04 * z / 0.25 + 0.08 * xp.maximum(z / 0.25 - y, 0)

    def reduced(u):
        return 1e-4 * np.abs(np.exp(u) - 1.2)

    dates = [0.1, 0.5, 0.6]
    problem = fk.SemilinearPDE(
        fk.GeometricBrownianMotion([1e-4], 0.05, 0.25),
        1.0,
        lambda x: 0.8 * jnp.abs(x - 1.2e-4),
        lambda t, x, y, z: funding(jnp, y, z[0]),
        obstacle=lambda t, x: jnp.abs(x - 1.2e-4),
        exercise_times=dates,
    )
    functions = lambda u: 0.8 * reduced(u), lambda t, u, y, z: funding(np, y, z)
    truth = Lattice(0.05 - 0.25**2 / 2, 0.25, 1.0, *functions, lambda t, u: reduced(u), dates)
    return problem, truth.value()


def coverage():
    """Problems that were not tuned on, at rtol = 0.3%. Every fourth run is starved of training."""
    starved = {"method": fk.Regression(training_steps=20), "effort": 0.05}
    header("Problem", "Bars cover", "Bounds cover", "Median bar", "RMS error", "Starved bar")
    for name, (problem, truth), count in (
        ("basket, 5 uneven dates", _uneven_basket([0.1, 0.25, 1.0, 1.1, 1.9]), 12),
        ("basket, American", _uneven_basket(None), 4),
        ("straddle with two rates", _funded_straddle(), 4),
    ):
        runs, bounded = [], []
        for seed in range(count):
            solution = fk.solve(problem, rtol=3e-3, seed=seed, **(starved if seed % 4 == 3 else {}))
            runs.append((solution.estimate.value / truth - 1, solution.estimate.error / truth))
            if bounds := solution.certificate:
                bounded.append(bounds.low <= truth <= bounds.high)
        (errors, bars), fed = np.transpose(runs), np.arange(count) % 4 < 3
        row(
            name,
            f"{np.sum(np.abs(errors) <= bars)}/{count}",
            f"{sum(bounded)}/{count}" if bounded else "nothing declared",
            f"{np.median(bars[fed]):.2%}",
            f"{np.sqrt(np.mean(errors[fed] ** 2)):.2%}",
            f"{np.median(bars[~fed]):.1%}",
        )


def measure_entropy_failures(deviation, shape, path_count, trial_count):
    """Return how often the upper 99.5% limit of log E exp(R) is false, and how often finite.

    R has standard deviation `deviation`. It is normal if `shape` is None, and otherwise a gamma
    variable of shape |shape|, negated if `shape` is negative.
    """
    rng, size = np.random.default_rng(0), (trial_count, path_count)
    if shape is None:
        samples, expected = deviation * rng.standard_normal(size), deviation**2 / 2
    else:
        scale = np.sign(shape) * deviation / np.sqrt(abs(shape))
        samples = scale * rng.standard_gamma(abs(shape), size)
        expected = -abs(shape) * np.log1p(-scale) if scale < 1 else np.inf
    limits = np.array([ExponentialMean.of(x, 1.0, x.mean()).limit(TWO_SIDED_99) for x in samples])
    return np.mean(limits < expected), np.mean(np.isfinite(limits))


def entropy():
    """The entropy bound's failure rate, whose target is 0.5%, and (in brackets) its finite rate."""
    deviations = (0.5, 0.75, 1, 1.5, 2, 3, 4)
    laws = {"normal": None, "skewness 0.5": 16, "skewness 1": 4, "skewness 2": 1, "skewness -1": -4}
    header("Law of R", *(f"sd {deviation}" for deviation in deviations))
    for name, shape in laws.items():
        rates = [measure_entropy_failures(x, shape, 2048, 2000) for x in deviations]
        row(name, *(f"{false:.2%} ({finite:.0%})" for false, finite in rates))


if __name__ == "__main__":
    warnings.simplefilter("ignore", fk.ConvergenceWarning)
    harness.main(speed, puts, american, intervals, coverage, entropy)
