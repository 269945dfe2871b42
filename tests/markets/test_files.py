import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import feynkac as fk
from feynkac import catalogue
from feynkac.cli.commands import app

EXAMPLES = Path(__file__).parents[2] / "examples"

TWO_ASSETS = """
risk_aversion = [1, 2]
endowment_volatility = [[[1, 2], [3, "2 * size"]], [[0, 1], [-1, 0]]]
supply = [3, 6]
horizon = 1
volatility = [[1, 0], [0.5, 1]]
cost = { scale = ["size", 1] }
parameters = { size = 2 }
"""


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def written(tmp_path, text):
    (tmp_path / "market.toml").write_text(text)
    return tmp_path / "market.toml"


def test_the_template_solves_and_reports_as_json(tmp_path, quadratic_planner):
    path = written(tmp_path, run("new", "market").stdout)
    result = run("solve", path, "--set", "cost.exponent=2", "--steps", 8, "--json")
    report = json.loads(result.stdout)
    planner = quadratic_planner(fk.read_problem(path), 8)
    assert result.exit_code == 0
    assert report["converged"]
    assert report["value"] == pytest.approx(planner.welfare_loss)
    assert len(report["certificate"]["epsilon"]) == 4
    assert report["initial_rates"] == pytest.approx(planner.gains[0] @ planner.start)


def test_an_endogenous_market_reports_its_price_and_mismatch():
    text = run("solve", "market-dividend", "--set", "exponent=2").stdout
    assert text.startswith("initial price")
    assert "1.18067" in text
    assert "dividend mismatch" in text
    assert run("solve", "market-dividend", "--gradient").exit_code == 2


def test_matrices_and_parameters(tmp_path):
    market = fk.read_problem(written(tmp_path, TWO_ASSETS)).with_parameters(size=5)
    assert market.endowment_volatility.tolist() == [[[1, 2], [3, 10]], [[0, 1], [-1, 0]]]
    assert market.cost.scale.tolist() == [5, 1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[1, 2]\nendow", "[1, -2]\nendow", "market.toml: risk_aversion must be positive; got -2"),
        ("risk_aversion = [1, 2]", 'risk_aversion = "1 + i"', "in a market, agents"),
        ("horizon = 1", "horizon = 1\nagents = 3", "agents is 3, but risk_aversion has shape"),
        ("[[0, 1], [-1, 0]]", "[[0, 1]]", "each agent's matrix must be square"),
        ("scale =", "scales =", "cost: unknown key 'scales'. Did you mean 'scale'"),
    ],
)
def test_bad_files(tmp_path, old, new, message):
    with pytest.raises(fk.ProblemError, match=message):
        fk.read_problem(written(tmp_path, TWO_ASSETS.replace(old, new)))


def test_the_example_states_the_published_market():
    ours = fk.read_problem(EXAMPLES / "market_dividend.toml")
    theirs = catalogue.get("market-dividend-ten").problem
    assert repr(ours) == repr(theirs)
    for name in ("risk_aversion", "endowment_volatility", "initial_positions"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name))


@pytest.mark.parametrize("name", [name for name in catalogue.names() if name.startswith("market")])
def test_catalogue_markets_have_a_reference_only_where_one_is_known(name):
    assert catalogue.get(name, exponent=2).reference.value > 0
    assert catalogue.get(name, exponent=1.4).reference is None
