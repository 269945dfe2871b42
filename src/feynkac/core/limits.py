"""Sizes past which input is refused at once. Importing this module does not load JAX."""

MAX_DIMENSION = 20_000
"""Coordinates of a state. Memory grows in proportion to it."""

MAX_MATRIX_ENTRIES = 25_000_000
"""Entries of a dense matrix, such as a correlation of 5,000 assets (200 MB)."""

MAX_VARYING_ENTRIES = 250_000
"""Entries of a diffusion matrix that changes along paths, so that a batch holds 256 of them."""

MAX_STEPS = 100_000
"""Time steps of a named scheme."""

MAX_WIDTH = 1024
"""Units in a hidden layer of a network."""
