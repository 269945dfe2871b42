"""Solving one problem for many values of its numbers."""

import inspect
import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import jax
import numpy as np

from feynkac.api.kinds import kind_of
from feynkac.api.resuming import Job
from feynkac.api.solve import solve
from feynkac.api.sweep_checkpoints import RowResult, SweepCheckpoint
from feynkac.api.sweep_tables import Sweep, format_csv, format_row
from feynkac.core import devices
from feynkac.core.archives import Place
from feynkac.core.changes import changed
from feynkac.core.errors import (
    CheckpointError,
    DivergenceError,
    OutputError,
    ProblemError,
    WarmStartError,
    describe_error,
    suggestion,
    warn,
)
from feynkac.core.estimates import Estimate
from feynkac.core.history import Progress, logger
from feynkac.core.interrupts import defer_interrupt
from feynkac.core.options import Options
from feynkac.core.output_files import OutputFile, create_bytes_writer

MAX_ROWS = 10_000
_OPTIONS = set(inspect.signature(solve).parameters) - {"problem"}
_OUTCOMES = ("value", "error", "converged", "seconds", "failure")


def sweep(
    problem: Any,
    values: Mapping[str, Any],
    *,
    out: Place | None = None,
    overwrite: bool = False,
    checkpoint: Place | None = None,
    **solve_options: Any,
) -> Sweep:
    """Solve for every combination of `values`. Each solve starts from the nearest finished one.

    Ctrl-C ends the sweep with a warning, and returns the finished rows. Repeating the call then
    continues it.

    Args:
        problem: What to solve.
        values: A list for each name, which is that of a parameter or of an argument, such as
            "horizon" or "process.volatility".
        out: A CSV file, which is written again after each row. If a write fails, a warning names
            the recovery file that is used instead.
        overwrite: Whether `out` may replace an existing file that is not this sweep's.
        checkpoint: A directory that keeps the work as it is done. If it exists, the sweep continues
            from it, to the result of an uninterrupted sweep.
        solve_options: As for `solve`, with `method` among them.
    """
    kind_of(problem)
    run = SweepRun(
        partial(changed, problem),
        values,
        solve_options,
        None if out is None else OutputFile(out, overwrite),
        None if checkpoint is None else SweepCheckpoint(checkpoint, resume=True),
    )
    uses_memory = checkpoint is None and jax.process_count() == 1
    if uses_memory and _interrupted and run.copy_rows(_interrupted[0]):
        _interrupted.clear()
    try:
        run.solve_rows(solve_options.get("progress"), logger.info, warn)
    except KeyboardInterrupt:
        warn(f"interrupted after {len(run.rows)} of {len(run.jobs)} rows")
    finally:
        if uses_memory and 0 < len(run.rows) < len(run.jobs):
            _interrupted[:] = [run]
    return run.get_sweep()


class SweepRun:
    """A sweep in progress, over the problems that `build` makes of each row's numbers.

    `rows` holds the finished rows, whatever exception ends `solve_rows`.
    """

    def __init__(
        self,
        build: Callable[[dict[str, Any]], Any],
        values: Mapping[str, Any],
        options: dict[str, Any],
        table_file: OutputFile | None,
        checkpoint: SweepCheckpoint | None,
    ) -> None:
        lists = _validate_values(values, options)
        self._names, self._options = tuple(lists), options
        self._table_file, self._checkpoint = table_file, checkpoint
        self._indices = list(product(*(range(len(x)) for x in lists.values())))
        self._settings = [dict(zip(lists, row, strict=True)) for row in product(*lists.values())]
        method, warm_start = options.get("method"), options.get("warm_start")
        shared = Options(**{n: x for n, x in options.items() if n not in {"method", "warm_start"}})
        # A bad value is refused before any work.
        self.jobs = [Job(build(setting), method, shared, warm_start) for setting in self._settings]
        self.rows: list[RowResult] = []
        self._records: list[dict[str, Any]] = []
        self._last_write_failure: str | None = None

    def get_sweep(self) -> Sweep:
        """The finished rows."""
        solutions = tuple(row.solution for row in self.rows)
        return Sweep(self._names, tuple(self._records), solutions, len(self.rows) == len(self.jobs))

    def copy_rows(self, other: SweepRun) -> bool:
        """Take the finished rows of `other`, if it is the same sweep. Return whether it is."""
        if (self._names, self._indices) != (other._names, other._indices):
            return False
        try:
            for job, finished in zip(self.jobs, other.jobs[: len(other.rows)], strict=False):
                job.require_match(finished.create_archive("sweep row", {}, {}), "")
        except ProblemError:
            return False
        for row in other.rows:
            self._append_row(row)
        return True

    def solve_rows(
        self,
        progress: Progress,
        log_row: Callable[[str], None],
        report_failure: Callable[[str], None],
    ) -> None:
        """Solve the remaining rows. `log_row` gets each one before any file is written."""
        self._open_files()
        self._write_table(report_failure)
        for index in range(len(self.rows), len(self.jobs)):
            row = self._solve_row(index, progress)
            with defer_interrupt():
                self._append_row(row)
                *settings, answer, _, _ = format_row(self._names, self._records[-1])
                pairs = ", ".join(map("=".join, zip(self._names, settings, strict=True)))
                log_row(f"row {index + 1} of {len(self.jobs)}, {pairs}: {answer}")
                if self._checkpoint:
                    self._checkpoint.save_row(index, self.jobs[index], row)
                self._write_table(report_failure)

    def _open_files(self) -> None:
        """Restore the checkpoint's rows, and check that the table can be written."""
        checkpoint, file = self._checkpoint, self._table_file if devices.is_first() else None
        if file and not (checkpoint and checkpoint.resume) and not self.rows:
            file.check_writable()
        if checkpoint:
            checkpoint.open()
            for index, job in enumerate(self.jobs if checkpoint.resume else ()):
                if (row := checkpoint.load_row(index, job)) is None:
                    break
                self._append_row(row)
        if file:
            if self._is_own_table(Path(file)):
                file.adopt()
            file.check_writable()

    def _is_own_table(self, path: Path) -> bool:
        """Whether `path` holds the restored rows. A killed sweep may not have written the last."""
        try:
            content = path.read_bytes() if self.rows and path.is_file() else None
        except OSError:
            return False
        candidates = self._records, self._records[:-1]
        return any(content == format_csv(records).encode() for records in candidates if records)

    def _write_table(self, report_failure: Callable[[str], None]) -> None:
        if not (self._table_file and self.rows and devices.is_first()):
            return
        writer = create_bytes_writer(format_csv(self._records).encode())
        try:
            message = self._table_file.write_or_redirect(writer)
        except OutputError as error:
            message = str(error)
        if message and message != self._last_write_failure:
            self._last_write_failure = message
            report_failure(message)

    def _append_row(self, row: RowResult) -> None:
        record = self._settings[len(self.rows)] | dict.fromkeys(_OUTCOMES)
        record |= {"converged": False, "seconds": row.seconds, "failure": row.failure}
        if row.solution is not None:
            estimate = _get_headline_estimate(row.solution)
            record |= {"value": estimate.value, "error": estimate.error}
            record["converged"] = row.solution.converged
        self._records.append(record)
        self.rows.append(row)

    def _solve_row(self, index: int, progress: Progress) -> RowResult:
        started, solution, failure = time.perf_counter(), None, None
        try:
            solution = self._solve_from(index, self._find_warm_start(index), progress)
        except DivergenceError as error:
            failure = str(error)
        except Exception as error:
            # In the first row the input is at fault. Processes agree only on refusals.
            is_local = jax.process_count() > 1 and not isinstance(error, ProblemError)
            if index == 0 or is_local or isinstance(error, CheckpointError):
                raise
            failure = describe_error(error)
        return RowResult(solution, failure, time.perf_counter() - started)

    def _find_warm_start(self, index: int) -> Any:
        """The nearest solution on the grid of values, or else the caller's own warm start."""
        solved = [k for k, row in enumerate(self.rows) if row.solution is not None]
        if not solved:
            return self.jobs[index].warm_start
        indices = self._indices
        nearest = min(reversed(solved), key=lambda k: math.dist(indices[index], indices[k]))
        return self.rows[nearest].solution

    def _solve_from(self, index: int, warm_start: Any, progress: Progress) -> Any:
        is_warm = warm_start is not None
        checkpoint = self._checkpoint and self._checkpoint.get_solve_checkpoint(index, is_warm)
        options: dict[str, Any] = {"warm_start": warm_start, "checkpoint": checkpoint}
        options["progress"] = progress
        try:
            return solve(self.jobs[index].problem, **self._options | options)
        except WarmStartError, DivergenceError:
            if not is_warm:
                raise
        return self._solve_from(index, None, progress)


_interrupted: list[SweepRun] = []
"""The last sweep that ended early, if it had no checkpoint."""


def _validate_values(values: Any, options: Mapping[str, Any]) -> dict[str, list[Any]]:
    for name in options.keys() - _OPTIONS:
        hint = "To resume, give checkpoint=DIRECTORY." if name == "resume" else None
        raise ProblemError(f"sweep has no option {name!r}. {hint or suggestion(name, _OPTIONS)}")
    if not (isinstance(values, Mapping) and values and all(isinstance(n, str) for n in values)):
        raise ProblemError(f"values must map names to lists, as in {{'k': [1, 2]}}; got {values!r}")
    for name, given in values.items():
        is_list = isinstance(given, list | tuple | range) or getattr(given, "ndim", 0) > 0
        if not (is_list and len(given)):
            raise ProblemError(f"the values of {name!r} must be a non-empty list; got {given!r}")
        if name in _OUTCOMES:
            raise ProblemError(f"{name!r} is a column of the result; rename that parameter")
    if (count := math.prod(map(len, values.values()))) > MAX_ROWS:
        raise ProblemError(f"this sweep has {count:,} rows; the limit is {MAX_ROWS:,}")
    return {name: list(given) for name, given in values.items()}


def _get_headline_estimate(solution: Any) -> Estimate:
    match kind_of(solution.problem).name:
        case "game":
            return Estimate(*np.transpose([(x.value, x.error) for x in solution.estimates]))
        case "market":
            return solution.welfare_loss or solution.initial_price
    return solution.estimate
