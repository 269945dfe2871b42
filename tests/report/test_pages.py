import math
from dataclasses import replace

import numpy as np
import pytest

import feynkac as fk
from feynkac import report
from feynkac.files import template
from feynkac.learning.portfolio import Portfolio, Rule
from feynkac.report.subjects import Subject

HOSTILE = '<script>alert("x")</script> & $\\frac{$ {{ 7 * 7 }}'
PICTURES = {
    "pde": "Learned deltas at the start (no error bars)",
    "exercise": "Learned exercise boundary",
    "nonlinear": "Learned delta",
    "control": "Learned policy",
    "fbsde": "Paths of the learned Y",
    "game": "Estimated epsilon by stage",
    "market": "Positions along one path",
    "fit": "Estimate of efficiency",
}


@pytest.fixture
def quick(monkeypatch):
    """Pages without their subject's own pictures."""
    monkeypatch.setattr(Subject, "panels", lambda self: [])


@pytest.mark.parametrize("kind", PICTURES)
@pytest.mark.slow
def test_every_kind_has_a_self_contained_page(kind, shared, parsed):
    result = shared(kind)
    page = parsed(report.page(result))
    assert "<svg" in page.images[PICTURES[kind]]
    assert "Not drawn" not in page.text
    assert not page.tags & {"script", "link", "iframe", "object"}
    assert all(address.startswith("data:") for address in page.addresses)
    if kind == "pde":
        assert "has not been computed" in page.text
    elif getattr(result, "certificate", None):
        assert all(line[1:] in page.text for line in result.certificate.hypotheses)
    elif reason := getattr(result, "no_certificate_reason", None):
        assert reason[1:] in page.text


def test_a_page_keeps_the_estimate_apart_from_the_certificate(shared, parsed, quick):
    solution = shared("exercise")
    page = parsed(report.page(solution))
    estimate, certificate = page.text.split(" Certificate ")
    assert str(solution.estimate) in estimate
    assert "not a proven bound" in estimate
    assert "stopping rule" in estimate
    assert certificate.startswith(str(solution.certificate).partition(" for ")[0])


def test_a_value_with_no_error_bar_claims_none(shared, parsed, quick):
    text = parsed(report.page(shared("nonlinear"))).text
    assert "no honest error bar" in text
    assert "95%" not in text
    assert "converged" not in text


def test_failure_and_infinite_figures_are_shown(shared, parsed, quick):
    wild = fk.Estimate.from_parts(2.5, {"sampling": math.inf})
    solution = replace(shared("pde"), estimate=wild, converged=False)
    vars(solution)["certificate"] = fk.Certificate(-math.inf, 3.0, "one step", 1, None, ("a",))
    page = parsed(report.page(solution))
    assert "NOT converged" in page.text
    assert "no finite error bar" in page.text
    assert "[-∞, 3]" in page.text
    assert "NOT converged" in parsed(report.display(solution)).text


def test_a_surface_that_fails_leaves_the_rest_of_the_page(shared, parsed, monkeypatch):
    def refuse(*_):
        raise fk.ProblemError("the gradient is not finite here")

    monkeypatch.setattr(fk.NonlinearSolution, "gradient", refuse)
    page = parsed(report.page(shared("nonlinear")))
    assert "Learned value" in page.images
    assert "missing: the gradient is not finite here" in page.text


def test_a_game_with_no_certificate_trains_no_best_response(saved, parsed, quick):
    solution = saved("game")
    vars(solution).update(certificate=None, no_certificate_reason="the noise is degenerate")
    assert "The noise is degenerate." in parsed(report.page(solution)).text
    assert "best_response_gain" not in vars(solution)


def test_a_portfolio_has_a_page(parsed):
    learned, plug_in = Rule(1.5, 2.0), Rule(1.25, 2.5)
    excess, volatility = fk.Estimate(0.03, 0.09), fk.Estimate(0.2, 0.01)
    portfolio = Portfolio(learned, plug_in, excess, volatility, True, 1.0, 1.0, 0.02, (0.1, 0.0))
    page = parsed(report.page(portfolio))
    assert "Investment rules" in page.images
    assert "0.030 ± 0.090 a year, so its sign is unknown" in page.text


def test_names_and_files_stay_text(shared, parsed, tmp_path):
    path = tmp_path / "<b>stock.toml"
    path.write_text(template("model"))
    model = fk.read_problem(path, names=[HOSTILE], decay=np.float32(0.25))
    fit = replace(shared("fit"), model=model, names=(HOSTILE,))
    page, notebook = parsed(report.page(fit, f"Title {HOSTILE}")), parsed(report.display(fit))
    for shown in (page, notebook):
        assert HOSTILE in shown.text
        assert not shown.tags & {"script", "b"}
    for text in (f"Title {HOSTILE}", "<b>stock.toml", "-decay * x + beta[0] * u", "decay 0.25"):
        assert text in page.text
    assert "<script" not in page.images[f"Estimate of {HOSTILE}"]


@pytest.mark.parametrize("kind", PICTURES)
def test_a_notebook_display_computes_nothing(kind, saved, parsed, monkeypatch):
    result = saved(kind)
    vars(result).pop("certificate", None)
    before = set(vars(result))
    for surface in ("value", "policy", "trading_rate"):
        monkeypatch.setattr(type(result), surface, None, raising=False)
    text = parsed(result._repr_html_()).text
    assert "±" in text or kind == "nonlinear"
    assert set(vars(result)) - before == ({"certificate"} if kind == "exercise" else set())
    assert ("has not been computed" in text) == (kind in {"pde", "control", "game"})


def test_only_results_have_pages():
    with pytest.raises(fk.ProblemError, match="got Estimate"):
        report.page(fk.Estimate(1.0, 0.1))


def test_a_certificate_that_fails_leaves_the_rest_of_the_page(saved, parsed, quick, monkeypatch):
    def diverge(_):
        raise fk.DivergenceError("a path is not finite")

    solution = saved("control")
    vars(solution).pop("certificate", None)
    monkeypatch.setattr(fk.ControlSolution, "certificate", property(diverge))
    text = parsed(report.page(solution)).text
    assert str(solution.estimate) in text and "failed: a path is not finite" in text
