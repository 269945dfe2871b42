"""The files of one `feynkac solve`: its result, and its checkpoint."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from feynkac.api.resuming import pop_interrupted_checkpoint
from feynkac.api.solve import solve
from feynkac.cli.methods import method_named
from feynkac.core import devices
from feynkac.core.archives import Archive
from feynkac.core.errors import OutputError, ProblemError
from feynkac.core.history import print_diagnostic
from feynkac.core.identity import facts_of, require_same
from feynkac.core.options import Options
from feynkac.core.output_files import OutputFile
lazy from feynkac.saving import load


class SolveFiles:
    """With `out`, `checkpoint` or `resume`, work is written as it is done; otherwise on Ctrl-C."""

    def __init__(
        self, source: str, out: str | None, checkpoint: str | None, resume: bool, overwrite: bool
    ) -> None:
        self.result = OutputFile(out, overwrite) if out else None
        self._default_checkpoint = f"{out or Path(source).stem}.checkpoint"
        self.checkpoint = OutputFile(checkpoint or self._default_checkpoint)
        self._resume, self._overwrite = resume, overwrite
        self._writes_checkpoint = bool(out or checkpoint or resume)

    def solve(self, problem: Any, method: Any, warm_start: Any = None, **options: Any) -> Any:
        """The solution. The caller saves it, and then removes the checkpoint."""
        solution = self._load_finished_result(problem, method, Options(**options))
        with devices.together():  # Every process must take the same branch.
            if devices.exchanged(b"" if solution is None else b"yes")[0]:
                return solution
        if devices.is_first():
            self._check_files()
        if not self._resume and _meets_tolerance(warm_start, problem, method, Options(**options)):
            print_diagnostic("the warm start already meets this tolerance")
            return warm_start
        checkpoint = self.checkpoint if self._writes_checkpoint else None
        try:
            return solve(problem, method, warm_start=warm_start, checkpoint=checkpoint, **options)
        except KeyboardInterrupt:
            self._save_interrupted_work()
            raise

    def _load_finished_result(self, problem: Any, method: Any, options: Options) -> Any:
        """The result of this same command, if it was saved before the process stopped."""
        if not (self._resume and self.result and devices.is_first()):
            return None
        try:
            saved = load(self.result.path, problem)
        except ProblemError:
            return None
        requested = replace(options, progress=None), method or method_named(None, problem, {})
        if requested != (getattr(saved, "options", None), getattr(saved, "method", None)):
            return None
        self.result.adopt()
        # A checkpoint that is newer than the result belongs to a later run.
        path, result_time = Path(self.checkpoint), Path(self.result).stat().st_mtime
        is_default = self.checkpoint.path == self._default_checkpoint
        if is_default and path.is_file() and path.stat().st_mtime <= result_time:
            self.checkpoint.adopt()
        return saved

    def _check_files(self) -> None:
        path = Path(self.checkpoint)
        if self.result:
            if Path(self.result).resolve() == path.resolve():
                raise ProblemError("--out and --checkpoint must be different files")
            self.result.check_writable()
        if self._writes_checkpoint and path.exists() and not self._resume:
            if not self._overwrite:
                raise ProblemError(
                    f"{path} holds an unfinished run: add --resume to continue it, or "
                    "--overwrite to start again"
                )
            Archive.read(path, "checkpoint")  # No other kind of file may be deleted.
            path.unlink()

    def _save_interrupted_work(self) -> None:
        flags = "--resume"
        if not self._writes_checkpoint and (archive := pop_interrupted_checkpoint()):
            try:
                if self.checkpoint.write_or_redirect(archive.write):
                    flags += f" --checkpoint {self.checkpoint}"
            except OutputError as error:
                print_diagnostic(f"error: {error}")
        if self.checkpoint.is_owned:
            print_diagnostic(f"{self.checkpoint} holds the work so far; add {flags} to continue")


def _meets_tolerance(warm_start: Any, problem: Any, method: Any, options: Options) -> bool:
    """Whether `warm_start` solves this problem with these options, within `options.rtol`."""
    estimate = getattr(warm_start, "estimate", None)
    if estimate is None or np.any(estimate.error > options.rtol * np.abs(estimate.value)):
        return False
    requested = options.steps, options.seed, method or method_named(None, problem, {})
    actual = warm_start.options.steps, warm_start.options.seed, warm_start.method
    if not warm_start.converged or requested != actual:
        return False
    try:
        require_same(facts_of(warm_start.problem), problem, "")
    except ProblemError:
        return False
    return True
