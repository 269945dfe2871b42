"""What the benchmarks share: choosing studies, timing processes, the yardstick and tables."""

import compileall
import json
import os
import platform
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEER = HERE.parent / ".yardstick"


def main(*functions, **named):
    """Run the studies that the command line names, or all of them.

    `STUDY=A,B` passes A and B to the study. A study goes by its keyword or its function's name.
    """
    studies = {function.__name__: function for function in functions} | named
    chosen = [word.partition("=") for word in sys.argv[1:] or studies]
    refuse_unknown("study", [name for name, _, _ in chosen], studies)
    # An installed package has its bytecode, and so has the peer. A checkout may not.
    compileall.compile_dir(Path(find_spec("feynkac").origin).parent, quiet=1)
    for name, _, listed in chosen:
        print(f"\n## {name}\n", flush=True)
        studies[name](*[int(x) if x.isdigit() else x for x in listed.split(",") if x])


def refuse_unknown(noun, names, known):
    """Stop before any work if a name is misspelt."""
    for name in names:
        if name not in known:
            sys.exit(f"unknown {noun} {name!r}; choose from {', '.join(known)}")


@dataclass(frozen=True)
class Process:
    """A finished process."""

    seconds: float
    megabytes: float
    output: str

    @property
    def result(self):
        """The JSON object that it printed last."""
        return json.loads(self.output[self.output.rfind("\n{") + 1 :])


def run(*command, statuses=(0, 3), limit=3600):
    """Time a command from start to exit. It is killed after `limit` seconds.

    Linux counts the caller's peak memory as the command's, so measure from a small process.
    """
    words, started = list(map(str, command)), time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=log, text=True) as process:
            (alarm := threading.Timer(limit, process.kill)).start()
            try:
                output = process.stdout.read()
                _, ending, usage = os.wait4(process.pid, 0)
            finally:
                alarm.cancel()
        seconds, status = time.perf_counter() - started, os.waitstatus_to_exitcode(ending)
        log.seek(0)
        messages = log.read()
    if status not in statuses:
        cause = messages.strip().rpartition("\n")[2] if status > 0 else "killed"
        raise RuntimeError(f"status {status} after {seconds:.0f} s: {cause}")
    return Process(seconds, usage.ru_maxrss / 1024, output)


def feynkac(*words, **options):
    """Time a command of the command line."""
    return run(sys.executable, "-m", "feynkac", *words, **options)


def solve(*arguments):
    """Time `feynkac solve --json` with these arguments."""
    return feynkac("solve", "--json", *arguments)


@cache
def yardstick():
    """Time the peer once, installing it into its own environment first if need be."""
    python = PEER / "bin" / "python"
    if not python.exists():
        pip = [python, "-m", "pip", "install", "--quiet"]
        subprocess.run([sys.executable, "-m", "venv", PEER], check=True)
        subprocess.run([*pip, "torch==2.16.0", "numpy"], check=True)
        peer = ["--no-deps", "--ignore-requires-python", "deep-fbsde-nn==0.3.0"]
        subprocess.run([*pip, *peer], check=True)
    # Its first import reads a gigabyte from disk, which would flatter every ratio.
    subprocess.run([python, "-c", "import deep_fbsde_nn.solvers"], check=True)
    timed = run(python, HERE / "yardstick.py")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(f"Yardstick: {timed.seconds:.1f} s, value {timed.result['value']:.5f}\n", flush=True)
    return timed.seconds


def header(*names):
    """Start a Markdown table."""
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    """Print one row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def verdict(met):
    """How a table shows whether a target was met."""
    return "yes" if met else "**no**"
