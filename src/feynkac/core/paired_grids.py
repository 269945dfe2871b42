"""Time grids that contain given nodes and can be coarsened by taking every second time."""

from collections.abc import Iterable

import numpy as np


def build_time_grid(
    start: float, end: float, step_count: int, nodes: Iterable[float]
) -> np.ndarray:
    """Return about `step_count` steps, with an even number between each two successive `nodes`.

    Every second time then forms a grid that also contains `nodes`. The steps within a short
    interval grow in number with `step_count` too, so that refinement reveals their bias.
    """
    edges = np.array([start, *(node for node in nodes if start < node < end), end])
    if len(edges) == 2:
        return np.linspace(start, end, step_count + 1)
    fractions = np.maximum(np.diff(edges) / (end - start), 1 / max(8, len(edges)))
    counts = 2 * np.ceil(fractions * step_count / 2).astype(int)
    pieces = map(np.linspace, edges[:-1], edges[1:], counts + 1, strict=True)
    return np.concatenate([[start], *(piece[1:] for piece in pieces)])
