"""Every kind of problem through every interface, and at ten times the usual size.

python benchmarks/breadth.py                         # both studies
python benchmarks/breadth.py interfaces=game,market  # some rows of one
python benchmarks/breadth.py growth=players

This process only starts others and prints. breadth_session.py does the work in Python.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import harness
from harness import HERE, header, row, verdict

RTOL = 0.01
LIMIT = 600
"""Seconds after which a process is killed, and its row reported as failed."""


class Input(NamedTuple):
    """A problem of uneven_problems.py, with a number to change and its next value."""

    small: int
    large: int
    varied: str
    value: float


INPUTS = {
    "pde": Input(4, 100, "strike", 99.0),
    "exercise": Input(3, 40, "strike", 105.0),
    "nonlinear": Input(2, 10, "aversion", 0.23),
    "control": Input(3, 20, "price", 0.8),
    "fbsde": Input(3, 50, "feedback", 0.45),
    "game": Input(3, 6, "price", 0.8),
    "market": Input(4, 40, "cost.scale", 0.7),
    "learning": Input(10_000, 1_000_000, "damping", 0.45),
}
FEATURES = ("at", "gradient_at", "points", "certify", "save", "load", "page", "sweep")
MALFORMED = {
    "a file that is not TOML": ("horizon = 1.5", "horizon = 1,5"),
    "a misspelt key": ("discount", "discont"),
    "a formula with an open bracket": ("max(y, 0)", "max(y, 0"),
    "a formula with an unknown name": ("basket - strike", "basket - strik"),
}


class Growth(NamedTuple):
    """What is made ten times larger, and by what factors the job's work and data then grow."""

    kind: str
    grown: str
    usual: int
    work: int
    data: int
    fixed: tuple = ()


GROWTH = {
    # A dense correlation has d^2 entries, and every step of a path multiplies by it.
    "pde": Growth("pde", "size", 100, 100, 100),
    "exercise": Growth("exercise", "size", 10, 10, 10),
    "nonlinear": Growth("nonlinear", "size", 5, 10, 10),
    # Every action depends on every state.
    "control": Growth("control", "size", 10, 100, 100),
    "fbsde": Growth("fbsde", "size", 20, 10, 10),
    "pde-steps": Growth("pde", "steps", 32, 10, 10, (("size", 20),)),
    "dates": Growth("exercise", "dates", 12, 10, 10, (("size", 5),)),
    "control-steps": Growth("control", "steps", 32, 10, 10, (("size", 5),)),
    "market-steps": Growth("market", "steps", 32, 10, 10, (("size", 10),)),
    "agents": Growth("market", "size", 20, 10, 10),
    "players": Growth("game", "size", 3, 10, 10, (("symmetric", True),)),
    "equal-players": Growth("game", "size", 5, 10, 10, (("symmetric", True), ("apart", 0))),
    "rows": Growth("learning", "size", 1_000_000, 10, 10),
}
# Times are of single runs, and a larger array leaves a faster cache.
MARGIN = 1.5


def interfaces(*kinds):
    """A small and a large input of each kind, in Python and on the command line."""
    harness.refuse_unknown("row", kinds, INPUTS)
    cases = [(kind, size) for kind in kinds or INPUTS for size in INPUTS[kind][:2]]
    header(
        *("Kind", "Size", "Python, cold", "Warm", "Compilations", "Command line", "Peak MB"),
        *("Converged", "Agree"),
    )
    finished = list(_each(cases, _through_interfaces))
    print()
    header(
        *("Kind", "Size", "`at`", "`gradient_at`", "A million points", "Certify", "Save", "Load"),
        *("Page", "Sweep", "File, kB", "`eval`: rows", "`eval`", "`report`"),
    )
    for (kind, size), found in finished:
        times = (_seconds(found.get(name)) + " †" * (name in found["capped"]) for name in FEATURES)
        more = f"{found['kilobytes']:,.0f}", f"{found['rows']:,}"
        row(kind, f"{size:,}", *times, *more, _seconds(found["eval"]), _seconds(found["report"]))
    if solves := [found["command"] for (kind, _), found in finished if kind != "learning"]:
        print()
        _quick_answers(min(solves))


def _each(cases, measure):
    """A case that fails gets a row that says why, and the rest still run."""
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            try:
                yield case, measure(Path(folder), *case)
            except RuntimeError as error:
                row(*case, f"**failed**: {error}")


def _session(job, folder, kind, **keywords):
    given = json.dumps({"folder": str(folder), "kind": kind} | keywords)
    return harness.run(sys.executable, HERE / "breadth_session.py", job, given, limit=LIMIT)


def _through_interfaces(folder, kind, size):
    small, _, varied, value = INPUTS[kind]
    stated, saved = HERE / "uneven_files" / f"{kind}.toml", folder / "result.fk"
    rows = 1_000_000 if size == small or kind == "learning" else 100_000

    def command(*words):
        return harness.feynkac(*words, limit=LIMIT)

    if kind == "learning":
        _session("write_log", folder, kind, size=size)
    given = {"size": size, "rtol": RTOL, "varied": varied, "value": value, "rows": rows}
    found = _session("features", folder, kind, launched=time.time(), **given).result
    if kind == "learning":
        whole = command("learn", stated, folder / "log.csv", "--json")
        _session("write_fit", folder, kind, stated=str(stated))
    else:
        options = "--set", f"size={size}", "--rtol", RTOL, "--json", "--out", saved
        whole = command("solve", stated, *options)
    answer = whole.result
    row(
        *(kind, f"{size:,}", _seconds(found["cold"]), _seconds(found["warm"])),
        f"**{found['compilations']}**" if found["compilations"] else 0,
        *(_seconds(whole.seconds), f"{whole.megabytes:,.0f}"),
        verdict(found["converged"] and answer["converged"]),
        verdict(_agree(found, answer)),
    )
    return found | {
        "command": whole.seconds,
        "rows": rows,
        "kilobytes": saved.stat().st_size / 1000,
        "eval": command("eval", saved, folder / "points.csv", "--out", folder / "at.csv").seconds,
        "report": command("report", saved).seconds,
    }


def _agree(first, second):
    """Within the two error bars, or within the tolerance where there are none."""
    values, errors = ([_first(x[key]) for x in (first, second)] for key in ("value", "error"))
    return abs(values[0] - values[1]) <= (RTOL * abs(values[0]) if None in errors else sum(errors))


def _first(entries):
    return _first(entries[0]) if isinstance(entries, list) else entries


def _seconds(seconds):
    return "" if seconds is None else f"{seconds:.{1 if seconds >= 1 else 2}f}"


def _quick_answers(fastest_solve):
    header("Command", "Seconds", f"Share of the fastest solve, {fastest_solve:.1f} s", "Met")

    def show(name, status, *words):
        seconds = sorted(harness.feynkac(*words, statuses=[status]).seconds for _ in range(3))[1]
        share = seconds / fastest_solve
        row(name, _seconds(seconds), f"{share:.1%}", verdict(share <= 0.1))

    show("`--help`", 0, "--help")
    sound = (HERE / "uneven_files" / "pde.toml").read_text()
    with tempfile.TemporaryDirectory() as folder:
        for name, fault in MALFORMED.items():
            (path := Path(folder, "malformed.toml")).write_text(sound.replace(*fault))
            show(f"Refusing {name}", 2, "solve", path)


def growth(*names):
    """One solve at the usual size and one at ten times that, each in a process of its own."""
    harness.refuse_unknown("row", names, GROWTH)
    header(
        *("Row", "Sizes", "Process, s", "Computing, s", "Grew", "Needed"),
        *("Peak MB", "Added MB", "Grew", "Needed", "Converged", "Met"),
    )
    for (name,), runs in _each([(name,) for name in names or GROWTH], _at_both_sizes):
        plan, found = GROWTH[name], [run.result for run in runs]
        computing = [x["computing"] for x in found]
        added = [run.megabytes - x["imported"] for run, x in zip(runs, found, strict=True)]
        slower, larger = computing[1] / computing[0], added[1] / added[0]
        converged = all(x["converged"] for x in found)
        row(
            *(name, _pair([plan.usual, 10 * plan.usual]), _pair([r.seconds for r in runs], 1)),
            *(_pair(computing, 1), f"{slower:.1f}", plan.work),
            *(_pair([run.megabytes for run in runs]), _pair(added), f"{larger:.1f}", plan.data),
            verdict(converged),
            verdict(converged and slower <= MARGIN * plan.work and larger <= MARGIN * plan.data),
        )


def _at_both_sizes(folder, name):
    plan, runs = GROWTH[name], []
    for size in (plan.usual, 10 * plan.usual):
        if plan.kind == "learning":
            _session("write_log", folder, plan.kind, size=size)
        sizes = dict(plan.fixed) | {plan.grown: size}
        runs.append(_session("once", folder, plan.kind, rtol=RTOL, **sizes))
    return runs


def _pair(numbers, decimals=0):
    return " → ".join(f"{x:,.{decimals}f}" for x in numbers)


if __name__ == "__main__":
    harness.main(interfaces, growth)
