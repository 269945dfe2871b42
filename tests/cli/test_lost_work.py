"""A finished result survives whatever fails after it. A saved solution stands in for each solve."""

import errno
import json
import math
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from shutil import rmtree

import numpy as np
import polars as pl
import pytest

import feynkac as fk

MARKET = "market-two --set exponent=2 --steps 8"
SWEEP = f"sweep {MARKET} --vary horizon=1,2,3"


@pytest.fixture
def solution(saved):
    return fk.load(saved("pde"))


@pytest.fixture
def stub_solve(monkeypatch, solution):
    """Make `feynkac solve` call `side_effect`, and then give the saved solution."""

    def install(side_effect=lambda: None, result=solution):
        def solve(*arguments, **options):
            side_effect()
            return result

        monkeypatch.setattr("feynkac.cli.solve_files.solve", solve)

    return install


@pytest.fixture
def sweep_hooks(monkeypatch):
    """Functions to call before the solve at some horizons, each once. The rest are recorded."""
    hooks = {"solved": []}

    def solve(problem, **options):
        hooks.pop(problem.horizon, lambda: None)()
        hooks["solved"].append(problem.horizon)
        return fk.solve(problem, **options)

    monkeypatch.setattr("feynkac.api.sweep.solve", solve)
    return hooks


def press_ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)


def raise_disk_full(*_, **options):
    raise OSError(errno.ENOSPC, "No space left on device")


def find_recovery_file(pattern):
    (path,) = Path().rglob(pattern.replace(".", "-recovered-*."))
    return path


def test_a_solve_does_not_replace_a_file_that_appeared_meanwhile(invoke, stub_solve, solution):
    stub_solve(lambda: Path("a.fk").write_text("theirs"))
    result = invoke("solve hjb --out a.fk")
    assert result.exit_code == 1 and str(solution.estimate) in result.stdout
    assert Path("a.fk").read_text() == "theirs"
    assert (path := find_recovery_file("a.fk")).name in result.stderr
    assert fk.load(path).estimate == solution.estimate
    assert invoke("solve hjb --out a.fk --overwrite").exit_code == 0
    assert fk.load("a.fk").estimate == solution.estimate


def test_a_solve_whose_directory_vanished_is_saved_elsewhere(invoke, stub_solve, solution):
    Path("results").mkdir()
    stub_solve(lambda: rmtree("results"))
    result = invoke("solve hjb --out results/a.fk --json")
    answer = json.loads(result.stdout)
    assert (result.exit_code, answer["value"]) == (1, solution.estimate.value)
    assert "cannot write" in answer["failures"][0]
    assert find_recovery_file("a.fk").parent == Path("tmp")


def test_a_full_disk_leaves_the_printed_result(invoke, stub_solve, solution, monkeypatch):
    stub_solve()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    result = invoke("solve hjb --out a.fk")
    assert result.exit_code == 1 and str(solution.estimate) in result.stdout
    assert "No space left" in result.stderr
    assert list(Path().rglob("*")) == [Path("tmp")]


def test_ctrl_c_while_saving_still_saves(invoke, stub_solve, solution, monkeypatch):
    stub_solve()
    monkeypatch.setattr(os, "fsync", press_ctrl_c)
    result = invoke("solve hjb --out a.fk --json")
    assert (result.exit_code, json.loads(result.stdout)["value"]) == (130, solution.estimate.value)
    assert fk.load("a.fk").estimate == solution.estimate


@pytest.mark.parametrize("flag", ["", "--json"])
@pytest.mark.parametrize(
    ("error", "exit_code"),
    [(KeyboardInterrupt(), 130), (MemoryError(), 1), (fk.ProblemError("false structure"), 2)],
)
def test_a_failed_certificate_leaves_the_result(
    invoke, stub_solve, solution, monkeypatch, error, exit_code, flag
):
    def certify(_):
        assert fk.load("a.fk").estimate == solution.estimate
        raise error

    stub_solve()
    monkeypatch.setattr(fk.PDESolution, "certificate", property(certify))
    result = invoke(f"solve hjb --certificate --out a.fk {flag}")
    assert result.exit_code == exit_code
    assert result.output.index(str(solution.estimate)) < result.output.index("error: cannot")
    if flag:
        assert json.loads(result.stdout)["value"] == solution.estimate.value


def test_infinite_bars_and_bounds_are_printed_and_saved(invoke, stub_solve, solution):
    estimate = fk.Estimate.from_parts(2.5, {"sampling": math.inf})
    unbounded = replace(solution, estimate=estimate, converged=False)
    vars(unbounded)["certificate"] = fk.Certificate(-math.inf, 3.0, "one step", 1, None, ("a",))
    stub_solve(result=unbounded)
    result = invoke("solve hjb --certificate --out a.fk")
    assert result.exit_code == 3 and "2.5 (no error bar)" in result.stdout
    assert result.stdout.count("[-inf, 3]") == 1 and fk.load("a.fk").estimate == estimate
    answer = json.loads(invoke("solve hjb --certificate --json").stdout, parse_constant=pytest.fail)
    assert answer["error"] is answer["certificate"]["low"] is answer["parts"]["sampling"] is None


def test_a_certificate_that_revises_the_estimate_is_printed_and_saved(
    invoke, stub_solve, solution, monkeypatch
):
    revised = fk.Estimate.from_parts(solution.estimate.value, {"network": 7.0})

    def certify(self):
        certificate = fk.Certificate(9.0, 10.0, "one step", 1, None, ("a",))
        vars(self).update(estimate=revised, converged=False, certificate=certificate)
        return certificate

    stub_solve()
    monkeypatch.setattr(fk.PDESolution, "certificate", property(certify))
    result = invoke("solve hjb --certificate --out a.fk")
    revision = result.stdout.partition("revised")[2]
    assert result.exit_code == 3 and str(revised) in revision and "NOT reached" in revision
    assert fk.load("a.fk").estimate == revised


def run_with_closed_pipe(arguments, stream, directory):
    reader, writer = os.pipe()
    os.close(reader)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: writer}
    command = [sys.executable, "-m", "feynkac", *arguments.split()]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    try:
        return subprocess.run(command, cwd=directory, env=environment, text=True, **pipes)
    finally:
        os.close(writer)


def test_real_closed_pipes_and_an_ascii_terminal(tmp_path):
    result = run_with_closed_pipe(f"solve {MARKET} --out a.fk", "stderr", tmp_path)
    assert result.returncode == 0 and "(95% error bar)" in result.stdout
    assert fk.load(tmp_path / "a.fk").converged
    result = run_with_closed_pipe("list", "stdout", tmp_path)
    assert result.returncode == 1 and "Traceback" not in result.stderr


def test_a_closed_stdout_sends_the_result_to_stderr(invoke, stub_solve, solution, monkeypatch):
    stub_solve()
    monkeypatch.setattr("feynkac.cli.output.write_stdout", raise_disk_full)
    result = invoke("solve hjb --out a.fk")
    assert result.exit_code == 1 and str(solution.estimate) in result.stderr
    assert fk.load("a.fk").estimate == solution.estimate


@pytest.mark.parametrize("flags", ["", "--out a.csv --plot a.svg"])
def test_an_interrupted_sweep_resumes(invoke, sweep_hooks, flags):
    sweep_hooks[3] = press_ctrl_c
    stopped = invoke(f"{SWEEP} {flags} --json")
    finished_rows = json.loads(stopped.stdout)["rows"]
    assert (stopped.exit_code, len(finished_rows)) == (3, 2) and "--resume" in stopped.stderr
    assert "seed 0, not 1" in invoke(f"{SWEEP} {flags} --resume --seed 1").stderr
    resumed = invoke(f"{SWEEP} {flags} --json --resume")
    rows = json.loads(resumed.stdout)["rows"]
    assert resumed.exit_code == 0 and rows[:2] == finished_rows
    assert sweep_hooks["solved"] == [1, 2, 3]
    assert {path.name for path in Path().iterdir()} == {"tmp", *flags.split()[1::2]}
    if flags:
        assert pl.read_csv("a.csv")["value"].to_list() == [row["value"] for row in rows]


def test_a_sweeps_checkpoint_and_table_are_replaced_only_on_request(invoke, sweep_hooks):
    sweep_hooks[2] = press_ctrl_c
    invoke(f"{SWEEP} --out a.csv")
    Path("a.csv").write_text("edited")
    assert "a.csv exists" in invoke(f"{SWEEP} --out a.csv --resume").stderr
    Path("a.csv").unlink()
    assert "unfinished sweep" in invoke(f"{SWEEP} --out a.csv").stderr
    Path("a.csv.checkpoint/row-notes.txt").write_text("not the sweep's")
    assert invoke(f"{SWEEP} --out a.csv --overwrite").exit_code == 0
    assert sweep_hooks["solved"] == [1, 1, 2, 3]
    assert [path.name for path in Path("a.csv.checkpoint").iterdir()] == ["row-notes.txt"]


def test_a_sweep_does_not_replace_files_that_appeared_meanwhile(invoke, sweep_hooks):
    sweep_hooks[1] = lambda: [Path(name).write_text("theirs") for name in ("a.csv", "a.svg")]
    result = invoke(f"{SWEEP} --out a.csv --plot a.svg")
    assert result.exit_code == 1 and len(result.stdout.splitlines()) == 4
    assert Path("a.csv").read_text() == Path("a.svg").read_text() == "theirs"
    assert len(pl.read_csv(find_recovery_file("a.csv"))) == 3
    assert "<svg" in find_recovery_file("a.svg").read_text()


def test_a_sweep_outlives_its_directory_a_failed_row_and_a_failed_plot(
    invoke, sweep_hooks, monkeypatch
):
    Path("results").mkdir()
    sweep_hooks[2] = lambda: raise_disk_full(rmtree("results"))
    monkeypatch.setattr(fk.Sweep, "plot", raise_disk_full)
    result = invoke(f"{SWEEP} --out results/a.csv --plot a.png --json")
    rows = json.loads(result.stdout)["rows"]
    assert result.exit_code == 1 and [row["converged"] for row in rows] == [True, False, True]
    assert "cannot draw a.png" in result.stderr
    assert len(pl.read_csv(find_recovery_file("a.csv"))) == 3


def test_a_fit_is_printed_before_it_is_saved(invoke, saved, monkeypatch):
    def learn(*arguments, **options):
        Path("a.fk").write_text("theirs")
        return fk.load(saved("fit"))

    monkeypatch.setattr("feynkac.learning.front.learn", learn)
    Path("model.toml").write_text(invoke("new model").stdout)
    Path("log.csv").write_text("episode,t,x1,u1\n1,0,0,0\n1,0.5,1,1\n1,1,0,1\n")
    result = invoke("learn model.toml log.csv --out a.fk")
    assert result.exit_code == 1 and result.output.index("bands") < result.output.index("error:")
    assert Path("a.fk").read_text() == "theirs"
    assert isinstance(fk.load(find_recovery_file("a.fk")), fk.Fit)


def test_a_failed_backtest_leaves_the_portfolio(invoke, monkeypatch):
    days = np.busday_offset("2000-01-03", np.arange(1500))
    returns = np.random.default_rng(0).normal(0.4 / 252, 0.2 / 252**0.5, len(days))
    pl.DataFrame({"Date": days, "Close": np.cumprod(1 + returns)}).write_csv("prices.csv")
    monkeypatch.setattr("feynkac.report.portfolio.portfolio_report", raise_disk_full)
    result = invoke("portfolio prices.csv --episodes 2000")
    assert result.exit_code == 1 and "q-learning" in result.stdout


def test_a_page_does_not_replace_a_file_that_appeared_meanwhile(invoke, saved, monkeypatch):
    monkeypatch.setattr("feynkac.report.page", lambda *_: f"{Path('a.html').write_text('theirs')}")
    result = invoke(f"report {saved('fit')} --out a.html")
    assert result.exit_code == 1 and Path("a.html").read_text() == "theirs"
    assert Path(result.stdout.strip()).samefile(find_recovery_file("a.html"))


@pytest.mark.parametrize("command", ["report a.fk", "eval a.fk points.csv"])
def test_a_solution_is_never_replaced_by_its_own_output(invoke, command):
    result = invoke(f"{command} --out a.fk --overwrite")
    assert result.exit_code == 2 and "solution itself" in result.stderr
