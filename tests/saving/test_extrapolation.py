"""`feynkac eval` flags the rows that lie outside the learned region, or corrects them."""

import errno
import io
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import feynkac as fk
from feynkac.cli import extrapolation
from feynkac.cli.commands import app
from feynkac.cli.extrapolation import PathSample, find_extrapolated_rows


def evaluate(solution_path, directory, text, *flags):
    (directory / "points.csv").write_text(text)
    arguments = ["eval", str(solution_path), str(directory / "points.csv"), *flags]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    return result, result.stdout and pl.read_csv(io.StringIO(result.stdout))


@pytest.mark.parametrize("kind", ["pde", "exercise", "nonlinear", "control", "fbsde", "game"])
def test_every_kind_flags_a_distant_row_but_not_its_start(saved, tmp_path, kind):
    problem = fk.load(saved(kind)).problem
    x0 = getattr(problem, "process", problem).x0
    rows = [[0, *x0], [problem.horizon / 2, *(8 * np.abs(x0) + 20)]]
    headings = ["t", *(f"x{index + 1}" for index in range(len(x0)))]
    text = "\n".join(",".join(map(str, row)) for row in [headings, *rows])
    result, table = evaluate(saved(kind), tmp_path, text, "--only", "value")
    assert table["extrapolated"].to_list() == [False, True]
    assert result.exit_code == 0 and "1 of 2 rows are outside" in result.stderr


def test_a_steered_pde_is_learned_where_its_driver_steers():
    """The gradient is about 6, so at t = 0.5 training paths are near x = 3, not near x = 0."""
    problem = fk.SemilinearPDE(
        fk.BrownianMotion([0.0]), 1.0, lambda x: 6 * x[0], lambda t, x, y, z: z @ z / 2
    )
    solution = fk.solve(problem, rtol=0.05)
    flags = find_extrapolated_rows(solution, np.array([0, 0.5, 0.5]), np.array([[0], [3], [-1.0]]))
    assert flags.tolist() == [False, False, True]


def test_a_market_flags_distant_positions_and_shocks(saved):
    solution = fk.load(saved("market"))
    paths = solution.simulate(50, seed=7)
    step = len(paths.times) // 2
    t, positions, w = np.full(50, paths.times[step]), paths.positions[:, step], paths.w[:, step]
    shift = 20 * np.abs(positions).max() * np.array([1, -1, 0])
    rows = np.tile(t, 3), np.vstack([positions, positions + shift, positions])
    flags = find_extrapolated_rows(solution, *rows, np.concatenate([w, w, w + 20 * w.std()]))
    assert flags[:50].mean() < 0.1 and flags[50:].all()


@pytest.fixture
def flag_brownian_points(monkeypatch):
    """The flags of `points` at t = 0.5, for paths `transform(W)` in `dimension` coordinates."""

    def flag_points(dimension, points, transform=lambda w: w, value=lambda t, x: 0 * t):
        times = np.linspace(0, 1, 33)
        normals = np.random.default_rng(0).standard_normal((1024, dimension))
        sample = PathSample(times, transform(np.sqrt(times)[:, None, None] * normals))
        monkeypatch.setattr(extrapolation, "kind_of", lambda _: SimpleNamespace(name="pde"))
        monkeypatch.setitem(extrapolation._SAMPLERS, "pde", lambda _: sample)
        result = SimpleNamespace(problem=SimpleNamespace(horizon=1.0), value=value)
        return find_extrapolated_rows(result, np.full(len(points), 0.5), np.asarray(points, float))

    return flag_points


@pytest.mark.parametrize("dimension", [1, 10, 300])
@pytest.mark.parametrize("transform", [lambda w: w, np.exp])
def test_points_on_paths_are_rarely_flagged(flag_brownian_points, dimension, transform):
    points = np.sqrt(0.5) * np.random.default_rng(1).standard_normal((1000, dimension))
    points[0, 0], points[1, -1] = 5, -5  # Seven standard deviations.
    flags = flag_brownian_points(dimension, transform(points), transform)
    assert flags[:2].all() and flags[2:].mean() < 0.03


def test_points_that_are_typical_only_in_each_coordinate_are_flagged(flag_brownian_points):
    assert flag_brownian_points(100, [np.full(100, 0.7)]).all()
    correlated = flag_brownian_points(2, [[1, 1], [1, -1]], lambda w: w[..., :1] + 0.1 * w)
    assert correlated.tolist() == [False, True]
    origin = np.zeros((1, 100))
    assert flag_brownian_points(100, origin, value=lambda t, x: np.sum(x**2, axis=1)).all()


@pytest.fixture
def stub_correction(monkeypatch):
    """Make `at` give each outcome in turn: an exception, or an estimate."""

    def install(*outcomes):
        remaining = iter(outcomes)

        def at(*_):
            if isinstance(outcome := next(remaining), BaseException):
                raise outcome
            return outcome

        monkeypatch.setattr(fk.PDESolution, "at", at)
        return "t,x1,x2\n" + "0,100,100\n" * 4, "--corrected", "--only", "value"

    return install


def test_corrected_rows_survive_a_divergence_and_ctrl_c(saved, tmp_path, stub_correction):
    outcomes = fk.Estimate(1, 0.1), fk.DivergenceError("diverged"), fk.Estimate(3, np.inf)
    arguments = stub_correction(*outcomes, KeyboardInterrupt())
    result, table = evaluate(saved("exercise"), tmp_path, *arguments)
    assert result.exit_code == 130 and "row 2 of 4: diverged" in result.stderr
    assert table["value"].to_list() == [1, None, 3, None]
    assert table["error"].cast(float).to_list() == [0.1, None, np.inf, None]


def test_corrected_rows_survive_a_closed_stdout(saved, tmp_path, stub_correction, monkeypatch):
    def write_stdout(text):
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("feynkac.cli.commands.saved.write_stdout", write_stdout)
    result, _ = evaluate(saved("exercise"), tmp_path, *stub_correction(*[fk.Estimate(1, 0.1)] * 4))
    (path,) = Path().glob("points-recovered-*.csv")
    assert result.exit_code == 1 and pl.read_csv(path)["value"].to_list() == [1] * 4
