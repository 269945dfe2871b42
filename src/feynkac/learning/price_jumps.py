"""Telling splits and misplaced decimal points from market moves, as far as prices allow."""

from collections.abc import Callable

import numpy as np

from feynkac.core.errors import ProblemError, warn

_MIN_JUMP_RATIO = 1.4
"""A 3-for-2 split exceeds this. The S&P 500's fall of 19 October 1987, 1.26, does not."""
_MIN_JUMP_DEVIATIONS = 5
_RATIO_TOLERANCE_DEVIATIONS = 4
_MAX_RATIO_TOLERANCE = 0.12
_SPLIT_RATIOS = np.array([2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100, 1000])
_MAD_TO_DEVIATION = 1.4826
_MAX_WARNING_COUNT = 5


def check_jumps(values: np.ndarray, format_location: Callable[[int], str]) -> dict[int, str]:
    """Warn of extreme price changes, and return the suspected splits' messages by index.

    A fall by half may be real, so only a change that no market makes raises `ProblemError`: a
    power of ten that is later reversed, or a factor of 100 or more.
    """
    changes = np.diff(np.log(values))
    deviation = _MAD_TO_DEVIATION * np.median(np.abs(changes - np.median(changes)))
    threshold = max(np.log(_MIN_JUMP_RATIO), _MIN_JUMP_DEVIATIONS * deviation)
    tolerance = np.clip(_RATIO_TOLERANCE_DEVIATIONS * deviation, 0.02, _MAX_RATIO_TOLERANCE)
    indices = np.flatnonzero(np.abs(changes) > threshold) + 1
    jumps = changes[indices - 1]
    messages, suspected_splits = [], {}
    for position, (index, jump) in enumerate(zip(indices.tolist(), jumps, strict=True)):
        description = (
            f"{format_location(index)}: the price goes from {values[index - 1]:g} to "
            f"{values[index]:g}"
        )
        distances = np.abs(np.log(_SPLIT_RATIOS) - abs(jump))
        ratio = _SPLIT_RATIOS[distances.argmin()] if distances.min() <= tolerance else None
        is_reversed = (np.abs(jumps[position + 1 : position + 2] + jump) <= 2 * tolerance).any()
        if ratio in {100, 1000} or (ratio == 10 and is_reversed):
            raise ProblemError(
                f"{description}, a factor of about {ratio:g}, which indicates a misplaced decimal "
                "point or a change of units. Correct the prices"
            )
        if ratio is None and not (is_reversed and index + 1 in indices):
            messages.append(f"{description}. It is used as given; check that it is a market move")
            continue
        cause = f"a split or an error by a factor of {ratio:g}" if ratio else "a mistyped price"
        suspected_splits[index] = f"{description}, which may be {cause}"
        messages.append(
            f"{suspected_splits[index]}. Use adjusted prices or, if the move is real, "
            "Prices.read(..., check_jumps=False) or --no-check-jumps"
        )
    if messages:
        omitted_count = len(messages) - _MAX_WARNING_COUNT
        omitted = [f"and {omitted_count:,} more"] * (omitted_count > 0)
        warn("\n".join([*messages[:_MAX_WARNING_COUNT], *omitted]))
    return suspected_splits
