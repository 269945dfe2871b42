"""Arithmetic for an error bar whose sources are each sampled in batches of their own."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from feynkac.core.averaging import Average, average


def topped_up(
    averages: Mapping[str, Average],
    batches: Mapping[str, int],
    wanted: Mapping[str, int],
    draw: Callable[[str, int], np.ndarray],
) -> tuple[dict[str, Average], dict[str, int]]:
    """Each source's average and count of batches, with `draw(source, batch)` added as wanted."""
    averages, batches = dict(averages), dict(batches)
    for source, count in wanted.items():
        if more := range(batches.get(source, 0), count):
            fresh = average(partial(draw, source), more)
            averages[source] = averages[source] + fresh if source in averages else fresh
            batches[source] = count
    return averages, batches


def noise_shares(noise: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Independent noises add in squares. These parts of their total add up plainly."""
    total = np.sqrt(sum(part**2 for part in noise.values()))
    return {source: part**2 / np.where(total > 0, total, 1) for source, part in noise.items()}
