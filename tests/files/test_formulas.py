import contextlib
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feynkac.core.errors import ProblemError
from feynkac.files.formulas import Budget
from feynkac.files.operations import FUNCTIONS
from feynkac.files.parsing import parse

X = np.array([3.0, -1.0, 2.0])
M = np.array([[4.0, 2, 0], [2, 2, 0], [0, 0, 9]])


def evaluate(text, x=X):
    return parse(text).evaluate({"x": x, "M": M, "d": np.float64(3)}, Budget())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + 2*x[0]^2 - x[1]**3", 20),
        ("-x[2]^2 + 2^-1", -3.5),
        ("max(mean(x) - 1, 0) + min(x) * prod(x) + sum(x)", 1 / 3 + 6 + 4),
        ("max(x, 0, 1 - x)", [3, 2, 2]),
        ("where(x > 0 and not x == 2, x, 7)", [3, 7, 7]),
        ("(x > 0) + (x > 2) - (-2 < x <= 2)", [2, -1, 0]),
        ("1 if x[0] < 0 or x[1] < 0 else 5", 1),
        ("concat(x[1:], x[-1], [x[0], 0])", [-1, 2, 2, 3, 0]),
        ("x[(i + 1) % d] + x[::-1] + sum(x[:d // 2])", [4, 4, 9]),
        ("x @ M @ x + dot(x, ones(d))", 66),
        ("x[i] * M[i, j]", X[:, None] * M),
        ("diag(x) @ cholesky(M)", [[6, 0, 0], [-1, -1, 0], [0, 0, 6]]),
        ("transpose(outer(x, i))[2] + (2 * eye(3))[:, 0]", [8, -2, 4]),
        ("[[x[0], 0], [1, pi]]", [[3, 0], [1, math.pi]]),
        ("90% - x", 0.9 - X),
        ("2.5%*x + 4^50% + (1e2% if x[0] > 5% else 0)", 0.025 * X + 3),
        ("7%4 + 7 % 4 + x[0]%2 + 7 % (-4) + 0*x[1]", 6),
        ("2 \u00d7 x \u2212 1", 2 * X - 1),
        ("norm(x)", 14**0.5),
        ("normal_cdf(x[1]) + normal_pdf(x[1])", 0.15865525 + 0.24197072),
        ("logsumexp(x) - log(sum(exp(x))) + sigmoid(0 * x[0])", 0.5),
        ("clip(cumsum(sort(x)),\n  0, 3)", [0, 1, 3]),
    ],
)
def test_formulas_mean_the_same_as_constants_and_traced(text, expected):
    np.testing.assert_allclose(evaluate(text), expected, rtol=1e-7)
    np.testing.assert_allclose(jax.jit(lambda x: evaluate(text, x))(X), expected, atol=1e-5)


def test_norms_and_whole_powers_have_finite_derivatives_at_zero():
    gradient = jax.jit(jax.grad(lambda x: evaluate("norm(x) + sum(x^2 + x^1)", x)))(jnp.zeros(3))
    assert gradient.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("text", "message", "culprit"),
    [
        ("x^2 + maxx(x, 0)", "Did you mean 'max'", "maxx"),
        ("x^2 + * 3", "missing or out of place", "* 3"),
        ("max(x, 0", "never closed", "(x, 0"),
        ("1 + np.exp(x)", "not np.exp", "np."),
        ("90 % - x", "percent or modulo", "% - x"),
        ("d% + x", "percent or modulo", "% + x"),
        ("1 - 90% x", "percent or modulo", "% x"),
        ("5% + 2^maxx(x)", "Did you mean 'max'", "maxx"),
        ("exp(x, 2)", "exp takes 1", "exp"),
        ("0,5 * x", "decimals with a point", "0,5"),
        ("x^2 + x[3]", "numbered 0 to 2", "[3]"),
        ("sum(x[:5])", "out of range", "[:5]"),
        ("x[0.5]", "whole number", "[0.5]"),
        ("(x) + [1, 2]", r"shape \(3,\) and \(2,\)", "+ [1"),
        ("x * M", "rows or its columns", "* M"),
        ("cholesky(-M)", "not positive definite", "cholesky"),
        ("1 + eye(100000)", "the limit is 25,000,000", "eye"),
        ("outer(ones(9999), ones(9999))", "the limit is 25,000,000", "outer"),
        ("x # + 1", "'#' cannot be used", "#"),
        ("__import__('os')", "cannot be used", "'os'"),
        ("x.__class__", "no dots", "x."),
        ("(lambda: 1)()", "cannot be used", "(lambda"),
        ("[x for x in x]", "cannot be used", "[x for"),
        ("sum(x, axis=0)", "cannot be used", "sum"),
    ],
)
def test_errors_mark_the_place(text, message, culprit):
    with pytest.raises(ProblemError, match=message) as raised:
        evaluate(text)
    *_, shown, mark = str(raised.value).splitlines()
    assert shown[mark.index("^") :].startswith(culprit)


@pytest.mark.parametrize(
    "text",
    [
        "1+" * 6000 + "1",
        "1+" * 4000 + "1",
        "-" * 9000 + "1",
        "(" * 4000 + "1" + ")" * 4000,
        "(0<" * 60 + "1" + "<2)" * 60,
        "9" * 5000,
    ],
    ids=["length", "sum", "signs", "brackets", "chains", "digits"],
)
def test_oversized_formulas_are_refused_briefly(text):
    with pytest.raises(ProblemError) as raised:
        parse(text)
    assert len(str(raised.value)) < 400


def test_a_written_out_sum_of_150_terms_is_within_the_limits():
    assert evaluate(" + ".join(["x[0]"] * 150)) == 450


def combinations(parts):
    operators = st.sampled_from(["+", "*", "/", "^", "@", "%", "<", "and", ","])
    return st.one_of(
        st.builds("({} {} {})".format, parts, operators, parts),
        st.builds("{}({})".format, st.sampled_from(sorted(FUNCTIONS)), parts),
        st.builds("{}({}, {})".format, st.sampled_from(sorted(FUNCTIONS)), parts, parts),
        *(st.builds(form.format, parts, parts) for form in ("{}[{}]", "{}[::{}]", "[{}, {}]")),
    )


ATOMS = st.sampled_from(["x", "M", "i", "j", "d", "0", "-1", "0.5", "1e30"])


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.recursive(ATOMS, combinations, max_leaves=5) | st.text("xd1.,:()[]+-*^%<=\n é'"))
def test_any_formula_gives_numbers_or_a_problem_error(text):
    with contextlib.suppress(ProblemError):
        if parse(text).names.keys() <= {"x", "M", "d"}:
            assert evaluate(text).dtype == np.float64
            jax.eval_shape(lambda x: evaluate(text, x), X)
