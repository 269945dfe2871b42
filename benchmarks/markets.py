"""The figures of docs/market-benchmarks.md.

python benchmarks/markets.py                   # every study
python benchmarks/markets.py speed references  # some of them
"""

import time
import warnings
from dataclasses import replace

import harness
import numpy as np
from harness import header, row, verdict
from market_grid import solve_game, solve_market
from scipy.interpolate import CubicSpline

import feynkac as fk

# Market, exponent, steps, welfare loss, and the first agents' initial marginal costs. Quadratic
# rows are exact. The others come from finite differences (continuous time) or dynamic programming.
EXOGENOUS = [
    ("two", 2, None, 2.065424, [-0.603311]),
    ("two", 2, 32, 1.961873, [-0.580968]),
    ("long", 2, None, 19.208957, [-0.612372]),
    ("long", 2, 128, 17.742016, [-0.567289]),
    ("three", 2, None, 3.713480, [-0.809790, 0.575108, 0.234682]),
    ("three", 2, 32, 3.535748, [-0.789338, 0.561782, 0.227556]),
    ("ten", 2, None, 8.233788, [-0.358722, 0.367182, -0.459924]),
    ("ten", 2, 32, 7.842882, [-0.350560, 0.358988, -0.446831]),
    ("two", 1.5, None, 2.326140, [-0.643449]),
    ("two", 1.5, 32, 2.228601, [-0.629135]),
    ("long", 1.5, None, 21.521657, [-0.646808]),
    ("long", 1.5, 128, 20.080816, [-0.619324]),
    ("three", 1.5, None, 4.07579, [-0.7772, 0.7207, 0.2909]),
    ("three", 1.5, 32, 3.905405, [-0.76418, 0.70677, 0.29062]),
]
REFERENCES = {case[:3]: case[3:] for case in EXOGENOUS}

# Market, exponent, initial price, volatility and (where published) return, and the tolerance.
ENDOGENOUS = [
    ("dividend", 2, [1.180680, 1.129394], 2e-3),
    ("dividend", 1.5, [1.20632, 1.11701], 2e-3),
    ("short dividend", 1.5, [0.50607, 1.06105], 2e-3),
    ("dividend-ten", 2, [0.36121, 1.24535, 0.21577], 1e-3),
]


def market(name, exponent=1.5):
    if name == "long":
        return fk.catalogue.get("market-two", exponent=exponent, horizon=16).problem
    if name == "short dividend":
        cost = fk.PowerCost(0.005 * exponent, exponent)
        return fk.Market([1, 2], [3, -3], 1, 0.4, cost, dividend=fk.Dividend(2, 1))
    return fk.catalogue.get(f"market-{name}", exponent=exponent).problem


def errors(solution, loss, marginal):
    """The relative error of the welfare loss, and the worst of the initial marginal costs."""
    found = solution.marginal_cost(0, solution.market.initial_positions, 0)[: len(marginal)]
    return abs(solution.welfare_loss.value / loss - 1), np.max(abs(found / marginal - 1))


def accurate(solution, loss_error, marginal_error):
    return solution.converged and loss_error <= 1e-3 and marginal_error <= 5e-3


def speed():
    """Whole processes of `feynkac solve`, against the yardstick."""
    yardstick = harness.yardstick()
    header("Market", "Steps", "Value", "Epsilon / costs", "Seconds", "Yardsticks", "Target", "Met")
    for name, steps, share, allowed in [
        ("three", 32, 1e-4, 1),
        ("ten", 32, 1e-4, 1),
        ("crowd", 32, 1e-3, 4),
        ("assets", 32, 1e-3, 4),
        ("three", None, None, None),
        ("dividend-ten", None, None, None),
    ]:
        timed = harness.solve(f"market-{name}", *(["--steps", steps] if steps else []))
        result, ratio = timed.result, timed.seconds / yardstick
        certificate = result["certificate"]
        row(
            name,
            steps or "continuous",
            fk.Estimate(result["value"], result["error"]),
            f"{certificate['share']:.1e}",
            f"{timed.seconds:.1f}",
            f"{ratio:.2f}",
            f"{share:.0e} in {allowed}" if share else "converges",
            verdict(
                result["converged"]
                and (not share or (certificate["share"] <= share and ratio <= allowed))
            ),
        )
    print(
        f"\nThe last has volatility {fk.Estimate(**result['initial_volatility'])}, summed epsilon "
        f"{sum(certificate['epsilon']):.1e} at {certificate['steps']} steps, and dividend mismatch "
        f"{certificate['dividend_mismatch']:.1e}."
    )


def references():
    """Default solves against every known value."""
    header("Market", "q", "Steps", "Welfare loss", "Its error", "Marginal costs' error", "Met")
    for name, exponent, steps, *truth in EXOGENOUS:
        solution = fk.solve(market(name, exponent), steps=steps)
        found = errors(solution, *truth)
        cells = (f"{error:.3%}" for error in found)
        met = verdict(accurate(solution, *found))
        row(name, exponent, steps or "continuous", solution.welfare_loss, *cells, met)
    print()
    header("Market", "q", "Initial price", "Initial volatility", "Reference", "Worst error", "Met")
    for name, exponent, truth, tolerance in ENDOGENOUS:
        solution = fk.solve(market(name, exponent))
        estimates = (solution.initial_price, solution.initial_volatility)
        mu = solution.excess_return(0, solution.market.initial_positions, 0)
        error = np.max(abs(np.array([*map(float, estimates), mu])[: len(truth)] / truth - 1))
        met = verdict(solution.converged and error <= tolerance)
        row(name, exponent, *estimates, ", ".join(map(str, truth)), f"{error:.3%}", met)


def seeds():
    """Twenty seeds at kappa T = 20, where kappa^2 = 1.5 is the quadratic market's."""
    horizon = 20 / np.sqrt(1.5)
    header("q", "Control variate", "Failures", "Bars that cover", "Worst errors", "Worst epsilon")
    for exponent, kind in [(1.5, "stationary"), (2, "frictionless")]:
        problem = replace(market("long", exponent), horizon=horizon)
        loss, marginal = REFERENCES["long", exponent, None]
        # So far from both ends, extra time adds the stationary loss and changes nothing else.
        loss += (horizon - 16) * fk.stationary_equilibrium(problem).welfare_loss_rate
        method = fk.CertificateDescent(control_variate=kind)
        solutions = [fk.solve(problem, method, seed=seed) for seed in range(20)]
        found = [errors(solution, loss, marginal) for solution in solutions]
        row(
            exponent,
            kind,
            sum(not accurate(s, *e) for s, e in zip(solutions, found, strict=True)),
            sum(abs(s.welfare_loss.value - loss) <= s.welfare_loss.error for s in solutions),
            "loss {:.3%}, marginal costs {:.3%}".format(*np.max(found, axis=0)),
            f"{max(s.certificate.share for s in solutions):.1e}",
        )


def ablation():
    """Summed epsilon as a share of the costs, before training and after at most 800 steps."""
    cases = [("three", 32), ("ten", 32), ("long", 128)]
    header("Start", *(f"{name}, {steps} steps" for name, steps in cases))
    kinds = ("frictionless", "small-cost", "quadratic", "stationary")
    starts = [(kind, fk.CertificateDescent(control_variate=kind), None) for kind in kinds]
    starts.append(("a solved `two`, 266 steps", None, fk.solve(market("two"), steps=32)))
    starts.append(("stationary, by `CostMinimisation`", fk.CostMinimisation(), None))
    for label, method, warm in starts:
        cells, effort = [], (266.5 if warm else 800) / 6400
        for name, steps in cases:
            solution = fk.solve(market(name), method, steps=steps, effort=effort, warm_start=warm)
            shares = solution.epsilon_history[1] / solution.certificate.costs
            cells.append(f"{shares[0]:.1e} → {shares[-1]:.1e}")
        row(label, *cells)


def coverage():
    """Ten seeds each: how often the error bars hold the reference."""
    header("Market", "Figure", "Bars that cover", "Median bar", "Worst error")
    for name, truths in [
        ("three", {"welfare_loss": 4.07579}),
        ("dividend", {"initial_price": 1.20632, "initial_volatility": 1.11701}),
    ]:
        solutions = [fk.solve(market(name), seed=seed) for seed in range(10)]
        for figure, truth in truths.items():
            estimates = [getattr(solution, figure) for solution in solutions]
            misses, bars = np.transpose([(abs(e.value - truth), e.error) for e in estimates])
            row(
                name,
                figure,
                np.sum(misses <= bars),
                f"{np.median(bars):.1e}",
                f"{misses.max():.1e}",
            )


def feedback():
    """Dividend markets in which errors of the volatility amplify themselves, against a grid."""
    header("Endowments", "Supply", "Steps", "Price", "Grid", "Volatility", "Grid", "Converged")
    for endowments, supply, scale, drift, steps, copy_count in [
        ([0.5, -1.25], 0.5, 0.1, 2, None, 1),
        ([0.5, -1.25], 0.5, 0.1, 2, 16, 1),
        ([0, -1.5], 0.5, 0.05, 5, None, 1),
        ([1, -1], 3, 0.1, 5, None, 1),
        ([0.5, -1.25], 0.5, 0.1, 2, None, 2),
    ]:
        # Copies of both agents, with as many times the supply, leave the prices unchanged.
        cost, dividend = fk.PowerCost(scale, 1.5), fk.Dividend(drift, 1)
        pair, problem = (
            fk.Market([1, 2] * n, endowments * n, supply * n, 1, cost, dividend=dividend)
            for n in (1, copy_count)
        )
        expected = solve_game(pair, steps) if steps else solve_market(pair, 20, (141, 49))[0]
        solution = fk.solve(problem, steps=steps, effort=0.25)
        row(
            ", ".join(map(str, endowments * copy_count)),
            problem.supply,
            steps or "continuous",
            *(solution.initial_price, f"{expected[0]:.5f}"),
            *(solution.initial_volatility, f"{expected[1]:.5f}"),
            verdict(solution.converged),
        )


def true_rates(solution, paths):
    """From the Riccati equations or, for two agents under a power cost, by dynamic programming."""
    problem, (_, steps, _) = solution.market, paths.rates.shape
    times, positions, w = paths.times[:-1], paths.positions[:, :-1], paths.w[:, :-1]
    if problem.cost.exponent == 2:
        return fk.quadratic_equilibrium(problem, solution.steps).trading_rate(times, positions, w)
    h, held = problem.horizon / steps, np.linspace(-10, 10, 2001)
    shocks, weights = np.polynomial.hermite_e.hermegauss(31)
    marginal, rates = np.zeros_like, np.empty((*w.shape, 2))

    def rate(y):
        return np.sign(y) * abs(y) ** (1 / (problem.cost.exponent - 1))

    for k in reversed(range(steps)):
        reached = np.clip(held + np.sqrt(h) * shocks[:, None], -10, 10)
        y = weights @ marginal(reached) / weights.sum() - h * problem.risk_aversion.mean() * held
        marginal = CubicSpline(held - h * rate(y), y)
        rates[:, k] = np.outer(rate(marginal(positions[:, k, 0] + w[:, k])), [1, -1])
    return rates


def rate_error(solution):
    """The relative RMS error of the trading rates, along the solution's own paths."""
    paths = solution.simulate(128)
    truth = true_rates(solution, paths)
    return np.linalg.norm(paths.rates - truth) / np.linalg.norm(truth)


def algorithms(exponents=(2, 1.5), count=20):
    """One round of each method on `two`. A failure is a divergence, or an error above 5%."""
    header("q", "Method", "Control variate", "Median error", "Worst error", "Failures", "CPU s")
    methods = [
        (f"Algorithm {number}", text, algorithm(control_variate=given))
        for number, algorithm in [(1, fk.ShootingBSDE), (2, fk.FeedbackBSDE)]
        for text, given in [("no", None), ("yes", "auto")]
    ]
    for exponent in exponents:
        problem = market("two", exponent)
        for label, text, method in [*methods, ("default", "yes", fk.CertificateDescent())]:
            found, seconds = [], []
            for seed in range(count):
                started = time.process_time()
                try:
                    solution = fk.solve(problem, method, steps=16, seed=seed, effort=1 / 8, rtol=1)
                    seconds.append(time.process_time() - started)
                    found.append(rate_error(solution))
                except fk.DivergenceError:
                    found.append(np.inf)
            cells = (f"{np.median(found):.1e}", f"{max(found):.1e}")
            failures = f"{sum(not error <= 0.05 for error in found)} of {count}"
            row(exponent, label, text, *cells, failures, f"{np.median(seconds or [0]):.1f}")


def play():
    """Fictitious play beside the default method, with 16 steps."""
    header("Market", "q", "Method", "Stages", "Clearing error", "Epsilon", "Rate error", "CPU s")
    alone = fk.CertificateDescent(control_variate="frictionless")
    weights = [(f"play, chi = {chi}", fk.FictitiousPlay(chi=chi)) for chi in (0, 0.5, 1)]
    for name, exponent, methods in [
        ("two", 2, [*weights, ("default, no control variate", alone)]),
        ("three", 2, [*weights, ("default, no control variate", alone)]),
    ]:
        for label, method in methods:
            started = time.process_time()
            solution = fk.solve(market(name, exponent), method, steps=16)
            seconds, stages = time.process_time() - started, solution.stages
            played = (len(stages), f"{stages[-1].clearing_error:.1e}") if stages else ("", "")
            errors = (
                f"{error:.1e}" for error in (solution.certificate.share, rate_error(solution))
            )
            row(name, exponent, label, *played, *errors, f"{seconds:.0f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fk.ConvergenceWarning)
    harness.main(speed, references, seeds, ablation, coverage, feedback, algorithms, play)
