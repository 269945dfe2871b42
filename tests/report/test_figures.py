import io
import math
from dataclasses import replace
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest

import feynkac as fk
from feynkac import report
from feynkac.report import accuracy, exercise, pde, slices
from feynkac.report.drawing import figure_of, svg_of
from feynkac.report.panels import Band, Panel
from feynkac.report.subjects import Subject
from feynkac.report.summary import Headline, Report

BROKEN_TEX = "_$\\frac{$"


def panels_of(result):
    return {panel.title: panel for panel in Subject.of(result).panels()}


def test_the_manuals_example(run_example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = dict(dict.items(matplotlib.rcParams))
    figure = run_example("reports")["figure"]
    assert (tmp_path / "market.png").read_bytes().startswith(b"\x89PNG")
    assert "<h1>Two agents</h1>" in (tmp_path / "market.html").read_text("utf-8")
    assert figure.canvas.manager is None
    assert dict(dict.items(matplotlib.rcParams)) == settings
    held = [line.get_ydata() for line in figure.axes[0].lines if line.get_linestyle() == "-"]
    np.testing.assert_allclose(np.sum(held, axis=0), 1.0)


def test_slices_show_the_true_solution(shared):
    """Y is sin(t + x) here."""
    panels = panels_of(shared("fbsde"))
    for title, truth in (("Learned value", np.sin), ("Learned delta", np.cos)):
        curves = panels[title].marks[-3:]
        for curve in curves:
            t = float(curve.label.removeprefix("t = "))
            np.testing.assert_allclose(curve.y, truth(t + curve.x), atol=0.02)


@pytest.mark.parametrize(
    ("kind", "title"), [("pde", "Estimated deltas at the start"), ("fbsde", "Learned delta")]
)
def test_corrected_deltas_are_drawn_once_they_are_known(kind, title, shared):
    solution = replace(shared(kind))
    deltas = fk.Estimate(*np.outer([1, 0.1], 1 + np.arange(solution.problem.dimension)))
    vars(solution)["initial_gradient"] = deltas
    panels = panels_of(solution)
    drawn = panels[title].marks[0]
    assert fk.Estimate(drawn.y, drawn.error) == deltas
    assert not [title for title in panels if "no error bars" in title]


def test_a_call_on_the_best_asset_is_exercised_when_that_is_high(shared):
    boundary = panels_of(shared("exercise"))["Learned exercise boundary"]
    held, stopped = boundary.marks
    assert boundary.y_label == "largest x[i]"
    assert np.median(held.y) < np.quantile(stopped.y, 0.05)
    assert stopped.y.min() > 100


def test_in_one_dimension_the_boundary_is_where_the_rule_changes(monkeypatch):
    states = np.linspace(0.5, 1.5, 200)[:, None]
    monkeypatch.setattr(pde, "sampled", lambda _, t, count: slices.Slices(t, [states] * len(t)))
    solution = SimpleNamespace(
        problem=fk.catalogue.get("american-put").problem,
        options=SimpleNamespace(steps=None),
        should_exercise=lambda t, x: x[:, 0] < 0.8 + 0.1 * t,
    )
    *bands, boundary = next(exercise.panels(solution)).marks
    np.testing.assert_allclose(boundary.y, 0.8 + 0.1 * boundary.x, atol=0.003)
    assert all((band.label == "exercise") == (band.low < 0.6) for band in bands)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("mean of x", lambda x: np.maximum(x.mean(axis=1) - 1, 0)),
        ("x[617]", lambda x: np.cos(3 * x[:, 617])),
        ("smallest x[i]", lambda x: x.min(axis=1)),
        ("|x|", lambda x: np.log1p(np.sum(x**2, axis=1))),
    ],
)
def test_slices_find_what_a_function_of_1000_coordinates_depends_on(name, function):
    states = [np.random.default_rng(0).normal(1, 1, (300, 1000))]
    assert slices.best_statistic(states, [function(states[0])]).name == name


@pytest.mark.parametrize("players", [3, 100])
def test_epsilon_is_never_rounded_down_and_may_be_infinite(players):
    epsilon = np.full(players, 0.01201)
    certificate = SimpleNamespace(epsilon=epsilon, scheme="a scheme", steps=8)
    summary = Report(headline=Headline("cost", fk.Estimate(1, 0.1)), certificate=certificate)
    assert accuracy.in_words(summary)[0] == "ε ≤ 0.013"
    epsilon[1] = math.inf
    assert "cannot bound" in accuracy.in_words(summary)[1]
    assert b"no bound" in svg_of(accuracy.certified(summary))


def test_an_unknowns_name_is_not_read_as_tex(shared):
    fit = replace(shared("fit"), names=(BROKEN_TEX,))
    figure = fit.plot()
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.axes[0].get_ylabel() == BROKEN_TEX
    line = figure.axes[0].lines[0]
    np.testing.assert_array_equal(line.get_ydata(), fit.parameter(line.get_xdata())[:, 0])


def test_a_sweep_has_a_curve_for_each_setting_and_marks_its_failures():
    rows = [
        {BROKEN_TEX: a, "k": k, "value": np.array([a * k, -k]), "error": np.array([0.1, error])}
        | {"converged": error < 1}
        for a in (1, 2)
        for k, error in ((100, math.inf), (1, 0.1), (10, 0.1))
    ]
    figure = report.plot_sweep((BROKEN_TEX, "k"), rows)
    figure.savefig(io.BytesIO(), format="svg")
    first, second = figure.axes
    curves = [list(line.get_ydata()) for line in first.lines if line.get_linestyle() == "-"]
    assert curves == [[1, 10, 100], [2, 20, 200]]
    assert first.get_xscale() == "log"
    legend = second.get_legend()
    assert legend.get_title().get_text() == BROKEN_TEX
    assert {t.get_text() for t in legend.get_texts()} == {"1", "2", "no error bar", "NOT converged"}


def test_an_empty_sweep_is_refused():
    with pytest.raises(fk.ProblemError, match="one finished row"):
        report.plot_sweep(("k",), [])


def test_an_infinite_error_bar_is_kept_in_a_sweeps_text_csv_and_plot():
    outcome = {"value": 2.5, "error": math.inf, "converged": False, "seconds": 1.0, "failure": None}
    sweep = fk.Sweep(("k",), ({"k": 1} | outcome,), (None,), True)
    assert "2.5 ± inf" in repr(sweep) and sweep.csv().splitlines()[1] == "1,2.5,inf,false,1.0,"
    assert "no error bar" in [text.get_text() for text in sweep.plot().axes[0].get_legend().texts]


def test_an_infinite_band_fills_the_panel():
    band = Band([0, 1, 2], [0, -math.inf, -math.inf], [1, 1, math.inf])
    unbounded, _ = figure_of([Panel("band", marks=[band])]).axes[0].collections
    assert unbounded.get_paths()[0].get_extents().bounds == (1, 0, 1, 1)


@pytest.mark.parametrize("error", [0.1, math.inf])
@pytest.mark.parametrize("bounds", [(-math.inf, 3.0), (1.0, math.inf), (-math.inf, math.inf)])
def test_infinite_sides_are_drawn_or_left_out(bounds, error):
    certificate = fk.Certificate(*bounds, "one step", 1, None, ("a",))
    summary = Report(headline=Headline("value", fk.Estimate(2, error)), certificate=certificate)
    assert "∞" in accuracy.in_words(summary)[0]
    if panel := accuracy.certified(summary):
        assert b"nan" not in svg_of(panel)
