"""Mutated problem files of every kind: `python benchmarks/fuzz.py [MINUTES]`.

Reading one must give a problem or a ProblemError, and nothing else.
"""

import contextlib
import re
import sys
import tempfile
import time
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import feynkac as fk
from feynkac.files import template
from feynkac.files.kinds import KINDS
from feynkac.files.operations import FUNCTIONS

# Templates keep their optional keys in comments.
TEMPLATES = [
    [line for line in re.sub(r"(?m)^# (\w+ = )", mark, template(kind)).splitlines() if line]
    for kind in KINDS
    for mark in (r"\1", r"# \1")
]
TEMPLATES = [[line for line in lines if not line.startswith("#")] for lines in TEMPLATES]
NAMES = ["x", "t", "y", "z", "a", "u", "d", "i", "j", "grad", "hess", "beta", "pi", "x[0]", "a[0]"]
ATOMS = st.sampled_from([*NAMES, "0", "1", "-1", "2.5", "1e308", "1e-320", "[]", "[1, 2]"])


def _combined(parts):
    operators = st.sampled_from(["+", "-", "*", "/", "**", "^", "@", "<", "==", "%", "and"])
    calls = st.tuples(st.sampled_from(sorted(FUNCTIONS)), st.lists(parts, max_size=3))
    return (
        st.tuples(parts, operators, parts).map(lambda p: "({} {} {})".format(*p))
        | calls.map(lambda call: f"{call[0]}({', '.join(call[1])})")
        | st.tuples(parts, parts).map(lambda p: "{}[{}]".format(*p))
        | st.tuples(parts, parts).map(lambda p: "[{}, {}]".format(*p))
        | parts.map(lambda part: f"{part}[:, 0]")
    )


FORMULAS = st.recursive(ATOMS, _combined, max_leaves=4) | st.text("xd1.,:()[]+-*^<= é", max_size=9)
VALUES = FORMULAS.map('"{}"'.format) | st.sampled_from(
    [
        *("0", "-1", "3", "2.5", "nan", "inf", "-inf", "1e308", "1e-300", "9" * 30, "true"),
        *("1979-05-27", "{}", "[]", "[[]]", "[1, [2]]", "[[1, 2], [3, 4]]", "[0, 0, 0]", "[{}]"),
        *('{ csv = "" }', "{ csv = 1 }", '{ csv = "missing.csv" }', '"min"', '"Box"', '"market"'),
    ]
)


@st.composite
def files(draw):
    """A template with some values replaced, and some lines dropped or moved."""
    lines = list(draw(st.sampled_from(TEMPLATES)))
    places = st.integers(0, len(lines) - 1)
    for place in draw(st.lists(places, min_size=1, max_size=2)):
        change = draw(st.sampled_from(["value", "value", "value", "drop", "move"]))
        if change == "value":
            lines[place] = f"{lines[place].partition('=')[0].strip('[] ')} = {draw(VALUES)}"
        else:
            moved, lines[place] = lines[place], ""
            lines[draw(places)] += f"\n{moved}" * (change == "move")
    return "\n".join(lines)


def check(text, folder):
    """Raise unless the file is read or refused."""
    path = Path(folder, "problem.toml")
    path.write_text(text, "utf-8")
    with contextlib.suppress(fk.ProblemError):
        assert fk.read_problem(path).horizon > 0


if __name__ == "__main__":
    end, tried = time.process_time() + 60 * float(sys.argv[1] if sys.argv[1:] else 10), []
    with tempfile.TemporaryDirectory() as folder:

        @settings(max_examples=500, deadline=None, database=None, suppress_health_check=HealthCheck)
        @given(files())
        def round_of_files(text):
            tried.append(None)
            check(text, folder)

        while time.process_time() < end:
            round_of_files()
    print(f"{len(tried):,} files were read or refused.")
