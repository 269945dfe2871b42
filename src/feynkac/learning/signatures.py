"""The arguments of a model's functions. Importing this module does not load JAX."""

ARGUMENTS = {
    "drift": ("beta", "t", "x", "u"),
    "diffusion": ("beta", "t", "x", "u"),
    "running": ("t", "x", "u"),
    "terminal": ("x",),
    "feedback": ("rho", "t", "x"),
    "critic": ("t", "x"),
}
