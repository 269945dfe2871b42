import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import feynkac as fk
from feynkac.cli.commands import app

ROOT = Path(__file__).parents[2]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def files(tmp_path, stock_log):
    (tmp_path / "model.toml").write_text(run("new", "model").stdout)
    stock_log().write_csv(tmp_path / "log.csv")
    return tmp_path / "model.toml", tmp_path / "log.csv"


def test_the_template_learns_what_python_does(files, stock, stock_log):
    result, fit = run("learn", *files, "--json"), fk.learn(stock, stock_log())
    fields = json.loads(result.stdout)
    assert (result.exit_code, fields["converged"], fields["certificate"]) == (0, True, None)
    value, times = np.array(fields["value"]), fields["times"]
    np.testing.assert_allclose(value + fields["error"], fit.band(times)[1], rtol=1e-8)
    np.testing.assert_allclose(fields["likelihood"]["value"], fit.likelihood.parameter(times), 1e-8)
    text = run("learn", *files).stdout
    assert "efficiency by likelihood" in text and "efficiency: yes" in text


def test_other_headings_and_bad_input(files, stock_log):
    stock_log().rename({"x1": "level"}).write_csv(files[1], separator=";")
    refused = run("learn", *files)
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert "the states must be headed x1" in refused.stderr
    assert "\nall  " in run("learn", *files, "--states", "level", "--basis", 1).stdout


def test_a_portfolio_from_a_price_file(tmp_path):
    days = np.busday_offset("2000-01-03", np.arange(5041 + 1260))
    returns = np.random.default_rng(0).normal(0.3 / 252, 0.2 / 252**0.5, len(days))
    pl.DataFrame({"Date": days, "Close": np.cumprod(1 + returns)}).write_csv(tmp_path / "p.csv")
    result = run("portfolio", tmp_path / "p.csv", "--holdout", 0.2, "--json")
    fields = json.loads(result.stdout)
    assert (result.exit_code, fields["prices"], fields["out_of_sample"]) == (0, 5041, True)
    assert fields["value"] == pytest.approx(365.25 * 5 / 7 * returns[1:5041].mean() - 0.02)
    assert set(fields["backtest"]) == {"q-learning", "plug-in", "buy and hold"}


def test_a_bad_price_file_is_refused_without_jax(tmp_path):
    script = (
        "import sys; from feynkac.cli.commands import app\n"
        "code = app(['portfolio', 'absent.csv'], standalone_mode=False)\n"
        "assert code == 2 and 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


def test_the_manuals_example(run_example, assert_band_covers):
    names = run_example("learning")
    assert_band_covers(names["fit"], lambda t: 1 - 0.8 * t, 0.12)
    assert isinstance(names["problem"], fk.ControlProblem)


@pytest.mark.slow
def test_the_sp500_example(capsys):
    pytest.importorskip("arch")
    with pytest.warns(UserWarning) as raised:
        runpy.run_path(str(ROOT / "examples" / "sp500_portfolio.py"))
    assert "the sign of the excess return cannot be identified" in str(raised[0].message)
    assert capsys.readouterr().out.count("buy and hold") == 2
