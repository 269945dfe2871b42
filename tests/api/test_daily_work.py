"""Saving, resuming and sweeping, on one problem that compiles once."""

import io
import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import polars as pl
import pytest
from scipy.stats import norm
from typer.testing import CliRunner

import feynkac as fk
from feynkac.api.resuming import Job
from feynkac.cli.commands import app
from feynkac.core import checkpoints, training
from feynkac.core.averaging import average
from feynkac.core.changes import changed
from feynkac.core.errors import WarmStartError


def black_scholes(strike=100.0, volatility=0.2):
    """The call on the geometric mean of the manual's two independent assets."""
    spread, forward = volatility / np.sqrt(2), 100 * np.exp(-(volatility**2) / 4)
    d = np.log(forward / strike) / spread + spread / 2
    return forward * norm.cdf(d) - strike * norm.cdf(d - spread)


@pytest.fixture(scope="module")
def manual(run_example, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return run_example("saving") | {"folder": folder}


def interrupt_at(stage, step=0):
    def progress(record):
        if record.stage == stage and record.step >= step:
            raise KeyboardInterrupt

    return progress


def count_steps(monkeypatch):
    taken, descend = [], training._descend
    monkeypatch.setattr(training, "_descend", lambda *a: taken.append(1) or descend(*a))
    return taken


def test_a_loaded_solution_is_the_same_and_can_be_tightened(manual, assert_covers):
    solution, loaded, tighter = (manual[name] for name in ("solution", "loaded", "tighter"))
    points = np.random.default_rng(0).uniform(80, 120, (5, 2))
    np.testing.assert_array_equal(loaded.value(0.3, points), solution.value(0.3, points))
    assert loaded.estimate == solution.estimate and loaded.history == solution.history
    assert loaded.at(0.5, points[0]) == solution.at(0.5, points[0])
    assert_covers(tighter.estimate, black_scholes(), 4e-3)
    assert tighter.estimate.error < solution.estimate.error
    assert next(record.step for record in tighter.history if record.stage == "audit") == 0


def test_a_python_problem_must_be_given_again_and_be_the_same(manual):
    path = manual["folder"] / "call.fk"
    with pytest.raises(fk.ProblemError, match=r"fk\.load\(path, problem\)"):
        fk.load(path)
    with pytest.raises(fk.ProblemError, match=r"parameters\.strike is 110 here, and was 100"):
        fk.load(path, manual["problem"].with_parameters(strike=110))


def test_a_resumed_solve_skips_the_work_done_and_reaches_the_same_result(
    manual, tmp_path, monkeypatch
):
    problem, path = manual["problem"], tmp_path / "run.checkpoint"
    monkeypatch.setattr(training, "LEG", training.STEPS_PER_RECORD)
    method = fk.Regression(training_steps=training.LEG + 60)
    whole = fk.solve(problem, method, rtol=0.01)
    for checkpoint in (path, None):
        stop = interrupt_at("learn", 2 * training.LEG)
        with pytest.raises(KeyboardInterrupt):
            fk.solve(problem, method, rtol=0.01, checkpoint=checkpoint, progress=stop)
        with monkeypatch.context() as patch:
            taken = count_steps(patch)
            resumed = fk.solve(problem, method, rtol=0.01, checkpoint=checkpoint)
        assert len(taken) == 60
        assert resumed.estimate == whole.estimate and resumed.history == whole.history
    with pytest.raises(fk.ProblemError, match="seed 0, not 1"):
        fk.solve(problem, method, rtol=0.01, seed=1, checkpoint=path)
    with pytest.raises(fk.ProblemError, match="different problem"):
        fk.solve(problem.with_parameters(strike=99), method, rtol=0.01, checkpoint=path)
    with pytest.raises(fk.ProblemError, match="holds a solution"):
        fk.solve(problem, checkpoint=manual["folder"] / "call.fk")


def test_kept_samples_are_used_only_if_they_are_this_runs():
    drawn = []

    def mean(shift, entries):
        def draw(index):
            drawn.append(index)
            return shift + np.random.default_rng(index).standard_normal(8)

        with checkpoints.journalled(checkpoints.Journal(entries)):
            return average(draw, range(20)).mean

    entries = []
    first = mean(0.0, entries)
    assert mean(0.0, entries) == first and len(drawn) == 21
    assert mean(1.0, entries) == pytest.approx(first + 1)


@pytest.mark.slow
def test_a_users_network_is_saved_by_its_weights_and_dbdp_resumes(manual, tmp_path):
    def method(activation, rate=0.01):
        network = eqx.nn.MLP(3, "scalar", 4, 1, activation, key=jax.random.key(0))
        return fk.DBDP(form=2, time_steps=3, network=network, optimiser=optax.adam(rate))

    problem, ours, path = manual["problem"], method(jnp.tanh), tmp_path / "own.fk"
    solution = fk.solve(problem, ours, rtol=0.05)
    with pytest.raises(KeyboardInterrupt):
        fk.solve(problem, ours, rtol=0.05, progress=interrupt_at("learn"))
    assert fk.solve(problem, ours, rtol=0.05).history == solution.history
    tighter = fk.solve(problem, ours, rtol=0.04, warm_start=solution)
    assert tighter.approximation is solution.approximation
    fk.solve(problem, rtol=0.05, warm_start=solution).save(tmp_path / "warm.fk")
    assert fk.load(tmp_path / "warm.fk", problem).converged
    choices = [
        Job(problem, given, solution.options, None).choices
        for given in (ours, method(jnp.tanh), method(jnp.sin), method(jnp.tanh, 0.02))
    ]
    assert [found == choices[0] for found in choices] == [True, True, False, False]
    solution.save(path)
    assert fk.load(path, problem, method=ours).network_value == solution.network_value
    with pytest.raises(fk.ProblemError, match="method=method"):
        fk.load(path, problem)
    with pytest.raises(fk.ProblemError, match="another network"):
        fk.load(path, problem, method=method(jnp.sin))


def test_the_manuals_sweep_covers_the_truth_and_compiles_nothing(manual, run_example, caplog):
    problem = manual["problem"]
    rows = run_example("sweeps")["table"].rows
    with jax.log_compiles():
        changes = {"process.volatility": [0.1, 0.3], "horizon": [1.0]}
        more = fk.sweep(problem, changes, rtol=0.01).rows
    assert not [record for record in caplog.records if "Compiling" in record.message]
    assert len(rows) == 4
    for row in (*rows, *more):
        truth = black_scholes(row.get("strike", 100), row["process.volatility"])
        assert abs(row["value"] - truth) < 1.8 * row["error"] < 0.03 * truth


@pytest.mark.parametrize("uses_checkpoint", [True, False])
def test_an_interrupted_sweep_keeps_its_rows_and_resumes(manual, tmp_path, uses_checkpoint):
    started = []

    def interrupt_third_row(record):
        started.extend([record] * (record.stage == "survey"))
        if len(started) == 3 and record.stage == "audit":
            raise KeyboardInterrupt

    problem, values, path = manual["problem"], {"strike": [100, 101, 102]}, tmp_path / "rows.csv"
    expected = fk.sweep(problem, values, rtol=0.01)
    options = {"out": path, "rtol": 0.01, "checkpoint": tmp_path / "c" if uses_checkpoint else None}
    with pytest.warns(UserWarning, match="after 2 of 3"):
        table = fk.sweep(problem, values, progress=interrupt_third_row, **options)
    assert not table.complete and not table.converged and "interrupted" in repr(table)
    assert pl.read_csv(path)["value"].to_list() == [row["value"] for row in table.rows]
    with pytest.raises(fk.ProblemError, match="seed 0, not 1" if uses_checkpoint else "exists"):
        fk.sweep(problem, values, seed=1, **options)

    records = []
    resumed = fk.sweep(problem, values, progress=records.append, **options)
    assert [record.stage for record in records].count("survey") == 1
    assert [x.estimate for x in resumed.solutions] == [x.estimate for x in expected.solutions]
    assert resumed.rows[:2] == table.rows and path.read_text() == resumed.csv()


def test_another_problem_is_checked_beside_an_interrupted_solve(manual):
    with pytest.raises(KeyboardInterrupt):
        fk.solve(manual["problem"], rtol=0.01, seed=5, progress=interrupt_at("audit"))
    market = fk.catalogue.get("market-two").problem
    with pytest.raises(fk.ProblemError, match="an order or a name"):
        fk.solve(market, fk.ShootingBSDE(control_variate=abs))


def test_a_checkpoint_written_during_a_solve_resumes_to_the_same_result(
    manual, tmp_path, monkeypatch
):
    """The copy is what a killed process leaves: no handler writes anything afterwards."""
    path, copy = tmp_path / "run.checkpoint", tmp_path / "copy.checkpoint"
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_WRITES", 0)

    def copy_checkpoint(record):
        if path.exists() and not copy.exists():
            copy.write_bytes(path.read_bytes())

    whole = fk.solve(manual["problem"], rtol=0.01, checkpoint=path, progress=copy_checkpoint)
    assert copy.read_bytes() != path.read_bytes()
    resumed = fk.solve(manual["problem"], rtol=0.01, checkpoint=copy)
    assert resumed.estimate == whole.estimate and resumed.history == whole.history


def test_a_closed_stderr_does_not_stop_a_solve(manual, monkeypatch):
    (closed := io.StringIO()).close()
    monkeypatch.setattr("sys.stderr", closed)
    assert fk.solve(manual["problem"], rtol=0.01, progress=True).converged


def test_a_sweep_over_vectors_plots(manual, monkeypatch):
    monkeypatch.setattr("feynkac.api.sweep.solve", lambda *_, **options: manual["solution"])
    spots, strikes = [[110, 90], np.array([90.0, 95.0])], [95, 100]
    axes = fk.sweep(manual["problem"], {"strike": strikes, "process.x0": spots}).plot().axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["[110, 90]", "[90, 95]"]
    figure = fk.sweep(manual["problem"], {"process.x0": spots, "strike": strikes}).plot()
    labels = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert labels == ["[110, 90]", "[90, 95]"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"strik": [1]}, "Did you mean 'strike'"),
        ({"strike": 100}, "non-empty list"),
        ({"process.volatility": [0.2, -1]}, "must not be negative"),
        ({"strike": range(200), "horizon": range(200)}, "the limit is"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_work(manual, values, cause):
    with pytest.raises(fk.ProblemError, match=cause):
        fk.sweep(manual["problem"], values, progress=pytest.fail)


def test_a_row_is_solved_afresh_if_its_warm_start_does_not_fit(manual, monkeypatch):
    is_warm = []

    def solve(problem, warm_start=None, **options):
        is_warm.append(warm_start is not None)
        if warm_start is not None:
            raise WarmStartError("it does not fit")
        return manual["solution"]

    monkeypatch.setattr("feynkac.api.sweep.solve", solve)
    assert fk.sweep(manual["problem"], {"strike": [100, 101]}).converged
    assert is_warm == [False, True, False]


def test_one_number_stands_for_a_whole_vector(tmp_path):
    (tmp_path / "w.csv").write_text("1\n2\n3\n")
    (tmp_path / "p.toml").write_text(
        'horizon = 1\nterminal = "sum(w * x) / sum(w)"\n[parameters]\nw = { csv = "w.csv" }\n'
        '[process]\ntype = "BrownianMotion"\nx0 = [1, 2, 3]\n'
    )
    read = fk.read_problem(tmp_path / "p.toml")
    stated = fk.SemilinearPDE(read.process, 1.0, read.terminal, parameters=read.parameters)
    for problem in (read, stated):
        varied = changed(problem, {"process.x0": 5.0, "w": 2.0})
        assert varied.process.x0.tolist() == [5] * 3 and varied.parameters["w"].tolist() == [2] * 3


def test_a_sweep_of_a_market_keeps_its_frictionless_start_and_plots(tmp_path):
    def market(supply):
        return fk.Market([1, 2], [1, -1], supply, 1.0, fk.PowerCost(0.5), volatility=1.0)

    table = fk.sweep(market(1.0), {"supply": [2.0], "cost.scale": [0.5]}, steps=8)
    assert table.solutions[0].market.initial_positions == pytest.approx([4 / 3, 2 / 3])
    words = "sweep market-two --set exponent=2 --vary horizon=1,2 --steps 8 --json --plot"
    result = CliRunner().invoke(app, [*words.split(), str(tmp_path / "plot.png")])
    for row in json.loads(result.stdout)["rows"]:
        problem = fk.catalogue.get("market-two", exponent=2, horizon=row["horizon"]).problem
        assert row["value"] == pytest.approx(fk.quadratic_equilibrium(problem, 8).welfare_loss)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
