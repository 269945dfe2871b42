import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

import feynkac as fk
from feynkac import catalogue
from feynkac.cli.commands import app
from feynkac.cli.progress import show_progress
from feynkac.core.errors import DivergenceError
from feynkac.core.history import Record
from feynkac.report.summary import Report

ASIAN = Path(__file__).parents[2] / "examples" / "asian_option.toml"
PRICE, DELTA = 4.94386696, 0.3911  # Black-Scholes, at a strike of 110


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_version_list_and_new():
    assert run_command("--version").stdout == f"feynkac {version('feynkac')}\n"
    assert [
        line.split()[0] for line in run_command("list").stdout.splitlines()[1:]
    ] == catalogue.names()
    assert "[process]" in run_command("new", "pde").stdout


@pytest.fixture(scope="module")
def solved_call(tmp_path_factory):
    """The result of one command, and the path of the solution that it saved."""
    path = tmp_path_factory.mktemp("solved") / "call.fk"
    options = "--set strike=110 --rtol 0.02 --json --gradient --surface"
    return run_command("solve", "black-scholes", *options.split(), "--out", path), path


@pytest.mark.slow
def test_json_with_extras(solved_call):
    result, path = solved_call
    answer = json.loads(result.stdout)
    assert result.exit_code == 0
    assert answer["converged"] is True and answer["certificate"] is None
    assert answer["error"] < 0.025 * PRICE
    assert answer["value"] == pytest.approx(PRICE, abs=2 * answer["error"])
    assert answer["reference"]["value"] == pytest.approx(PRICE)
    assert 0 < answer["surface_error"]["z"] < 1
    (delta,), (bar,) = answer["gradient"]["value"], answer["gradient"]["error"]
    assert delta == pytest.approx(DELTA, abs=2 * bar + 1e-4)
    assert "learn" in result.stderr
    assert str(fk.Estimate(delta, bar)) in fk.load(path)._repr_html_()


def test_a_gradient_far_from_the_paths_is_flagged_or_corrected(solved_call, tmp_path):
    """So deep in the money, the call's delta is 1."""
    path, points = solved_call[1], tmp_path / "points.csv"
    horizon = fk.load(path).problem.horizon
    points.write_text(f"t,x1\n{horizon / 2},1000\n{horizon},1000\n")
    assert pl.read_csv(run_command("eval", path, points).stdout_bytes)["extrapolated"].all()
    table = pl.read_csv(run_command("eval", path, points, "--corrected").stdout_bytes)
    assert table["converged"].all() and (table["gradient_error1"] < 0.25).all()
    assert ((table["gradient1"] - 1).abs() <= 1.8 * table["gradient_error1"] + 1e-4).all()


def test_a_missed_tolerance_still_gives_the_answer():
    result = run_command("solve", "black-scholes", "--rtol", 1e-4, "--atol", 0, "--effort", 0.01)
    lines = dict(line.split(maxsplit=1) for line in result.stdout.splitlines())
    assert result.exit_code == 3
    assert "±" in lines["value"] and "NOT reached" in lines["tolerance"]
    assert lines["reference"].startswith("4.94386696 (closed form")
    assert "warning:" in result.stderr


def test_ctrl_c_keeps_a_checkpoint_and_results_are_not_overwritten(tmp_path, monkeypatch):
    def interrupt(log, record):
        if record.stage == "audit":
            raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    arguments = ["solve", "black-scholes", "--rtol", 0.02, "--json"]
    whole = json.loads(run_command(*arguments, "--out", "call.fk").stdout)
    with monkeypatch.context() as patch:
        patch.setattr("feynkac.cli.progress._Log.__call__", interrupt)
        assert run_command(*arguments).exit_code == 130
    assert (tmp_path / "black-scholes.checkpoint").exists()
    for more in ([], ["--out", "call.fk"]):
        assert (
            json.loads(run_command(*arguments, *more, "--resume").stdout)["value"] == whole["value"]
        )
    assert [path.name for path in tmp_path.iterdir()] == ["call.fk"]
    tightened = run_command(*arguments, "--warm-start", "call.fk", "--rtol", 0.05)
    assert json.loads(tightened.stdout)["value"] == whole["value"] and "already" in tightened.stderr
    moved = run_command(
        *arguments, "--warm-start", "call.fk", "--rtol", 0.05, "--set", "strike=120"
    )
    assert json.loads(moved.stdout)["value"] < 0.8 * whole["value"]
    for more in ([], ["--resume", "--seed", 1]):
        assert "call.fk exists" in run_command(*arguments, "--out", "call.fk", *more).stderr


def test_divergence_is_a_failure_without_a_traceback(monkeypatch):
    def diverge(*arguments, **options):
        raise DivergenceError("the loss is infinite")

    monkeypatch.setattr("feynkac.cli.solve_files.solve", diverge)
    result = run_command("solve", "hjb")
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr == "error: the loss is infinite\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["solve", "hbj"], "Did you mean 'hjb'"),
        (["solve", "missing.toml"], "there is no file missing.toml"),
        (["solve", "[bold]x[bold]"], "'[bold]x[bold]' is neither"),
        (["solve", "hjb", "--set", "lam"], "NAME=VALUE"),
        (["solve", "hjb", "--set", "lam=0,5"], "lam must be a finite number; got '0,5'"),
        (["solve", "hjb", "--rtol", "-1"], "rtol must not be negative"),
        (["solve", "hjb", "--dtype", "half"], "dtype must be"),
        (["solve", "hjb", "--method", "policy-iteration"], "cannot solve it. For this pde"),
        (["solve", "hjb", "--method", "dbdp", "--option", "from=2"], "Did you mean 'form'"),
        (["solve", "hjb", "--rank", "1"], "together"),
        (["compare", "max-call", "--method", "deep-bsde"], "use DBDP() or Regression()"),
        (["sweep", "hjb", "--vary", "lam=1;2"], "NAME=A,B,C"),
        (["sweep", "hjb", "--vary", "lam=1", "--out", "a.png", "--plot", "a.png"], "different"),
        (["sweep", "hjb", "--vary", "lamb=1,2"], "Did you mean 'lam'"),
        (["new", "pdf"], "Did you mean 'pde'"),
    ],
)
def test_bad_input(arguments, message):
    result = run_command(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_quick_commands_load_little():
    cases = [
        (["--help"], 0, "numpy"),
        (["--version"], 0, "numpy"),
        (["list"], 0, "numpy"),
        (["solve", __file__], 2, "numpy"),
        (["learn", "absent.toml", "log.csv"], 2, "numpy"),
        (["solve", str(ASIAN), "--set", "terminal=x[0] - strik"], 2, "jax"),
    ]
    script = f"""
import sys
from feynkac.cli import main

for arguments, expected_code, unloaded in {cases!r}:
    sys.argv[1:] = arguments
    try:
        main()
    except SystemExit as error:
        assert error.code == expected_code, arguments
    assert not {{"jax", unloaded}} & set(sys.modules), arguments
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_json_has_no_infinities():
    assert json.loads(Report({"error": float("inf")}).json()) == {"error": None}


def test_logs_are_quiet_off_a_terminal(capsys):
    with show_progress() as progress:
        for step in range(1, 101):
            progress(Record("learn", step, step / 100))
    assert capsys.readouterr() == ("", "learn: step 100\n")


def test_a_terminal_shows_text_as_it_is(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with show_progress() as progress:
        progress(Record("[/bold]", 7, 0.5))
    printed = capsys.readouterr()
    assert "[/bold]: step 7" in printed.err and not printed.out
