import jax
import jax.numpy as jnp
import numpy as np
import pytest

from feynkac.core.functions import UserFunction
from feynkac.core.switch_times import find_switch_times

CENTRE, WIDTH = 0.37, 1e-8
KNOTS = CENTRE + WIDTH * np.array([-1.0, 0.0, 1.0])
EDGES = KNOTS[::2]


def find_times(function, **parameters):
    parameters = {name: np.asarray(value) for name, value in parameters.items()}
    frozen = UserFunction.of("drift", ("t", "x"), function).frozen(parameters, (), (2,))
    return find_switch_times([frozen, None], parameters, 0.0, 1.0)


def accumulate_in_loop(t, x):
    return jax.lax.scan(lambda total, knot: (x * (t > knot) - total, None), x, EDGES)[0]


SWITCH_CASES = {
    "comparisons": (lambda t, x: jnp.where((t > EDGES[0]) & (t < EDGES[1]), x, 0), EDGES),
    "absolute value": (lambda t, x: x * (jnp.abs(t - CENTRE) < WIDTH), KNOTS),
    "square": (lambda t, x: x * ((t - CENTRE) ** 2 < WIDTH**2), EDGES),
    "sign": (lambda t, x: jnp.sign(t - EDGES[0]) - jnp.sign(t - EDGES[1]), EDGES),
    "floor": (lambda t, x: x * jnp.floor(4 * t), [0.25, 0.5, 0.75]),
    "remainder": (lambda t, x: x * (t % 0.5 < WIDTH), [WIDTH, 0.5, 0.5 + WIDTH]),
    "interp": (lambda t, x: jnp.interp(t, KNOTS, np.array([0.0, 1.0, 0.0])), KNOTS),
    "searchsorted": (lambda t, x: x[jnp.searchsorted(EDGES, t) % 2], EDGES),
    "relu": (lambda t, x: jax.nn.relu(t - CENTRE) * x, [CENTRE]),
    "cond": (lambda t, x: jax.lax.cond(x[0] > 0, lambda: x * (t > CENTRE), lambda: x), [CENTRE]),
    "scan": (accumulate_in_loop, EDGES),
    "state-dependent threshold": (lambda t, x: x * (x > t), []),
    "smooth": (lambda t, x: jnp.sin(20 * t) * x + jnp.sqrt(1 - t) + jnp.exp(-30 * t), []),
    "too many switches": (lambda t, x: x * (jnp.floor(1e6 * t) % 2), []),
}


@pytest.mark.parametrize(("function", "expected"), SWITCH_CASES.values(), ids=SWITCH_CASES)
def test_switch_times_are_exact(function, expected):
    found = find_times(function)
    np.testing.assert_allclose(found.switches, expected, rtol=0, atol=1e-12)
    assert found.pulse_nodes.size == 0


def test_switch_times_follow_parameters():
    found = find_times(lambda t, x, *, dates: x * jnp.sum(t > dates), dates=[0.2, 0.6, 1.5])
    np.testing.assert_allclose(found.nodes, [0.2, 0.6])
    assert not found.requires_float64(0.0, 1.0)


@pytest.mark.parametrize("width", [1e-3, 1e-7])
@pytest.mark.parametrize(
    ("profile", "area"),
    [
        (lambda s: jnp.exp(-(s**2)), np.sqrt(np.pi)),
        (lambda s: 1 / (1 + s**2), np.pi),
        (lambda s: jnp.tanh(s + 5) - jnp.tanh(s - 5), 20.0),
    ],
    ids=["gaussian", "lorentzian", "smoothed box"],
)
def test_pulse_nodes_resolve_a_smooth_pulse(profile, area, width):
    found = find_times(lambda t, x, *, width: x * (t + profile((t - CENTRE) / width)), width=width)
    nodes = np.concatenate([[0], found.nodes, [1]])
    times = np.interp(np.arange(0, len(nodes) - 0.9, 1 / 8), np.arange(len(nodes)), nodes)
    integral = np.trapezoid(np.asarray(profile((times - CENTRE) / width)), times)
    assert integral == pytest.approx(area * width, rel=0.01)
    assert len(nodes) < 70
    assert found.requires_float64(0.0, 1.0) or width == 1e-3
