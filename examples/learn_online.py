"""Learn how strongly a pendulum's motor acts, as it fades, and then control the pendulum."""

import jax.numpy as jnp
import numpy as np

import feynkac as fk

pendulum = fk.ParametricModel(
    horizon=1.0,
    unknowns=1,
    controls=1,
    drift=lambda beta, t, x, u: jnp.array([x[1], -jnp.sin(x[0]) + beta[0] * u[0]]),
    diffusion=lambda beta, t, x, u: jnp.array([0.0, 0.4]),
    running=lambda t, x, u: u[0] ** 2,
    terminal=lambda x: jnp.sum(x**2),
    names=["torque"],
)


def true_torque(t):
    return 2 - t


if __name__ == "__main__":
    world = fk.Simulator(pendulum, true_torque, x0=[1.0, 0.5])
    fit = fk.learn(pendulum, world.vector(250))
    print(fit)
    times = np.linspace(0, 1, 5)
    for t, low, high in zip(times, *fit.band(times, simultaneous=True), strict=True):
        print(f"t = {t:.2f}: from {low[0]:.2f} to {high[0]:.2f}; really {true_torque(t):.2f}")
    print(f"p-value of a constant torque: {fit.change_test().p_value[0]:.1g}")
    print("least cost:", fk.solve(fit.control_problem(), rtol=1e-2).estimate)
