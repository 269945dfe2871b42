"""Refusing work that does not fit in memory: beforehand where its size is known, or as it fails."""

from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path

import jax
import numpy as np

from feynkac.core.errors import ProblemError

CGROUP_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")
_REMEDY = "Reduce the dimension, or give the process more memory"


def check_memory(byte_count: int, description: str) -> None:
    """Refuse if the process cannot have `byte_count` more bytes, which `description` needs."""
    if not _can_allocate(byte_count):
        raise ProblemError(
            f"{description} needs at least {byte_count / 1e9:.2g} GB of memory, which is more "
            f"than this process may use. {_REMEDY}"
        )


def _can_allocate(byte_count: int) -> bool:
    # A container's limit does not fail an allocation: it kills the process that uses the pages.
    with suppress(OSError, ValueError):
        if byte_count > int(CGROUP_LIMIT_PATH.read_text()):
            return False
    try:
        np.empty(byte_count, np.uint8)  # Reserves addresses, and touches no page.
    except MemoryError:
        return False
    return True


@contextmanager
def convert_memory_errors() -> Generator[None]:
    """Raise a failed allocation, on the host or on a device, as a `ProblemError`."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        reason = str(error).partition("\n")[0]
        if not (isinstance(error, MemoryError) or "out of memory" in reason.lower()):
            raise
        raise ProblemError(f"the solve ran out of memory ({reason}). {_REMEDY}") from error
