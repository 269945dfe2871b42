import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import feynkac as fk

MOTION = fk.BrownianMotion([0.0, 0.0])


def problem(**changes):
    return fk.SemilinearPDE(**{"process": MOTION, "horizon": 1.0, "terminal": jnp.sum, **changes})


def diffusion(drift=lambda t, x: 0.0, sigma=lambda t, x: 1.0, x0=(0.0, 0.0)):
    return fk.Diffusion(x0, drift, sigma)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"horizon": 0}, "horizon must be positive"),
        ({"horizon": math.inf}, "horizon must be finite"),
        ({"process": "brownian"}, "process must be"),
        ({"terminal": 3.0}, r"terminal must be a function of \(x\)"),
        ({"terminal": lambda x: x}, r"terminal\(x\) must return one number.*\(2,\)"),
        ({"terminal": lambda x: np.exp(x[0])}, "jnp.exp"),
        ({"terminal": lambda x: math.exp(x[0])}, "jnp.exp"),
        ({"terminal": lambda x: 1.0 if x[0] > 0 else 0.0}, "jnp.where"),
        ({"terminal": lambda x: max(x[0], 0)}, "jnp.maximum"),
        ({"terminal": lambda x: jnp.sum(x[x > 0])}, r"jnp.where\(mask"),
        ({"terminal": lambda x: x @ jnp.ones(3)}, r"fails on x of shape \(2,\)"),
        ({"terminal": lambda x: x[2]}, "out of bounds"),
        ({"terminal": lambda x: x[jnp.arange(2) + 1].sum()}, "index 2 is out of bounds"),
        ({"terminal": lambda x: x[np.array([-3, 0])].sum()}, "index -3 is out of bounds"),
        ({"terminal": lambda x: jnp.sqrt(x[0] + 0j)}, "real"),
        ({"terminal": lambda x, *, strik: x[0], "parameters": {"strike": 1}}, "mean 'strike'"),
        ({"terminal": lambda x, strike: x[0], "parameters": {"strike": 1}}, "after a `\\*`"),
        ({"terminal": lambda x, strike=2: x[0], "parameters": {"strike": 1}}, "after a `\\*`"),
        ({"driver": lambda t, x, y: y}, r"function of \(t, x, y, z\)"),
        ({"driver": lambda t, x, y, z: z}, "must return one number"),
        ({"driver": lambda *_: 0, "gradient_driver": lambda *_: 0}, "not both"),
        ({"parameters": {"rate": math.nan}}, "parameter 'rate' must be finite"),
        ({"region": (0, 1)}, "Uniform"),
        ({"region": fk.Uniform([0, 0, 0], 1)}, r"region's low .* shape \(2,\)"),
        ({"process": diffusion(drift=lambda t, x: jnp.ones(3))}, r"drift\(t, x\) must return"),
        ({"process": diffusion(sigma=lambda t, x: jnp.ones((3, 2)))}, r"got shape \(3, 2\)"),
        (
            {"process": diffusion(sigma=lambda t, x: jnp.diag(x), x0=np.ones(600))},
            "return its diagonal",
        ),
    ],
)
def test_bad_problems_are_refused(changes, message):
    with pytest.raises(fk.ProblemError, match=message):
        problem(**changes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps must be from 1"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"effort": 0}, "effort must be positive"),
        ({"rtol": -1}, "rtol must not be negative"),
        ({"rtol": 0}, "both zero"),
        ({"seed": -1}, "seed must be from 0"),
        ({"dtype": "float16"}, "dtype must be"),
        ({"method": "regression"}, r"method must be Regression\(\)"),
        ({"warm_start": 3}, "warm_start must be"),
        ({"progress": "yes"}, "progress must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(fk.ProblemError, match=message):
        fk.solve(problem(), **options)


def test_a_non_finite_payoff_is_refused_with_the_point_before_training():
    records = []
    with pytest.raises(fk.ProblemError, match=r"terminal\(x\) must be finite.*nan.*x = \[-"):
        fk.solve(problem(terminal=lambda x: jnp.log(x[0])), progress=records.append)
    assert {record.stage for record in records} == {"survey"}


@pytest.mark.slow
def test_a_process_that_leaves_its_domain_is_refused_with_a_remedy():
    rate = diffusion(sigma=lambda t, x: 2 * jnp.sqrt(x), x0=[0.01])
    with pytest.raises(fk.ProblemError, match=r"sqrt\(maximum\(x, 0\)\)"):
        fk.solve(problem(process=rate))


def test_a_scheme_in_z_refuses_a_gradient_that_z_does_not_determine():
    flat = problem(
        process=fk.BrownianMotion([0, 0], correlation=1), gradient_driver=lambda t, x, y, p: p[0]
    )
    with pytest.raises(fk.ProblemError, match="rank 1 in dimension 2"):
        fk.solve(flat, steps=4)


def test_a_variable_that_a_function_reads_is_never_stale():
    weights = np.ones(2)

    def terminal(x):
        return jax.jit(lambda y: y @ weights)(x)

    payoff = jax.jit(lambda problem: problem.payoff(jnp.ones(2)))
    first = problem(terminal=terminal)
    assert payoff(first) == 2
    weights = np.array([1.0, 5.0])
    assert (payoff(problem(terminal=terminal)), payoff(first)) == (6, 2)


def test_steps_too_long_for_uneven_reversion_are_refused():
    uneven = problem(process=fk.OrnsteinUhlenbeck([0, 0], [30, 3], correlation=0.5))
    with pytest.raises(fk.ProblemError, match="at least 20"):
        fk.solve(uneven, steps=2)


def test_changing_a_parameter_leaves_the_problem_alone():
    first = problem(terminal=lambda x, *, strike: x[0] - strike, parameters={"strike": 1})
    second = first.with_parameters(strike=3)
    assert (first.payoff(np.zeros(2)), second.payoff(np.zeros(2))) == (-1, -3)
    with pytest.raises(fk.ProblemError, match="Did you mean 'strike'"):
        first.with_parameters(strke=2)
