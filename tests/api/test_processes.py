"""Two real processes with two devices each, over 127.0.0.1. One pair serves every test."""

import json
import math
import os
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from feynkac.cli.commands import app

pytestmark = pytest.mark.slow

PROBLEM = """
horizon = 1
terminal = "sum(cos(x))"
[process]
type = "BrownianMotion"
x0 = [0.5, 0.0]
"""
TRUTH = (math.cos(0.5) + 1) * math.exp(-0.5)
OPTIONS = "waves.toml --json --option width=8 --option training_steps=4 --rtol 0.003"
SWEEP = f"sweep {OPTIONS} --vary horizon=1,1.1,1.2 --checkpoint rows"

# Each process solves; sweeps until row 2, where both are interrupted; and resumes until row 3,
# where rank 1 is killed.
SCRIPT = f"""
import os, signal, sys
from feynkac.api import sweep
from feynkac.cli.commands import app

rank, address = sys.argv[1:]
solve, calls = sweep.solve, []

def solve_or_stop(problem, **options):
    calls.append(problem)
    if len(calls) == 2:
        raise KeyboardInterrupt
    if len(calls) == 4 and rank == "1":
        os.kill(os.getpid(), signal.SIGKILL)
    return solve(problem, **options)

sweep.solve = solve_or_stop
for command in (
    f"solve {OPTIONS} --coordinator {{address}} --processes 2 --rank {{rank}}",
    "{SWEEP}",
    "{SWEEP} --resume",
):
    app(command.split(), standalone_mode=False)
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Each rank has its own directory, as on machines that share no disk."""
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("Gloo listens on the host name's address, which here is not a loopback one")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    directories, processes = [tmp_path_factory.mktemp("rank") for _ in range(2)], []
    try:
        for rank, directory in enumerate(directories):
            (directory / "waves.toml").write_text(PROBLEM)
            command = [sys.executable, "-c", SCRIPT, str(rank), address]
            pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
            processes.append(
                subprocess.Popen(command, cwd=directory, env=environment, text=True, **pipes)
            )
        stdout, stderr = zip(*(p.communicate(timeout=400) for p in processes), strict=True)
    finally:
        for process in processes:
            process.kill()
    reports = [[json.loads(x) for x in text.splitlines() if x.startswith("{")] for text in stdout]
    assert len(reports[0]) == 3, stderr
    codes = [process.returncode for process in processes]
    return SimpleNamespace(directories=directories, reports=reports, stderr=stderr, codes=codes)


def run_alone(job, monkeypatch, command):
    monkeypatch.chdir(job.directories[0])
    return json.loads(CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout)


def test_several_processes_and_devices_agree_with_one(job, monkeypatch):
    shared, alone = job.reports[0][0], run_alone(job, monkeypatch, f"solve {OPTIONS}")
    assert abs(shared["value"] - alone["value"]) < 0.02 * alone["error"]
    assert shared["error"] == pytest.approx(alone["error"], rel=0.02)
    assert abs(shared["value"] - TRUTH) < 1.8 * shared["error"]


def test_only_rank_zero_prints_and_writes(job):
    assert job.reports[1] == []
    assert [path.name for path in job.directories[1].iterdir()] == ["waves.toml"]


def test_a_killed_peer_leaves_the_finished_rows_and_a_usable_checkpoint(job, monkeypatch):
    _, interrupted, killed = job.reports[0]
    assert job.codes == [1, -signal.SIGKILL]
    assert "another process of this job stopped" in job.stderr[0]
    assert len(killed["rows"]) == 2 and killed["rows"][:1] == interrupted["rows"]
    resumed = run_alone(job, monkeypatch, f"{SWEEP} --resume")
    assert resumed["complete"] and resumed["rows"][:2] == killed["rows"]
