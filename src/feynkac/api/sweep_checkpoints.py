"""The directory that lets a sweep resume: a file for each finished row, and the current solve's."""

import os
import re
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from feynkac.api.resuming import Job, read_shared_archive
from feynkac.core import devices
from feynkac.core.archives import Place
from feynkac.core.errors import OutputError, ProblemError, warn
from feynkac.core.output_files import OutputFile

_CONTENT = "sweep row"
_FILE_NAME = re.compile(r"row-\d+\.(result|warm\.checkpoint|cold\.checkpoint)")


class RowResult(NamedTuple):
    """The outcome of one solve. Exactly one of `solution` and `failure` is None."""

    solution: Any
    failure: str | None
    seconds: float


class SweepCheckpoint:
    """Only the process of rank 0 accesses `directory`.

    If it exists, `resume` continues from it. Otherwise `overwrite` clears it, or it is refused.
    """

    def __init__(self, directory: Place, *, resume: bool, overwrite: bool = False) -> None:
        if not isinstance(directory, str | os.PathLike):
            raise ProblemError(f"checkpoint must be the path of a directory; got {directory!r}")
        self.directory, self.resume, self._overwrite = Path(directory), resume, overwrite
        self._is_open = False
        self._has_write_failed = False

    def open(self) -> None:
        """Create the directory. Of two new sweeps that race for it, the second is refused."""
        if not devices.is_first():
            return
        try:
            if self.resume or self._overwrite:
                self.directory.mkdir(exist_ok=True)
            else:
                self.directory.mkdir()
        except FileExistsError:
            if not self.directory.is_dir():
                raise OutputError(
                    f"a sweep's checkpoint is a directory, but {self.directory} is a file"
                ) from None
            raise OutputError(
                f"{self.directory} holds an unfinished sweep: add --resume to continue it, or "
                "--overwrite to start again"
            ) from None
        except OSError as error:
            raise OutputError(f"cannot create {self.directory}: {error.strerror}") from None
        self._is_open = True
        if not self.resume:
            self._remove_files("row-*")

    def load_row(self, index: int, job: Job) -> RowResult | None:
        """The finished row, or None if there is none. One of another job is refused."""
        path = self._get_row_path(index)
        with devices.together():
            archive = read_shared_archive(path, _CONTENT)
        if archive is None:
            return None
        job.require_match(archive, str(path))
        solution = None
        if archive.header["failure"] is None:
            with tempfile.TemporaryDirectory() as directory:
                copy = Path(directory, path.name)
                copy.write_bytes(archive.arrays["solution"].tobytes())
                load = import_module("feynkac.saving").load
                solution = load(copy, job.problem, method=job.method)
        return RowResult(solution, archive.header["failure"], archive.header["seconds"])

    def save_row(self, index: int, job: Job, row: RowResult) -> None:
        """A failed write gives one warning, and the sweep continues without saving rows."""
        if self._has_write_failed or not devices.is_first():
            return
        try:
            header = {"failure": row.failure, "seconds": row.seconds}
            arrays = {} if row.solution is None else {"solution": _serialise(row.solution)}
            archive = job.create_archive(_CONTENT, header, arrays)
            archive.write(self._get_row_path(index), overwrite=False)
        except (ProblemError, OSError) as error:
            self._has_write_failed = True
            warn(f"the checkpoint lacks row {index + 1} and later rows: {error}")
        else:
            self._remove_files(f"row-{index + 1}.*.checkpoint")

    def get_solve_checkpoint(self, index: int, is_warm: bool) -> OutputFile | None:
        """The file for a row in progress. A cold retry is another job, so it has its own."""
        # Several processes must all pass a checkpoint, or none.
        if jax.process_count() == 1 and not os.access(self.directory, os.W_OK):
            return None
        start = "warm" if is_warm else "cold"
        return OutputFile(self.directory / f"row-{index + 1}.{start}.checkpoint")

    def close(self, remove_rows: bool) -> None:
        """Delete the directory if it is empty, after deleting the sweep's files if asked."""
        if not self._is_open:
            return
        if remove_rows:
            self._remove_files("row-*")
        with suppress(OSError):
            self.directory.rmdir()

    def _get_row_path(self, index: int) -> Path:
        return self.directory / f"row-{index + 1}.result"

    def _remove_files(self, pattern: str) -> None:
        for path in self.directory.glob(pattern):
            if _FILE_NAME.fullmatch(path.name):
                with suppress(OSError):
                    path.unlink()


def _serialise(solution: Any) -> np.ndarray:
    """The bytes of a saved solution. Inside the row's file, they make the row one atomic write."""
    with tempfile.TemporaryDirectory() as directory:
        solution.save(path := Path(directory, "solution.fk"))
        return np.fromfile(path, np.uint8)
