"""The fastest installable peer on its own recipe. Run it with the peer's interpreter."""

import json

import torch
from deep_fbsde_nn.equations import HJBEquation
from deep_fbsde_nn.solvers import SolverConfig, StepwiseSolver

torch.set_num_threads(1)
torch.manual_seed(0)
config = SolverConfig(
    batch_size=256, num_timesteps=20, num_iterations=3000, learning_rate=5e-4, use_mlmc=False
)
solver = StepwiseSolver(
    HJBEquation(dimension=100), config, device="cpu", hidden_dim=32, num_layers=3
)
solver.train()
print(json.dumps({"value": float(solver.predict())}))
