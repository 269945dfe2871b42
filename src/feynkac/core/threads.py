"""Running compiled calls side by side. XLA spreads one small program poorly over cores."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import cycle
from typing import Any

import jax
import jax.numpy as jnp
from threadpoolctl import ThreadpoolController

from feynkac.core.precision import precision

MAX_WORKERS = 8


def get_worker_count() -> int:
    """One thread for each CPU that this process's affinity allows, up to `MAX_WORKERS`."""
    return min(os.process_cpu_count() or 1, MAX_WORKERS)


class _OneBlasThread:
    """Holds BLAS to one thread while anyone is inside.

    After each small product its other threads spin, on the cores that compiled programs need.
    """

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = _libraries("scipy.linalg" in sys.modules).limit(limits=1)
            self._inside += 1

    def __exit__(self, *failure: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


@cache
def _libraries(with_scipy: bool) -> ThreadpoolController:
    """SciPy brings a BLAS of its own, which is only found once it is loaded."""
    return ThreadpoolController().select(user_api="blas")


one_blas_thread = _OneBlasThread()


class Pool(ThreadPoolExecutor):
    """Threads that compute in the precision of the thread that made them."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self._dtype = jnp.result_type(float).name

    def __enter__(self) -> Pool:
        one_blas_thread.__enter__()
        return self

    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> None:
        try:
            self.shutdown()
        finally:
            one_blas_thread.__exit__()

    def start[Result](
        self, function: Callable[..., Result], *arguments: Any, device: Any = None
    ) -> Future[Result]:
        """Call `function` on another thread, and on this `device` if one is given."""

        def call() -> Result:
            with precision(self._dtype), jax.default_device(device):
                return jax.block_until_ready(function(*arguments))

        return self.submit(call)


def side_by_side[Result](
    function: Callable[[Any], Result], items: Iterable[Any]
) -> Iterator[Result]:
    """`map`, over threads and devices. Results come in order, so they do not depend on timing."""
    devices = jax.local_devices()
    workers = max(get_worker_count(), len(devices))
    with Pool(workers) as pool:
        running: deque[Future[Result]] = deque()
        for item, device in zip(items, cycle(devices if len(devices) > 1 else [None])):
            running.append(pool.start(function, item, device=device))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
