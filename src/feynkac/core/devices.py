"""Sharing work among devices and processes. Every process runs the same solve, from one seed."""

import os
from collections import Counter
from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from feynkac.core import validation
from feynkac.core.errors import PeerError, ProblemError

HEARTBEAT_SECONDS = 30
ACCELERATOR_BATCHES = 4
_AXIS = "rows"
_TOGETHER: ContextVar[bool] = ContextVar("together", default=False)


def connect(
    coordinator: str | None = None, processes: int | None = None, rank: int | None = None
) -> None:
    """Join the other processes of a job. Call it first: before a problem is even built.

    Every process must then make the same calls of `solve` and `sweep`. Under Slurm or Open MPI,
    give no arguments. Rank 0 listens on the coordinator's address alone, unless the environment
    sets `JAX_COORDINATOR_BIND_ADDRESS`. JAX's `JAX_MTLS_*` variables turn on mutual TLS.

    Args:
        coordinator: "host:port" of the process of rank 0.
        processes: How many there are.
        rank: Which one this is, from 0.
    """
    given = [x is not None for x in (coordinator, processes, rank)]
    if any(given) and not all(given):
        raise ProblemError("give coordinator, processes and rank together, or none of them")
    if coordinator is not None:
        processes = validation.whole_number("processes", processes, 1, 2**16)
        rank = validation.whole_number("rank", rank, 0, processes - 1)
    try:
        cluster = _detect_cluster()
        address = _get_cluster_address(cluster) if coordinator is None else str(coordinator)
        _check_address(address)
        jax.distributed.initialize(
            address,
            processes,
            rank,
            # Without a method, JAX also tries its cloud detectors, which query metadata servers.
            cluster_detection_method=cluster.name if cluster else "deactivate",
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or address,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except ProblemError:
        raise
    except jax.errors.JaxRuntimeError as error:
        raise PeerError(f"cannot connect to the job: {error}") from error
    except (RuntimeError, ValueError) as error:
        raise ProblemError(f"cannot connect to the job: {error}") from error


def _detect_cluster() -> Any:
    """JAX's description of the Slurm or Open MPI job that started this process, or None."""
    # JAX has no public way to learn the detected address before it binds to every interface.
    from jax._src.clusters import OmpiCluster, SlurmCluster

    return next((c for c in (OmpiCluster, SlurmCluster) if c.is_env_present()), None)


def _get_cluster_address(cluster: Any) -> str:
    if cluster is None:
        raise ProblemError(
            "no Slurm or Open MPI job was found; give coordinator, processes and rank"
        )
    return os.environ.get("JAX_COORDINATOR_ADDRESS") or cluster.get_coordinator_address(
        timeout_secs=None, override_coordinator_port=os.environ.get("JAX_COORDINATOR_PORT")
    )


def _check_address(address: str) -> None:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ProblemError(f"coordinator must be host:port; got {address!r}")
    if not host.strip("[]0.:"):
        raise ProblemError(
            f"coordinator must be the address of rank 0; got {address!r}, which would listen on "
            "every interface"
        )


@contextmanager
def together() -> Generator[None]:
    """Share this thread's work with the other processes. Outside, each works alone."""
    token = _TOGETHER.set(jax.process_count() > 1)
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if _TOGETHER.get() and any(name in str(error).lower() for name in ("gloo", "nccl")):
            raise PeerError("another process of this job stopped answering") from error
        raise
    finally:
        _TOGETHER.reset(token)


def place() -> tuple[int, int]:
    """This process's rank, and the number of those that share the work in hand."""
    return (jax.process_index(), jax.process_count()) if _TOGETHER.get() else (0, 1)


def is_first() -> bool:
    """Whether this is the process that writes files."""
    return jax.process_index() == 0


def exchanged(message: bytes) -> list[bytes]:
    """What each process sends, by rank."""
    if not _TOGETHER.get():
        return [message]
    from jax.experimental.multihost_utils import process_allgather

    lengths = process_allgather(np.int32(len(message)))
    # Each new length would compile again.
    padded = message.ljust(1 << max(int(lengths.max()).bit_length(), 16), b"\0")
    messages = process_allgather(np.frombuffer(padded, np.uint8))
    return [row[:length].tobytes() for row, length in zip(messages, lengths, strict=True)]


def batch_size(on_cpu: int) -> int:
    """A batch that suits a CPU's cache leaves most of an accelerator idle. Starts no backend."""
    return ACCELERATOR_BATCHES * on_cpu if _is_accelerator_configured() else on_cpu


def _is_accelerator_configured() -> bool:
    """Whether `JAX_PLATFORMS`, or else an installed plugin, selects an accelerator.

    Modules size their batches on import. `jax.default_backend()` would start the backend there,
    after which `connect` fails.
    """
    if platforms := jax.config.jax_platforms:
        return platforms.split(",")[0] != "cpu"
    return any(find_spec(package) for package in ("jax_plugins", "libtpu"))


def training_mesh() -> Mesh | None:
    """The devices that share a training step, or None if there is only one."""
    devices = jax.devices() if _TOGETHER.get() else jax.local_devices()
    return Mesh(np.array(devices), _AXIS) if len(devices) > 1 else None


def sharded(batch: Any, mesh: Mesh | None) -> Any:
    """Under `jit`: give each device a part of the batch's rows. Any layout gives the same result.

    The rows are the leading axis that carries the most numbers. If the devices do not divide it,
    the next axis is split.
    """
    if mesh is None:
        return batch
    sizes: Counter[int] = Counter()
    for leaf in jax.tree.leaves(batch):
        if np.ndim(leaf):
            sizes[len(leaf)] += leaf.size
    device_count = mesh.size
    rows = max(sizes, key=sizes.__getitem__, default=None)

    def split(leaf: Any) -> Any:
        axes = [k for k, length in enumerate(np.shape(leaf)[:2]) if length % device_count == 0]
        if not axes or len(leaf) != rows:
            return leaf
        layout = NamedSharding(mesh, PartitionSpec(*[None] * axes[0], _AXIS))
        return jax.lax.with_sharding_constraint(leaf, layout)

    return jax.tree.map(split, batch)


def replicated(tree: Any, mesh: Mesh | None) -> Any:
    """Under `jit`: give every device all of it."""
    if mesh is None:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, PartitionSpec()))


def local(tree: Any, mesh: Mesh | None) -> Any:
    """Replicated arrays, for this process's own use on any device."""
    return tree if mesh is None else jax.device_put(jax.tree.map(np.array, tree))
