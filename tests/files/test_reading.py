import contextlib

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feynkac.core.errors import ProblemError
from feynkac.core.processes import BrownianMotion, GeometricBrownianMotion, OrnsteinUhlenbeck
from feynkac.files import read_problem, template
from feynkac.files.limits import MAX_FILE_BYTES

BASKET = """
horizon = 2
discount = "rate"
terminal = "max(basket - strike, 0)"
driver = "-vol * sum(z[:hedged]) - y"

[parameters]
assets = 3
strike = 100
rate = 0.05
vol = 0.2
hedged = 2

[definitions]
basket = "weights @ x"
weights = "(i + 1) / sum(i + 1)"

[process]
type = "GeometricBrownianMotion"
dimension = "assets"
x0 = "100 + 10*i"
drift = "rate"
volatility = "vol"
correlation = "0.5^abs(i - j)"
"""
PLAIN = 'horizon = 1\nterminal = "sum(x)"\n'
CORRELATION = [[1, 0.5, 0.25], [0.5, 1, 0.5], [0.25, 0.5, 1]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "rho.csv").write_text(";A;B;C\nA;1\nB;0,5;1\nC;0,25;0,5;1\n")
    (folder / "assets.csv").write_text("name,spot,vol\nA,1,10%\nB,2,20%\nC,3,30%\n")
    (folder / "shuffled.csv").write_text("name,spot\nB,2\nA,1\nC,3\n")

    def read(text, **overrides):
        (folder / "problem.toml").write_text(text, encoding="utf-8")
        return read_problem(folder / "problem.toml", **overrides)

    return read


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    jax.tree.map(np.testing.assert_allclose, actual, expected)


def test_a_file_states_what_python_would(read):
    problem = read(BASKET)
    expected = GeometricBrownianMotion([100, 110, 120], 0.05, 0.2, CORRELATION)
    assert_same(problem.process, expected)
    assert (problem.horizon, problem.discount) == (2, 0.05)
    start = np.log(expected.x0)
    assert problem.payoff(start) == pytest.approx(680 / 6 - 100, rel=1e-5)
    assert problem.source_of_z(0.0, start, 2.0, np.array([1.0, 2, 4])) == pytest.approx(-2.7)
    assert len(repr(problem)) < 400


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('type = "BrownianMotion"\nx0 = 1', BrownianMotion([1])),
        (
            'type = "OrnsteinUhlenbeck"\nx0 = ["log(1)", 2]\nreversion = "1 + i"\nmean = 3',
            OrnsteinUhlenbeck([0, 2], [1, 2], 3),
        ),
        (
            'type = "BrownianMotion"\nx0 = { csv = "assets.csv", column = "spot" }\n'
            'volatility = { csv = "assets.csv", column = "vol" }\ncorrelation.csv = "rho.csv"',
            BrownianMotion([1, 2, 3], 0, [0.1, 0.2, 0.3], CORRELATION),
        ),
    ],
)
def test_processes(read, table, expected):
    assert_same(read(f"{PLAIN}[process]\n{table}").process, expected)


def test_keywords_ignore_letter_case(read):
    text = 'kind = "PDE"\n' + BASKET.replace("GeometricBrownianMotion", "geometric Brownian motion")
    assert_same(read(text).process, read(BASKET).process)
    control = read(template("Control"), sense="MAX", **{"actions.type": "box"})
    assert (control.sense, type(control.actions).__name__) == ("max", "Box")


@pytest.mark.parametrize(("dimension", "decimals"), [(12, 4), (60, 2)])
def test_a_rounded_singular_correlation_is_accepted(dimension, decimals):
    generator = np.random.default_rng(0)
    exact = np.corrcoef(generator.standard_normal((dimension, 8)) + generator.standard_normal(8))
    rounded = exact.round(decimals)
    assert np.linalg.eigvalsh(rounded)[0] < -0.1 * 10.0**-decimals
    sigma = BrownianMotion(np.zeros(dimension), correlation=rounded).sigma
    np.testing.assert_allclose(sigma @ sigma.T, exact, atol=10.0**-decimals)
    assert (sigma @ sigma.T).mean() == pytest.approx(exact.mean(), abs=0.15 * 10.0**-decimals)
    np.testing.assert_allclose(np.diag(sigma @ sigma.T), 1)


def test_a_correlation_that_rounding_cannot_explain_is_refused():
    # Four variables need a common correlation of at least -1/3, which -0.34 is not a rounding of.
    with pytest.raises(ProblemError, match="rounding does not explain"):
        BrownianMotion(np.zeros(4), correlation=np.where(np.eye(4), 1, -0.34))


def test_diffusion_gradient_driver_and_region(read):
    problem = read(
        PLAIN + 'gradient_driver = "t * x @ grad"\nregion = { low = -1, high = [1, 2] }\n'
        '[process]\ntype = "Diffusion"\nx0 = [0, 0]\ndrift = ["t", "x[0]"]\ndiffusion = [[1], [3]]'
    )
    x = np.array([2.0, 5.0])
    assert problem.trend(0.5, x).tolist() == [0.5, 2]
    assert problem.loading(0.5, x).tolist() == [[1], [3]]
    assert problem.source(0.5, x, 0.0, np.ones(2)) == 3.5
    assert problem.region.high.tolist() == [1, 2]


def test_new_numbers_compile_nothing(read):
    traces = []

    @jax.jit
    def payoff(problem):
        traces.append(problem)
        return problem.payoff(problem.process.coordinates(problem.process.x0))

    first = read(BASKET)
    edited = read(BASKET.replace("strike = 100", "strike = 90"))
    problems = [first, edited, read(BASKET, strike=80), first.with_parameters(strike=70, vol=0.3)]
    values = [float(payoff(problem)) for problem in problems]
    assert values == pytest.approx(680 / 6 - np.array([100, 90, 80, 70]), rel=1e-5)
    assert len(traces) == 1


def test_a_changed_parameter_reaches_every_key_that_uses_it(read):
    problem = read(BASKET).with_parameters(vol=0.4, hedged=1).with_parameters(rate=0.0, assets=2)
    assert_same(problem.process, GeometricBrownianMotion([100, 110], 0, 0.4, 0.5))
    assert problem.source_of_z(0.0, np.zeros(2), 2.0, np.ones(2)) == pytest.approx(-2.4)


def test_keys_and_definitions_can_be_overridden(read):
    problem = read(BASKET, horizon=3, weights=np.array([0, 0, 1]), **{"process.x0": "200 + i"})
    assert problem.horizon == 3
    assert problem.payoff(np.log(problem.process.x0)) == pytest.approx(102, rel=1e-5)
    with pytest.raises(ProblemError, match="Did you mean 'strike'"):
        problem.with_parameters(strikes=1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("horizon", "horizen", "unknown key 'horizen'. Did you mean 'horizon'"),
        ("volatility", "volatilty", "process: unknown key 'volatilty'. Did you mean 'volatility'"),
        ("horizon = 2", "", "horizon: this key is required"),
        ("horizon = 2", "horizon = 0", "horizon must be positive"),
        ("horizon = 2", "horizon = true", "horizon: .* got True"),
        ("horizon = 2", "horizon = 2,5", "not valid TOML.*line 2"),
        ("horizon = 2", 'kind = "pdf"', "Did you mean 'pde'"),
        ("GeometricBrownianMotion", "GeometricBrownian", "mean 'GeometricBrownianMotion'"),
        ("horizon = 2", "horizon\u00a0= 2", r"line 2.*U\+00A0"),
        ("- strike", "- x1", r"unknown name 'x1'. Did you mean x\[0\]"),
        ("- strike", "- strik", "terminal: unknown name 'strik'. Did you mean 'strike'"),
        ("weights @ x", "t * weights @ x", r"basket: terminal is a function of \(x\).* use t"),
        ("weights @ x", "weights * x", "must return one number"),
        ("(i + 1) /", "basket /", "circle"),
        ('drift = "rate"', 'drift = "rate * x"', "process.drift is a constant"),
        ('drift = "rate"', 'drift = "1 / i"', "process.drift must be finite"),
        ('drift = "rate"', 'driver = "y"', "'driver' belongs at the top"),
        ("hedged = 2", 'hedged = 2\ngradient_driver = "y"', "'gradient_driver' belongs at the top"),
        ("hedged = 2", "hedged = 2\nx = 1", "parameters.x: the name 'x' has a meaning"),
        ("z[:hedged]", "z[:y]", "cannot depend on"),
        ("assets = 3", "assets = 1e9", "process.dimension must be from 1 to"),
        ("assets = 3", "assets = 6000", "the limit is 25,000,000"),
        ('dimension = "assets"', "", "need the dimension"),
        ('dimension = "assets"\nx0 = "100 + 10*i"', "x0 = 1", "give the dimension"),
        ('"100 + 10*i"', "[1, 2]", r"dimension is 3, but x0 has shape \(2,\)"),
        ('"0.5^abs(i - j)"', "-0.9", "positive semidefinite"),
        ('"0.5^abs(i - j)"', '"rho.csv"', "write { csv = 'rho.csv' }"),
        ('"0.5^abs(i - j)"', '{ csv = "none.csv" }', "process.correlation: there is no file"),
        ('"0.5^abs(i - j)"', '{ cvs = "rho.csv" }', "process.correlation: .* mean 'csv'"),
    ],
)
def test_faults_are_named(read, old, new, message):
    assert old in BASKET
    with pytest.raises(ProblemError, match=message):
        read(BASKET.replace(old, new))


def test_spreadsheets_must_list_assets_in_one_order(read):
    overrides = {"process.x0": {"csv": "shuffled.csv"}, "process.correlation": {"csv": "rho.csv"}}
    with pytest.raises(ProblemError, match=r"'A' is number 1 in rho.csv but number 2 in shuffled"):
        read(BASKET, **overrides)


def test_limits_on_files(read):
    with pytest.raises(ProblemError, match="bytes; the limit is"):
        read("#" * (MAX_FILE_BYTES + 1))
    with pytest.raises(ProblemError, match="nested too deeply"):
        read("horizon = " + "[" * 5000)
    doubling = "\n".join(f'v{n + 1} = "concat(v{n}, v{n})"' for n in range(60))
    with pytest.raises(ProblemError, match="entries in one array"):
        read(BASKET.replace("weights @ x", f'sum(v60)"\n{doubling}\nv0 = "x'))


def test_the_template_is_a_problem(read):
    assert read(template("pde")).dimension == 10


VALUES = st.sampled_from(
    [
        *("0", "-1", "2.5", "nan", "1e308", "9" * 30, "true", "1979-05-27", "{}", "[]", "[[]]"),
        *('""', '"x"', '"i*j"', '"basket"', "[1, [2]]", '["x", [[1]]]', "[[[1]]]", "[{}]"),
        *('{ csv = "" }', "{ csv = 1 }", '{ csv = "\\u0000" }', '{ csv = "assets.csv" }'),
    ]
)
LINES = BASKET.splitlines()


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.integers(0, len(LINES) - 1), VALUES, min_size=1, max_size=2))
def test_any_file_gives_a_problem_or_a_problem_error(read, changes):
    lines = list(LINES)
    for number, value in changes.items():
        lines[number] = f"{lines[number].partition('=')[0].strip('[] ') or 'region'} = {value}"
    with contextlib.suppress(ProblemError):
        assert read("\n".join(lines)).horizon > 0
