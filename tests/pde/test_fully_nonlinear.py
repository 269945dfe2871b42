"""NonlinearPDE, and the second derivatives that Deep Galerkin gives it."""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import feynkac as fk
from feynkac.core.precision import precision
from feynkac.files.kinds import template
from feynkac.pde.collocation import Collocation, draw_points, galerkin_loss
from feynkac.pde.ground import Ground
from feynkac.pde.heads import ValueNetwork
from feynkac.pde.hessians import Curvature, Hessian, StandIn
from feynkac.pde.residuals import GalerkinSurface, Semilinear
from feynkac.pde.survey import blank_network
from feynkac.pde.trunks import Trunk

pytestmark = pytest.mark.usefixtures("quick_compilation")

RNG = np.random.default_rng(0)


@pytest.mark.slow
def test_merton_is_solved_and_has_a_residual_but_no_error_bar(run_example):
    problem, method, solution = map(run_example("methods", 1).get, ("merton", "method", "solution"))
    assert solution.converged
    assert solution.network_value == pytest.approx(-math.exp(-0.68), rel=5e-3)
    assert solution.estimate.error == math.inf
    assert 0 < solution.residual.equation < 0.02
    assert "no error bar" in repr(solution)

    longer = fk.NonlinearPDE(problem.process, 1.3, **problem.stated)
    warmed = fk.solve(longer, method, rtol=3e-3, warm_start=solution)
    assert warmed.network_value == pytest.approx(-math.exp(-0.5 - 0.18 * 1.3), rel=1e-2)

    with pytest.warns(fk.ConvergenceWarning, match="the residual is"):
        untrained = fk.solve(problem, replace(method, training_steps=0))
    assert not untrained.converged
    with pytest.raises(fk.ProblemError, match="not affine in hess"):
        fk.solve(problem, fk.DeepGalerkin(probes=2))
    with pytest.raises(fk.ProblemError, match="must be a SemilinearPDE"):
        fk.audit(problem, solution)


def compute_linear_hamiltonian(t, x, y, grad, hess, *, variances, drift, source):
    pulse = jnp.where((t > 0.37) & (t < 0.37 + 1e-6), source / 1e-6, 0.0)
    return jnp.where(t < 0.3, *variances) * hess.trace() / 2 + drift * grad[0] + pulse


def compute_bump(x):
    return jnp.exp(-(x[0] ** 2) / 2)


def solve_linear(variances, drift=0.0, source=0.0):
    problem = fk.NonlinearPDE(
        fk.BrownianMotion([0.0], volatility=0.2),
        1.0,
        compute_bump,
        compute_linear_hamiltonian,
        parameters={"variances": variances, "drift": drift, "source": source},
    )
    method = fk.DeepGalerkin(width=8, depth=1, batch=64, training_steps=500)
    return fk.solve(problem, method, rtol=3e-3)


@pytest.mark.parametrize("variances", [(-1.5, -1.5), (-0.1, 1.0)])
def test_a_non_elliptic_hamiltonian_is_refused(variances):
    with pytest.raises(fk.ProblemError, match="hamiltonian must be elliptic"):
        solve_linear(variances)


@pytest.mark.parametrize(("variance", "drift"), [(1.0, 0.0), (0.04, 2.0)])
def test_sampling_follows_characteristics_that_the_process_misses(variance, drift):
    solution = solve_linear((variance, variance), drift)
    expected = np.exp(-(drift**2) / (2 + 2 * variance)) / np.sqrt(1 + variance)
    assert solution.converged
    assert solution.network_value == pytest.approx(expected, rel=1e-2)


def test_a_pulse_that_training_misses_prevents_convergence():
    with pytest.warns(fk.ConvergenceWarning, match="along the characteristics changes the value"):
        solution = solve_linear((0.04, 0.04), source=0.2)
    assert not solution.converged
    assert solution.network_value + solution.correction == pytest.approx(1.04**-0.5 + 0.2, rel=1e-3)


def random_surface(dimension, width, gated):
    problem = fk.SemilinearPDE(fk.BrownianMotion(np.zeros(dimension)), 1.0, lambda x: jnp.cos(x[0]))
    blank = blank_network(dimension, 2).scales
    scales = replace(
        blank,
        width=np.ones(dimension),
        whitening=np.ones(dimension),
        leading=blank.leading + 0.3,
        payoff=np.ones(3),
    )
    network = ValueNetwork.on(Trunk.random(RNG, scales, width, 2, gated))
    network = replace(network, head=RNG.standard_normal(network.head.shape))
    return GalerkinSurface(Ground(problem, scales, np.ones(2), 0.0, 1.0, 1, None), network)


def test_the_forward_laplacian_of_a_gated_network_is_the_hessians_trace():
    surface, u = random_surface(3, 4, gated=True), RNG.standard_normal(3)

    @jax.jit
    def both(u):
        rate, hessian = jax.grad(surface.value)(0.4, u), jax.hessian(surface.value, 1)(0.4, u)
        return surface.residual(Semilinear(), None, 0.4, u), rate + jnp.trace(hessian) / 2

    np.testing.assert_allclose(*both(u), rtol=1e-4)


def test_the_hessian_is_in_the_state_and_its_random_forms_are_unbiased():
    process, x = fk.GeometricBrownianMotion([1.0] * 3), np.array([0.5, 2.0, 3.0])
    sigma, true = RNG.standard_normal((3, 2)), np.array([[12, 3, 2], [3, 0, 0.5], [2, 0.5, 0]])
    every_sign = 2.0 * np.array(list(np.ndindex(2, 2, 2)))[:, None] - 1

    def function(u):
        return jnp.exp(u.sum()) + 6 * jnp.exp(2 * u[0])

    def read(signs):
        u = jnp.log(x)
        curvature = Curvature(
            u, function, lambda m: jnp.trace(m.T @ jax.hessian(function)(u) @ m), signs
        )
        hess = Hessian.of(process, curvature, jax.grad(function)(u))
        return hess.trace(sigma), hess.diagonal(), hess.matrix()

    found = jax.jit(jax.vmap(read))(every_sign)
    truths = np.trace(sigma.T @ true @ sigma), np.diag(true), true
    for estimates, truth in zip(found, truths, strict=True):
        np.testing.assert_allclose(estimates.mean(axis=0), truth, rtol=1e-4, atol=1e-4)


def test_a_step_in_a_thousand_dimensions_holds_nothing_of_their_square():
    def largest(jaxpr):
        inner = [getattr(p, "jaxpr", None) for e in jaxpr.eqns for p in e.params.values()]
        own = [variable.aval.size for equation in jaxpr.eqns for variable in equation.outvars]
        return max([0, *own, *(largest(part) for part in inner if hasattr(part, "eqns"))])

    surface = random_surface(1000, 8, gated=False)
    collocation = Collocation(surface.ground, Semilinear(), 8, 2)

    def loss(network, collocation):
        return galerkin_loss(network, draw_points(collocation, jax.random.key(0), 0))

    with precision("float32"):
        program = jax.make_jaxpr(jax.grad(loss))(surface.network, collocation)
    assert largest(program.jaxpr) < 100 * 1000


@pytest.mark.parametrize(
    ("hamiltonian", "affine"),
    [
        (lambda t, x, y, p, h: h.trace(jnp.abs(p)) * jnp.sin(y) + h.diagonal() @ x - p @ p, True),
        (lambda t, x, y, p, h: jnp.maximum(h.trace(), 0), False),
        (lambda t, x, y, p, h: h.trace(x) * h.trace(), False),
        (lambda t, x, y, p, h: h.trace() + jnp.sign(h.matrix()[0, 1]), False),
    ],
)
def test_random_traces_are_allowed_only_where_they_are_unbiased(hamiltonian, affine):
    problem = fk.NonlinearPDE(fk.BrownianMotion([0.0, 0.0]), 1.0, jnp.sum, hamiltonian)
    assert problem.hamiltonian.is_affine == affine


@pytest.mark.parametrize(
    ("hamiltonian", "message"),
    [
        (lambda t, x, y, z: y, r"function of \(t, x, y, grad, hess\)"),
        (lambda t, x, y, p, h: h.trace(jnp.ones(3)), r"hess\.trace needs .* got shape \(3,\)"),
        (lambda t, x, y, p, h: h.diagonal(), "must return one number"),
        (lambda t, x, y, p, h: h.matrix().sum(), r"the limit is .* Use hess\.trace"),
    ],
)
def test_a_bad_hamiltonian_is_refused_by_name(hamiltonian, message):
    with pytest.raises(fk.ProblemError, match=message):
        fk.NonlinearPDE(fk.BrownianMotion(np.zeros(600)), 1.0, jnp.sum, hamiltonian)


def test_a_file_states_the_same_hamiltonian(tmp_path):
    def at_100(problem, gamma):
        point = 0.0, np.array([100.0]), 0.0, np.zeros(1), StandIn(1, gamma)
        return problem.hamiltonian.function(problem.parameters, *point)

    path = tmp_path / "spread.toml"
    path.write_text('trace_sigma = "high * x"\n' + template("nonlinear"))
    assert at_100(fk.read_problem(path, hamiltonian="trace + hess[0, 0]"), 2.0) == pytest.approx(
        802
    )
    path.write_text(template("nonlinear"))
    problem = fk.read_problem(path).with_parameters(high=0.3)
    assert [at_100(problem, gamma) for gamma in (1.0, -1.0)] == pytest.approx([450, -50])
