import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from feynkac import catalogue
from feynkac.catalogue.contents import CONTENTS
from feynkac.core.errors import ProblemError

PDES = ("options", "counterparty", "classics", "rates", "manufactured", "steering")

# Figures from independent computations, good to one unit in the last digit.
COMPUTED = [
    ("black-scholes", {}, "4.94386696"),
    ("geometric-basket", {}, "11.34508474"),
    ("geometric-asian", {}, "5.5468"),
    ("cva-call", {}, "0.47047114"),
    ("cva-call", {"lam": 0.4}, "1.62989383"),
    ("cva-basket", {}, "6.6822"),
    ("hjb", {}, "4.59016172"),
    ("hjb", {"lam": 0.5}, "4.59521042"),
    ("hjb", {"lam": 10}, "4.49292949"),
    ("hjb", {"lam": 40}, "4.01307"),
    ("hjb", {"dimension": 2}, "0.39982"),
    ("hjb", {"dimension": 10}, "2.15702"),
    ("burgers", {}, "0.50000000"),
    ("barenblatt", {}, "77.10487875"),
    ("quadratic-gradient", {}, "0.84147098"),
    ("reaction-diffusion", {}, "1.60000000"),
    ("bounded-cosine", {}, "1.5909600"),
    ("bounded-cosine", {"dimension": 1, "horizon": 2}, "1.4686939"),
    ("bounded-cosine", {"dimension": 10}, "-1.3833951"),
    ("unbounded-cosine", {}, "0.8466353"),
    ("unbounded-cosine", {"dimension": 10}, "-0.2148870"),
    ("two-wells", {}, "4.56584553"),
    ("jumping-payoff", {}, "0.2118554"),
]

CLOSED_FORMS = [
    ("black-scholes", {"strike": 95, "volatility": 0.3}),
    ("geometric-basket", {"dimension": 4, "strike": 105}),
    ("geometric-asian", {"spot": 90, "volatility": 0.3}),
    ("cva-call", {"lam": 0.4}),
    ("cva-basket", {"dimension": 3, "correlation": -0.2, "lam": 0.2}),
    ("burgers", {"dimension": 3, "horizon": 0.5}),
    ("barenblatt", {"dimension": 3}),
    ("quadratic-gradient", {"dimension": 3, "horizon": 2}),
    ("reaction-diffusion", {"dimension": 3, "horizon": 0.5}),
    ("bounded-cosine", {"dimension": 3, "horizon": 2}),
    ("unbounded-cosine", {"dimension": 3}),
    ("two-wells", {"dimension": 3}),
    ("jumping-payoff", {"dimension": 3}),
]


@pytest.mark.parametrize(("name", "settings", "figure"), COMPUTED)
def test_computed_references(name, settings, figure):
    reference = catalogue.get(name, **settings).reference
    last_digit = 10.0 ** -len(figure.partition(".")[2])
    assert reference.value == pytest.approx(float(figure), abs=last_digit)
    assert reference.uncertainty < 1e-9


def dense(loading):
    return jnp.diag(loading) if loading.ndim == 1 else loading


@pytest.mark.parametrize(("name", "settings"), CLOSED_FORMS)
def test_closed_forms_solve_their_equations(name, settings):
    entry = catalogue.get(name, **settings)
    problem, process = entry.problem, entry.problem.process

    def value(t, u):
        return entry.exact(t, process.state(u))

    def residuals(t, u):
        y, (rate, slope) = jax.value_and_grad(value, (0, 1))(t, u)
        sigma = dense(problem.loading(t, u))
        curvature = jnp.trace(sigma.T @ jax.hessian(value, 1)(t, u) @ sigma)
        interior = rate + problem.trend(t, u) @ slope + curvature / 2
        at_horizon = value(problem.horizon, u) - problem.payoff(u)
        return interior + problem.source(t, u, y, slope), at_horizon

    rng = np.random.default_rng(0)
    times = rng.uniform(0, 0.9 * problem.horizon, 20)
    points = process.coordinates(process.x0) + 0.4 * rng.normal(size=(20, problem.dimension))
    if name == "geometric-asian":
        points[:, 1] = times * points[:, 0] + 0.1
    with jax.enable_x64(True):
        np.testing.assert_allclose(jax.jit(jax.vmap(residuals))(times, points), 0, atol=1e-8)


def value_on_a_line(problem, direction):
    """Explicit finite differences, for a solution that depends on u only through direction.u."""
    start = problem.process.coordinates(problem.process.x0)
    volatility = float(np.linalg.norm(direction @ dense(problem.loading(0.0, start))))
    drift = direction @ problem.trend(0.0, start)
    spacing = volatility * problem.horizon**0.5 / 50
    # No node lies on the starting point, where one of the payoffs jumps.
    offsets = spacing * (np.arange(-300, 300) + 0.5)
    points = start + offsets[:, None] / direction.sum()
    steps = 5000

    def step(_, v):
        slope = jnp.gradient(v, spacing)
        curvature = jnp.pad(jnp.diff(v, 2), 1, "edge") / spacing**2
        source = jax.vmap(problem.source, (None, 0, 0, 0))(
            0.0, points, v, jnp.outer(slope, direction)
        )
        rate = drift * slope + volatility**2 * curvature / 2 + source
        return v + problem.horizon / steps * rate

    solve = jax.jit(lambda: jax.lax.fori_loop(0, steps, step, jax.vmap(problem.payoff)(points)))
    return np.interp(0, offsets, solve())


@pytest.mark.parametrize(
    "name", ["cva-digital", "cva-forward", "two-rates-spread", "two-rates-basket"]
)
def test_recorded_references_belong_to_the_problems_as_built(name):
    entry = catalogue.get(name)
    weights = np.arange(1.0, entry.problem.dimension + 1)
    with jax.enable_x64(True):
        value = value_on_a_line(entry.problem, weights / weights.sum())
    assert value == pytest.approx(entry.reference.value, rel=5e-4)


@pytest.mark.parametrize("name", [listing.name for module in PDES for listing in CONTENTS[module]])
def test_every_pde_has_a_reference_at_its_default_settings(name):
    entry = catalogue.get(name)
    assert np.isfinite(entry.reference.value)
    assert len(repr(entry)) < 160


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("arithmetic-basket", {"strike": 101}),
        ("cva-forward", {"lam": 0.4}),
        ("allen-cahn", {"dimension": 10}),
        ("sine-gordon", {"dimension": 10, "horizon": 1}),
        ("default-risk", {"dimension": 99}),
        ("default-risk", {"horizon": 2}),
        ("two-rates-max", {"dimension": 2}),
        ("two-rates-max", {"horizon": 1}),
        ("two-rates-basket", {"dimension": 2}),
    ],
)
def test_recorded_references_are_withheld_for_other_settings(name, settings):
    assert catalogue.get(name, **settings).reference is None


@pytest.mark.parametrize("name", ["hjb", "default-risk", "bounded-cosine"])
def test_diagonal_problems_hold_no_matrix(name):
    problem = catalogue.get(name, dimension=1000).problem
    assert max(np.size(leaf) for leaf in jax.tree.leaves(problem)) == 1000


def test_settings_that_are_parameters_keep_the_compiled_structure():
    first, second = (catalogue.get("hjb", lam=lam).problem for lam in (1, 10))
    assert jax.tree.structure(first) == jax.tree.structure(second)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("alen-cahn", {}, "Did you mean 'allen-cahn'"),
        ("hjb", {"dimensions": 3}, "Did you mean 'dimension'"),
        ("hjb", {"dimension": 2.5}, "whole number"),
        ("hjb", {"dimension": 10**9}, "whole number from 1 to"),
        ("hjb", {"lam": float("nan")}, "finite number"),
        ("hjb", {"lam": "big"}, "finite number"),
        ("hjb", {"lam": 0}, "positive"),
        ("two-wells", {"dimension": 10_000}, "limit"),
    ],
)
def test_bad_requests(name, settings, message):
    with pytest.raises(ProblemError, match=message):
        catalogue.get(name, **settings)


def test_listing_does_not_load_jax():
    script = "import sys, feynkac.catalogue as c; assert c.names() and 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
