"""Compiling the large programs, which is most of a short solve's time."""

import gc
import sys
from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.extend.backend import get_backend

# The programs are many small loops, and several run side by side. Splitting one over the cores
# costs more than it saves, both in compiling and in running.
_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_prefer_vector_width": 512,
}

MAX_LIVE_PROGRAMS = 200
_retained_program_count = 0


def program(function: Callable[..., Any], **jit_options: Any) -> Any:
    """`jax.jit`, for a function that is only ever called from the host."""
    return jax.jit(function, compiler_options=_OPTIONS, **jit_options)


def release_programs_if_many() -> None:
    """Drop this package's compiled programs once `MAX_LIVE_PROGRAMS` more have accumulated.

    Each holds memory mappings, of which Linux allows a process 65,530. JAX's own bound is per
    function, and too large. The caller's compiled programs are left alone.
    """
    global _retained_program_count
    if len(get_backend().live_executables()) < _retained_program_count + MAX_LIVE_PROGRAMS:
        return
    for function in _list_compiled_functions():
        function.clear_cache()
    gc.collect()
    _retained_program_count = len(get_backend().live_executables())


def _list_compiled_functions() -> list[Any]:
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("feynkac.")]
    values = [value for module in modules for value in list(vars(module).values())]
    return [value for value in values if isinstance(value, jax.stages.Wrapped)]


def stored(compute: Callable[[], Any], like: Any, true: Array | bool) -> Any:
    """`compute()`, worked out once and kept in memory. `like` is anything of its shape.

    XLA otherwise repeats it inside each loop that reads it, and may fail to vectorise those. It
    cannot do so across a branch, so `true` must be a traced value that is always true.
    """
    return jax.lax.cond(true, compute, lambda: like)
