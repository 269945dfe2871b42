"""`feynkac sweep`: its table, plot and checkpoint."""

import io
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from feynkac.api.sweep import Sweep, SweepRun
from feynkac.api.sweep_checkpoints import SweepCheckpoint
from feynkac.cli.distributed import exit_unless_first
from feynkac.cli.output import INTERRUPTED, CommandOutput, collect_warnings
from feynkac.cli.progress import show_progress
from feynkac.cli.sources import varied
from feynkac.core import devices
from feynkac.core.errors import PeerError, ProblemError
from feynkac.core.history import print_diagnostic
from feynkac.core.output_files import OutputFile, create_bytes_writer
from feynkac.report.summary import Report

_IMAGE_SUFFIXES = (".png", ".svg", ".pdf")


class SweepFiles:
    """With `out`, `checkpoint` or `resume`, rows are saved as they finish; otherwise on Ctrl-C."""

    def __init__(
        self,
        source: str,
        *,
        out: str | None,
        plot: str | None,
        checkpoint: str | None,
        resume: bool,
        overwrite: bool,
    ) -> None:
        if plot and Path(plot).suffix.lower() not in _IMAGE_SUFFIXES:
            raise ProblemError(f"--plot must end in {', '.join(_IMAGE_SUFFIXES)}; got {plot!r}")
        self.directory = Path(checkpoint or f"{out or f'{Path(source).stem}.sweep'}.checkpoint")
        paths = [Path(path).resolve() for path in (out, plot, self.directory) if path]
        if len(set(paths)) < len(paths):
            raise ProblemError("--out, --plot and --checkpoint must be different paths")
        self.table = OutputFile(out, overwrite) if out else None
        self.plot = OutputFile(plot, overwrite) if plot else None
        self.checkpoint = None
        if out or checkpoint or resume:
            self.checkpoint = SweepCheckpoint(self.directory, resume=resume, overwrite=overwrite)


def run_sweep(
    problem: Any,
    values: dict[str, list[float]],
    files: SweepFiles,
    output: CommandOutput,
    **options: Any,
) -> None:
    """Print the finished rows, however the sweep ends. Only a complete sweep is plotted."""
    if files.plot and devices.is_first():
        files.plot.check_writable()
    run = SweepRun(partial(varied, problem), values, options, files.table, files.checkpoint)
    try:
        with collect_warnings(), show_progress() as progress:
            run.solve_rows(progress, print_diagnostic, output.record_failure)
    except KeyboardInterrupt:
        print_diagnostic(f"warning: interrupted after {len(run.rows)} of {len(run.jobs)} rows")
    except PeerError:
        if run.rows and devices.is_first():
            output.print_report(_create_report(run.get_sweep()))
        raise
    finally:
        if files.checkpoint:
            files.checkpoint.close(remove_rows=False)
    exit_unless_first()

    with output.defer_interrupt():
        sweep = run.get_sweep()
        output.print_report(_create_report(sweep))
        if not sweep.complete:
            _save_interrupted_rows(run, files, output)
    has_values = any(row["failure"] is None for row in sweep.rows)
    if files.plot and sweep.complete and has_values and output.exit_code != INTERRUPTED:
        with output.catch_failure(f"draw {files.plot}"):
            image = io.BytesIO()
            sweep.plot().savefig(image, format=Path(files.plot).suffix[1:].lower())
            output.write_file(files.plot, create_bytes_writer(image.getvalue()))
    if files.checkpoint and sweep.complete:
        files.checkpoint.close(remove_rows=not output.failures)
    output.raise_exit(sweep.converged)


def _create_report(sweep: Sweep) -> Report:
    failures = [("failed", row["failure"]) for row in sweep.rows if row["failure"]]
    fields = {"rows": sweep.rows, "complete": sweep.complete, "converged": sweep.converged}
    return Report(fields, list(dict.fromkeys(failures)), sweep.table())


def _save_interrupted_rows(run: SweepRun, files: SweepFiles, output: CommandOutput) -> None:
    directory, flags = files.directory, "--resume"
    if files.checkpoint is None:
        if not run.rows:
            return
        with output.catch_failure("save the finished rows"), collect_warnings():
            try:
                directory.mkdir()
            except FileExistsError:
                directory = Path(tempfile.mkdtemp(".checkpoint", f"{directory.stem}-", "."))
                flags += f" --checkpoint {directory}"
            checkpoint = SweepCheckpoint(directory, resume=True)
            for index, row in enumerate(run.rows):
                checkpoint.save_row(index, run.jobs[index], row)
    if any(directory.glob("row-*")):
        print_diagnostic(f"{directory} holds the work so far; add {flags} to continue")
