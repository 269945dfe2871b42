"""Joining a job. `jax.distributed.initialize` is a mock, so no socket is opened."""

import os
import subprocess
import sys
from unittest.mock import create_autospec

import jax
import pytest

import feynkac as fk
from feynkac.core import devices, threads

SLURM = {
    "SLURM_JOB_ID": "5",
    "SLURM_STEP_NODELIST": "node[03-07],other",
    "SLURM_NTASKS": "5",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
}
OPEN_MPI = {"OMPI_MCA_orte_hnp_uri": "8192.0;tcp://127.0.0.1:34911"}


@pytest.fixture
def initialize(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("SLURM_", "OMPI_", "JAX_COORDINATOR_")):
            monkeypatch.delenv(name)
    mock = create_autospec(jax.distributed.initialize)
    monkeypatch.setattr(jax.distributed, "initialize", mock)
    return mock


@pytest.mark.parametrize(
    ("environment", "arguments", "address", "method"),
    [
        (SLURM, (), "node03:61445", "slurm"),
        (SLURM | {"JAX_COORDINATOR_PORT": "7700"}, (), "node03:7700", "slurm"),
        (SLURM | {"JAX_COORDINATOR_ADDRESS": "127.0.0.1:7"}, (), "127.0.0.1:7", "slurm"),
        (SLURM, ("127.0.0.1:7700", 2, 0), "127.0.0.1:7700", "slurm"),
        (OPEN_MPI, (), "127.0.0.1:61442", "ompi"),
        ({}, ("[::1]:7700", 2, 1), "[::1]:7700", "deactivate"),
    ],
)
def test_the_coordinator_binds_to_its_own_address(
    initialize, monkeypatch, environment, arguments, address, method
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    fk.connect(*arguments)
    call = initialize.call_args
    assert call.args[0] == call.kwargs["coordinator_bind_address"] == address
    assert call.kwargs["cluster_detection_method"] == method


def test_the_environment_can_choose_the_bind_address(initialize, monkeypatch):
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "127.0.0.1:7700")
    fk.connect("localhost:7700", 2, 0)
    assert initialize.call_args.kwargs["coordinator_bind_address"] == "127.0.0.1:7700"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "no Slurm or Open MPI job"),
        (("0.0.0.0:7700", 2, 0), "every interface"),
        (("[::]:7700", 2, 0), "every interface"),
        (("127.0.0.1", 2, 0), "host:port"),
        (("127.0.0.1:7700", 2, 2), "rank"),
    ],
)
def test_bad_arguments_are_refused_before_connecting(initialize, arguments, message):
    with pytest.raises(fk.ProblemError, match=message):
        fk.connect(*arguments)
    initialize.assert_not_called()


def test_a_refusal_by_jax_keeps_its_reason(initialize):
    initialize.side_effect = RuntimeError("must be called before any JAX calls")
    with pytest.raises(fk.ProblemError, match="before any JAX calls"):
        fk.connect("127.0.0.1:7700", 2, 0)


def test_importing_starts_no_backend_and_loads_no_drawing_library():
    script = """
import importlib, pkgutil, sys
from jax._src.xla_bridge import backends_are_initialized
import feynkac as fk

for name in fk.__all__:
    getattr(fk, name)
    assert not backends_are_initialized(), name
from feynkac.report.subjects import SUBJECTS
for module, _ in SUBJECTS.values():
    importlib.import_module(f"feynkac.report.{module}")
assert not {"matplotlib", "jinja2"} & set(sys.modules)
for module in pkgutil.walk_packages(fk.__path__, "feynkac."):
    if not module.name.startswith(("feynkac.__main__", "feynkac.report.")):
        importlib.import_module(module.name)
    assert not backends_are_initialized(), module.name
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("platforms", "has_plugin", "expected"),
    [(None, False, 256), (None, True, 1024), ("cpu", True, 256), ("cuda,cpu", True, 1024)],
)
def test_the_batch_size_follows_the_configured_platform(
    monkeypatch, platforms, has_plugin, expected
):
    monkeypatch.setattr(type(jax.config), "jax_platforms", platforms)
    monkeypatch.setattr(devices, "find_spec", lambda name: has_plugin)
    assert devices.batch_size(256) == expected


@pytest.mark.parametrize(("allowed_cpus", "expected"), [(1, 1), (3, 3), (64, 8), (None, 1)])
def test_the_worker_count_follows_cpu_affinity(monkeypatch, allowed_cpus, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: allowed_cpus)
    assert threads.get_worker_count() == expected
