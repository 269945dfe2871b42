"""Control and games: `python benchmarks/control.py [speed|methods|temperature|coverage]`."""

import json
import sys
import time
import warnings

import numpy as np
from harness import header, main, row, run, solve, verdict, yardstick

# Name, allowed error in the value, and the optimal initial action or its first entries.
CONTROL = [
    ("merton", 1e-3, [1.2]),
    ("factor-portfolio", 1e-3, [0.3, 0.44, 1.2, 0.64]),
    ("long-only-portfolio", 1e-3, [0, 0.38429, 0, 0, 0, 0, 0.13633, 0.43758, 0.04180, 0]),
    ("uncertain-volatility", 3e-3, None),
    ("uncertain-basket", 3e-3, None),
    ("linear-quadratic", 1e-3, [0.226479, 0.615004, 0.339009]),
    ("box-control", 1e-3, None),
]
UNSEEN = ["liquidation", "consumption", "bounded_push", "two_targets", "growing_regulator"]


def relative(found, truth):
    return np.linalg.norm(np.subtract(found, truth)) / np.linalg.norm(truth)


def speed():
    """Whole processes with default options, certificates included."""
    unit = yardstick()
    header(
        "Problem", "Seconds", "Yardsticks", "Allowed", "Error bar", "True error", "Action", "Met"
    )
    intervals = []
    for name, allowed, action in [*CONTROL, ("dense", 2e-3, None)]:
        timed = run(sys.executable, __file__, "--dense") if name == "dense" else solve(name)
        answer, limit = timed.result, 3 if name == "dense" else 1
        truth = answer["reference"]["value"]
        error = answer["value"] / truth - 1
        miss = action and relative(answer["initial_action"][: len(action)], action)
        met = abs(error) < allowed and (miss or 0) < 0.02 and timed.seconds < limit * unit
        cells = (
            f"{answer['error'] / abs(truth):.4%}",
            f"{error:+.4%}",
            f"{miss:.2%}" if action else "",
        )
        label = "100 states, dense" if name == "dense" else f"`{name}`"
        row(
            label,
            f"{timed.seconds:.0f}",
            f"{timed.seconds / unit:.2f}",
            limit,
            *cells,
            verdict(met),
        )
        if name in {"linear-quadratic", "box-control"}:
            intervals.append((name, answer["certificate"], truth))
    print()
    header("Certificate", "Steps", "Interval", "Width", "Step bias", "Met")
    for name, bounds, truth in intervals:
        width, bias = (bounds["high"] - bounds["low"]) / truth, bounds["step_bias"] / truth
        ends = f"{bounds['low']:.4f} to {bounds['high']:.4f}"
        met = verdict(abs(bias) < width < 0.01)
        row(f"`{name}`", bounds["steps"], ends, f"{width:.3%}", f"{bias:+.3%}", met)
    print()
    header("Game", "Seconds", "Yardsticks", "Allowed", "Bar", "Cost", "Policy", "Epsilon", "Met")
    for players, limit in ((10, 1), (50, 3), (0, 1)):
        timed = run(sys.executable, __file__, "--game", str(players))
        bar, cost, policy, epsilon = timed.result["errors"]
        met = cost < 2e-3 and policy < 0.01 and epsilon < 5e-3 and timed.seconds < limit * unit
        name = f"`inter-bank`, {players} players" if players else "`asymmetric-game`"
        cells = (f"{x:.3%}" for x in (bar, cost, policy, epsilon))
        row(
            name, f"{timed.seconds:.0f}", f"{timed.seconds / unit:.2f}", limit, *cells, verdict(met)
        )


def dense():
    from unseen_control import dense_regulator

    import feynkac as fk

    problem, truth = dense_regulator()
    estimate = fk.solve(problem).estimate
    print(
        json.dumps(
            {"value": estimate.value, "error": estimate.error, "reference": {"value": truth}}
        )
    )


def game_errors(players, method=None, **options):
    """For the worst player: the relative bar, the errors of cost and policy, and epsilon."""
    import jax

    import feynkac as fk
    from feynkac.catalogue import banks

    if players:
        entry = fk.catalogue.get("inter-bank", players=players)
        game, costs = entry.problem, entry.reference.value

        def best(t, x):
            return jax.vmap(banks.bank_policy, (None, 0))(t, x)[..., 0]
    else:
        lq = banks.unequal_players()
        curvatures, levels = lq.riccati(1.0)
        game, costs = lq.game(), curvatures @ lq.x0 @ lq.x0 + levels

        def best(t, x):
            return -x @ lq.gains(lq.riccati(1 - t)[0]).T

    solution = fk.solve(game, method, **options)
    paths = solution.simulate(128, steps=32)
    truth = np.stack([best(t, paths.states[:, k]) for k, t in enumerate(paths.times[:-1])], axis=1)
    values, bars = np.array([(x.value, x.error) for x in solution.estimates]).T
    worst = (
        np.max(x / costs) for x in (bars, np.abs(values - costs), solution.certificate.epsilon)
    )
    bar, cost, epsilon = map(float, worst)
    return bar, cost, float(relative(paths.actions[..., 0], truth)), epsilon


def methods():
    """Each method on equal numbers of training steps."""
    import feynkac as fk

    header("Problem", "Method", "CPU seconds", "Error bar", "True error", "Shortfall")
    for name in ("merton", "box-control"):
        entry = fk.catalogue.get(name)
        for method in (fk.PolicyIteration, fk.PolicyGradient):
            started, truth = time.process_time(), entry.reference.value
            solution = fk.solve(entry.problem, method(training_steps=900))
            errors = (
                solution.estimate.error,
                solution.estimate.value - truth,
                solution.shortfall.value,
            )
            seconds = f"{time.process_time() - started:.0f}"
            row(f"`{name}`", method.__name__, seconds, *(f"{x / abs(truth):.4%}" for x in errors))
    print()
    header("Stage solver", "Bar", "Cost", "Policy", "Epsilon")
    for solver, chi in (("policy", 1), ("bsde", 1), ("bsde", 0)):
        errors = game_errors(10, fk.FictitiousPlay(solver, chi=chi, stages=3), rtol=0.01)
        row(solver if solver == "policy" else f"bsde, chi = {chi}", *(f"{x:.3%}" for x in errors))


def temperature():
    """The exploratory HJB equation against closed forms, as the temperature falls."""
    import jax.numpy as jnp

    import feynkac as fk

    def parameter(t):
        return 0.5 + 0.4 * jnp.sin(2 * np.pi * t)

    functions = (
        lambda t, x, a: x + a,
        lambda t, x, a: jnp.stack([parameter(t) * x + a, 0.3 * x], axis=1),
        lambda t, x, a: 0.0,
        lambda x: x[0] ** 2,
    )
    case = fk.LinearCase("diffusion", parameter)
    header("Temperature", "Value", "True value", "Value, along paths", "Mean", "Variance", "Met")
    for heat in (0.5, 0.05, 0.005, 0):
        solution = fk.solve(
            fk.ControlProblem([1.0], 1.0, *functions, fk.Reals(1), "min", temperature=heat)
        )
        paths = solution.simulate(64, steps=32)
        t, x = np.tile(paths.times[:-1], 64), paths.states[:, :-1].reshape(-1, 1)
        mean, variance = case.control_density(t, x[:, 0], heat or 1)
        errors = [
            relative(solution.value(t, x), case.value(t, x[:, 0], heat)),
            relative(solution.policy(t, x)[:, 0], mean),
            relative(solution.policy_variance(t, x).ravel(), variance) if heat else 0,
        ]
        truth = case.value(0, 1, heat)
        met = verdict(max(*errors, relative(solution.estimate.value, truth)) < 0.01)
        row(heat, solution.estimate, f"{truth:.5f}", *(f"{x:.2%}" for x in errors), met)
    print()
    header("Bounded action", "Solver", "Quadrature")
    pushed = (lambda t, x, a: a, lambda t, x, a: 1.0, lambda t, x, a: a @ a / 2, lambda x: 2 * x[0])
    solution = fk.solve(
        fk.ControlProblem([0.3], 1.0, *pushed, fk.Box(-1, 1), "min", temperature=0.2)
    )
    a = np.linspace(-1, 1, 200_001)
    weight = np.exp(-(a**2 / 2 + 2 * a) / 0.2)
    mass = np.trapezoid(weight, a)
    row("value", solution.estimate, f"{0.6 - 0.2 * np.log(mass):.6f}")
    row(
        "mean", f"{solution.policy(0.5, [0.0])[0]:.5f}", f"{np.trapezoid(a * weight, a) / mass:.5f}"
    )


def coverage(seeds=3):
    """Default options, on problems of other shapes and scales."""
    import unseen_control

    import feynkac as fk

    header(
        "Problem", "Runs", "Converged", "Covered", "Median bar", "RMS error", "Worst error / bar"
    )
    for name in UNSEEN:
        problem, truth = getattr(unseen_control, name)()
        solutions = [fk.solve(problem, seed=seed) for seed in range(seeds)]
        errors, bars = np.array(
            [(abs(s.estimate.value - truth), s.estimate.error) for s in solutions]
        ).T
        sizes = (f"{x / abs(truth):.4%}" for x in (np.median(bars), np.sqrt(np.mean(errors**2))))
        counts = (sum(s.converged for s in solutions), np.sum(errors <= bars))
        row(f"`{name}`", seeds, *counts, *sizes, f"{np.max(errors / bars):.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    match sys.argv[1:]:
        case ["--game", players]:
            print(json.dumps({"errors": game_errors(int(players))}))
        case ["--dense"]:
            dense()
        case _:
            main(speed, methods, temperature, coverage)
