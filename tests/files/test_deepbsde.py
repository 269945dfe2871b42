import json
import math
from dataclasses import replace

import numpy as np
import pytest

import feynkac as fk
from feynkac.cli.methods import method_named
from feynkac.cli.sources import load
from feynkac.report.pde import _is_certified_unasked
from feynkac.report.summary import Extras

HJB = {"eqn_name": "HJBLQ", "total_time": 1.0, "dim": 100, "num_time_interval": 20}


@pytest.fixture
def saved(tmp_path):
    def save(text=None, **changes):
        document = {"eqn_config": {"_comment": "", **HJB, **changes}, "net_config": {"seed": 1}}
        path = tmp_path / "config.json"
        path.write_text(json.dumps(document, indent=2) if text is None else text, "utf-8")
        return path

    return save


@pytest.mark.parametrize(
    ("name", "dim", "total_time", "value"),
    [
        ("HJBLQ", 100, 1.0, 4.59016),
        ("AllenCahn", 100, 0.3, 0.0527814),
        ("PricingDefaultRisk", 100, 1.0, 57.292),
        ("PricingDiffRate", 100, 0.5, 21.174),
        ("BurgersType", 50, 0.2, 0.5),
        ("QuadraticGradient", 7, 2.0, math.sin(2**0.4)),
        ("ReactionDiffusion", 100, 1.0, 1.6),
    ],
)
def test_each_standard_equation_comes_with_its_reference(saved, name, dim, total_time, value):
    problem, reference = load(str(saved(eqn_name=name, dim=dim, total_time=total_time)), [])
    assert (problem.dimension, problem.horizon) == (dim, total_time)
    assert reference.value == pytest.approx(value, rel=1e-5)


def test_the_problem_is_the_catalogues(saved):
    problem = fk.read_problem(saved(eqn_name="QuadraticGradient", dim=3, total_time=2))
    known = fk.catalogue.get("quadratic-gradient", dimension=3, horizon=2).problem
    x = np.array([0.3, -1.0, 2.0])
    assert problem.payoff(x) == known.payoff(x)
    assert problem.source(0.5, x, 0.2, x) == known.source(0.5, x, 0.2, x)
    assert fk.read_problem(saved()).structure == fk.Structure(driver="quadratic")


def test_settings_reach_the_problem_and_its_reference(saved):
    problem, reference = load(str(saved()), ["dim=4", "eqn_config.total_time=0.3"])
    assert (problem.dimension, problem.horizon) == (4, 0.3)
    squares = 2 * 0.3 * np.random.default_rng(0).chisquare(4, 10**6)
    assert reference.value == pytest.approx(-np.log(np.mean(2 / (1 + squares))), abs=2e-3)
    assert load(str(saved(eqn_name="AllenCahn")), ["dim=3"])[1] is None


def test_the_origin_rebuilds_the_problem(saved):
    problem = fk.read_problem(saved(), dim=3).with_parameters(total_time=2)
    stored = json.loads(json.dumps(problem.origin.document))
    rebuilt = replace(problem.origin, document=stored).problem()
    assert (rebuilt.dimension, rebuilt.horizon) == (3, 2)
    with pytest.raises(fk.ProblemError, match="no parameter or key"):
        problem.with_parameters(**{"net_config.seed": 2})


def test_only_deep_bsde_takes_the_files_time_steps(saved):
    problem = fk.read_problem(saved(dim=2))
    assert method_named("deep-bsde", problem, {}).time_steps == 20
    assert method_named("deep-bsde", problem, {"time_steps": 50.0}).time_steps == 50
    assert method_named("dbdp", problem, {}) == fk.DBDP()


def test_a_file_saved_on_windows(saved):
    path = saved(dim=2)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert fk.read_problem(path.rename(path.with_name("CONFIG.JSON"))).dimension == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"text": '{"eqn_config": {\n"dim": 1,}}'}, "not valid JSON.*line 2"),
        ({"text": ""}, "not valid JSON"),
        ({"text": "[" * 100_000}, "nested too deeply"),
        ({"text": "[1]"}, "must be a DeepBSDE configuration"),
        ({"text": '{"horizon": 1}'}, "must be a DeepBSDE configuration"),
        ({"text": '{"eqn_config": 3}'}, "eqn_config must hold eqn_name"),
        ({"text": '{"eqn_config": {"eqn_name": "HJBLQ"}}'}, "needs dim, total_time"),
        ({"text": '{"eqn_config": {}, "sigma": 2}'}, "unknown key 'sigma'"),
        ({"lambd": 2}, "unknown key 'lambd'"),
        ({"eqn_name": "AllenCan"}, "Did you mean 'AllenCahn'"),
        ({"eqn_name": ["HJBLQ", {}]}, "unknown eqn_name"),
        ({"dim": 2.5}, "dim must be a whole number"),
        ({"dim": "100"}, "dim must be a number"),
        ({"dim": True}, "dim must be a number"),
        ({"dim": 10**9}, "dim must be from 1 to"),
        ({"total_time": math.nan}, "total_time must be finite"),
        ({"total_time": 0}, "total_time must be positive"),
        ({"num_time_interval": 0}, "num_time_interval must be from 1"),
    ],
)
def test_malformed_files_are_refused_by_name(saved, changes, message):
    with pytest.raises(fk.ProblemError, match=f"config.json: .*{message}"):
        fk.read_problem(saved(**changes))


def test_bounds_wait_to_be_asked_for_as_in_the_catalogue(saved):
    assert not _is_certified_unasked(fk.read_problem(saved(dim=2)), Extras())
