"""Control problems and games whose costs have several wells, with values by Cole-Hopf.

With dX = a dt + noise dW and the running cost a^2 / 2 + c(X), the value is
-noise^2 log E exp(-(int c dt + g) / noise^2) under a = 0.
"""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp as jax_logsumexp
from scipy.special import logsumexp

import feynkac as fk
from families import Case

WELL_COUNT = 3


def compute_line_value(terminal, x0, noise, horizon, radius=8.0):
    """The value of a one-state problem with no state cost, by quadrature within `radius` of x0."""
    offsets, spacing = np.linspace(-radius, radius, 400_001, retstep=True)
    exponents = -(terminal(x0 + offsets) + offsets**2 / (2 * horizon)) / noise**2
    density = spacing / np.sqrt(2 * np.pi * noise**2 * horizon)
    return -(noise**2) * (logsumexp(exponents) + np.log(density))


def compute_running_value(running, x0, noise, horizon, radius=4.0, step_count=100):
    """The value of a one-state problem with no terminal cost, by extrapolated Strang splitting."""

    def solve_splitting(step_count):
        h = horizon / step_count
        spacing = noise * np.sqrt(h) / 1.5
        half_count = int(radius / spacing)
        costs = running(x0 + spacing * np.arange(-half_count, half_count + 1))
        # The stencil spans the noise, and the largest optimal drift.
        reach = int(12 + np.sqrt(2 * np.ptp(np.minimum(costs, costs.min() + 50))) * h / spacing)
        log_kernel = -((spacing * np.arange(-reach, reach + 1)) ** 2) / (2 * noise**2 * h)
        log_kernel -= logsumexp(log_kernel)
        exponents, half_cost = np.zeros(len(costs)), h * costs / (2 * noise**2)
        for _ in range(step_count):
            padded = np.pad(exponents - half_cost, reach, mode="edge")
            windows = np.lib.stride_tricks.sliding_window_view(padded, len(log_kernel))
            exponents = logsumexp(windows + log_kernel, axis=1) - half_cost
        return -(noise**2) * exponents[half_count]

    return (4 * solve_splitting(2 * step_count) - solve_splitting(step_count)) / 3


def compute_mixture_value(x0, noise, horizon, centres, stiffness, depths):
    """The value of `_evaluate_mixture`: the soft minimum of each quadratic well's value."""
    dilation = 1 + horizon * stiffness
    values = np.sum(stiffness * (x0 - centres) ** 2 / dilation + noise**2 * np.log(dilation), 1) / 2
    return -(noise**2) * logsumexp(-(values + depths) / noise**2)


def _evaluate_mixture(x, *, noise, centres, stiffness, depths):
    costs = depths + jnp.sum(stiffness * (x - centres) ** 2, axis=1) / 2
    return -(noise**2) * jax_logsumexp(-costs / noise**2)


def _evaluate_gaussian_wells(position, offset, centres, widths, depths, xp=jnp):
    exponents = -((position[..., None] - centres) ** 2) / (2 * widths**2)
    return offset + position**2 / 20 - xp.sum(depths * xp.exp(exponents), axis=-1)


def _draw_gaussian_wells(rng):
    """Wells on both sides of the origin. The deeper ones are further away."""
    centres = rng.choice([-1, 1]) * np.array([0.3, -1.5, 2.6]) * rng.uniform(0.8, 1.2, WELL_COUNT)
    depths = centres**2 / 2 + rng.uniform(0.2, 1.5, WELL_COUNT)
    widths = rng.uniform(0.25, 0.5, WELL_COUNT)
    return {"offset": 4.0, "centres": centres, "widths": widths, "depths": depths}


def _create_problem(x0, horizon, running, terminal, parameters, limit=np.inf):
    return fk.ControlProblem(
        x0,
        horizon,
        drift=lambda t, x, a: a,
        diffusion=lambda t, x, a, *, noise: noise,
        running=running,
        terminal=terminal,
        actions=fk.Box(np.full(len(x0), -limit), limit),
        sense="min",
        parameters=parameters,
    )


def create_mixture_problem(x0, horizon, parameters):
    """The problem of `compute_mixture_value`."""
    return _create_problem(x0, horizon, lambda t, x, a: a @ a / 2, _evaluate_mixture, parameters)


def _create_mixture_case(rng, dimension, noise):
    horizon, x0 = rng.uniform(0.7, 2), rng.normal(0, 0.3, dimension)
    centres = rng.normal(0, 2 / np.sqrt(dimension), (WELL_COUNT, dimension))
    wells = {
        "noise": noise,
        "centres": centres,
        "stiffness": rng.uniform(1, 5, centres.shape),
        "depths": 3
        + rng.uniform(0, 1, WELL_COUNT)
        - np.sum(centres**2, axis=1) / (1 + 2 * horizon),
    }
    problem = create_mixture_problem(x0, horizon, wells)
    return Case(problem, compute_mixture_value(x0, horizon=horizon, **wells))


def _create_ridge_case(rng, dimension, noise, is_running):
    """Gaussian wells along a random axis, in the terminal or in the running cost."""
    wells, axis = _draw_gaussian_wells(rng), rng.standard_normal(dimension)
    parameters = wells | {"noise": noise, "axis": axis / np.linalg.norm(axis)}

    def evaluate_terminal(x, *, axis, offset, centres, widths, depths):
        return _evaluate_gaussian_wells(axis @ x, offset, centres, widths, depths)

    def evaluate_running(t, x, a, *, axis, offset, centres, widths, depths):
        return a @ a / 2 + _evaluate_gaussian_wells(axis @ x, offset, centres, widths, depths)

    def evaluate_profile(position):
        return _evaluate_gaussian_wells(position, **wells, xp=np)

    x0 = np.zeros(dimension)
    if is_running:
        problem = _create_problem(x0, 3.0, evaluate_running, lambda x: 0.0, parameters)
        return Case(problem, compute_running_value(evaluate_profile, 0.0, noise, 3.0, radius=5.0))
    # The box is so wide that it changes the value by far less than the tolerance.
    limit = rng.choice([np.inf, 25.0])
    problem = _create_problem(
        x0, 1.0, lambda t, x, a: a @ a / 2, evaluate_terminal, parameters, limit
    )
    return Case(problem, compute_line_value(evaluate_profile, 0.0, noise, 1.0))


def control_wells(rng):
    """Three wells in 1 to 10 states: quadratic terminal, Gaussian terminal or Gaussian running."""
    kind, dimension = rng.integers(3), int(rng.choice([1, 3, 10]))
    noise = 10 ** rng.uniform(-1.2, -0.2)
    if kind == 0:
        return _create_mixture_case(rng, dimension, noise)
    return _create_ridge_case(rng, dimension, noise, is_running=kind == 2)


def game_wells(rng):
    """Two players with 1 to 5 states each, and three Gaussian wells along an axis of their own.

    Each also pays `externality` times a linear function of the other's final state, which changes
    her cost but not her best response. So the equilibrium is unique, and known by quadrature.
    """
    size, noise = int(rng.choice([1, 2, 5])), 10 ** rng.uniform(-1.2, -0.4)
    players, externality = [_draw_gaussian_wells(rng) for _ in range(2)], rng.uniform(-0.2, 0.2, 2)
    axes = rng.standard_normal((2, size))
    parameters = {name: np.array([wells[name] for wells in players]) for name in players[0]}
    parameters |= {"noise": noise, "externality": externality}
    parameters["axes"] = axes / np.linalg.norm(axes, axis=1, keepdims=True)

    def evaluate_terminal(x, *, axes, externality, offset, centres, widths, depths):
        positions = jnp.sum(axes * x.reshape(2, -1), axis=1)
        own_costs = _evaluate_gaussian_wells(positions, offset, centres, widths, depths)
        return own_costs + externality * positions[::-1]

    game = fk.Game(
        np.zeros(2 * size),
        1.0,
        players=2,
        actions=fk.Reals(size),
        drift=lambda t, x, a: a.ravel(),
        diffusion=lambda t, x, *, noise: noise,
        running=lambda t, x, a: jnp.sum(a**2, axis=1) / 2,
        terminal=evaluate_terminal,
        parameters=parameters,
    )
    positions, values, means = np.linspace(-8, 8, 400_001), [], []
    for wells in players:
        costs = _evaluate_gaussian_wells(positions, **wells, xp=np)
        exponents = -(costs + positions**2 / 2) / noise**2
        values.append(compute_line_value(lambda _, costs=costs: costs, 0.0, noise, 1.0))
        means.append(np.average(positions, weights=np.exp(exponents - exponents.max())))
    return Case(game, values + externality * np.array(means[::-1]), get_estimate=_stack_estimates)


def _stack_estimates(solution):
    return fk.Estimate(*np.array([(x.value, x.error) for x in solution.estimates]).T)


FAMILIES = (control_wells, game_wells)
