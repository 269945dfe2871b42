"""Seconds for one training step of a peer. Run it with the peer's interpreter.

python peer_steps.py deep-fbsde-nn|DeepXDE
"""

import json
import os
import sys
import time

import numpy as np
import torch

DIMENSION, POINTS, WIDTH, DEPTH = 100, 256, 32, 3


def deep_bsde(steps=100):
    """The yardstick's recipe."""
    from deep_fbsde_nn.equations import HJBEquation
    from deep_fbsde_nn.solvers import SolverConfig, StepwiseSolver

    def seconds(count):
        config = SolverConfig(
            batch_size=POINTS,
            num_timesteps=20,
            num_iterations=count,
            learning_rate=5e-4,
            use_mlmc=False,
        )
        equation = HJBEquation(dimension=DIMENSION)
        solver = StepwiseSolver(equation, config, device="cpu", hidden_dim=WIDTH, num_layers=DEPTH)
        return timed(solver.train)

    seconds(5)
    return (seconds(5 + steps) - seconds(5)) / steps


def deepxde(steps=10):
    """The same HJB equation as a physics-informed network, with its Laplacian as DeepXDE's own."""
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde as dde

    def residual(x, v):
        first = torch.cat([dde.grad.jacobian(v, x, j=j) for j in range(DIMENSION + 1)], dim=1)
        laplacian = sum(dde.grad.hessian(v, x, i=j, j=j) for j in range(DIMENSION))
        return first[:, -1:] + laplacian - (first[:, :-1] ** 2).sum(dim=1, keepdim=True)

    rng = np.random.default_rng(0)
    t, (inside, last) = rng.random((POINTS, 1)), rng.normal(0, 2**0.5, (2, POINTS, DIMENSION))
    payoff = np.log((1 + np.sum(last**2, axis=1, keepdims=True)) / 2)
    terminal = dde.icbc.PointSetBC(np.hstack([last, np.ones_like(t)]), payoff)
    box = dde.geometry.Hypercube([-9] * DIMENSION + [0], [9] * DIMENSION + [1])
    data = dde.data.PDE(box, residual, [terminal], anchors=np.hstack([inside * t**0.5, t]))
    network = dde.nn.FNN([DIMENSION + 1, *[WIDTH] * DEPTH, 1], "silu", "Glorot normal")
    model = dde.Model(data, network)
    model.compile("adam", lr=1e-3)

    def seconds(count):
        return timed(lambda: model.train(iterations=count, verbose=0))

    seconds(1)
    return (seconds(1 + steps) - seconds(1)) / steps


def timed(function):
    started = time.process_time()
    function()
    return time.process_time() - started


if __name__ == "__main__":
    torch.set_num_threads(1)
    seconds = {"deep-fbsde-nn": deep_bsde, "DeepXDE": deepxde}[sys.argv[1]]()
    print("\n" + json.dumps({"seconds": seconds}))
