"""A file that a run writes repeatedly, without replacing another run's. This loads no JAX."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from feynkac.core.archives import Place, check_writable, write_atomically
from feynkac.core.errors import OutputError

type Writer = Callable[..., None]
"""Takes `(path, overwrite=...)`, as `solution.save` and `Archive.write` do."""


def create_bytes_writer(data: bytes) -> Writer:
    """A `Writer` of `data`."""
    return partial(write_atomically, data=data)


class OutputFile(os.PathLike[str]):
    """Replaces only the file that it wrote or adopted, unless `overwrite` is true."""

    def __init__(self, path: Place, overwrite: bool = False) -> None:
        self.path, self._overwrite = path, overwrite
        self._signature: tuple[int, ...] | None = None

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def is_owned(self) -> bool:
        """Whether the file at `path` is still the one that was last written or adopted."""
        return self._signature is not None and self._signature == self._read_signature()

    def check_writable(self) -> None:
        """Raise the `OutputError` that `write` would, before any work is spent."""
        check_writable(self.path, self._overwrite or self.is_owned)

    def adopt(self) -> None:
        """Allow `write` and `remove` to replace the file that is at `path` now."""
        self._signature = self._read_signature()

    def write(self, writer: Writer) -> None:
        """Write the whole file, or raise `OutputError`."""
        writer(self.path, overwrite=self._overwrite or self.is_owned)
        self.adopt()

    def write_or_redirect(self, writer: Writer) -> str | None:
        """`write`, falling back to a new file beside `path` or in the temporary directory.

        Returns:
            None if `path` was written. Otherwise a message, and `path` is now the recovery file.

        Raises:
            OutputError: No recovery file could be written either.
        """
        try:
            self.write(writer)
        except OutputError as error:
            try:
                self.path = write_recovery_file(writer, Path(self.path))
            except OutputError:
                raise error from None
            self._overwrite = False
            self.adopt()
            return f"{error}. Wrote {self.path} instead"
        return None

    def remove(self) -> None:
        """Delete the file if it is owned and can be deleted."""
        if self.is_owned:
            with suppress(OSError):
                Path(self.path).unlink()

    def _read_signature(self) -> tuple[int, ...] | None:
        try:
            status = Path(self.path).stat()
        except OSError:
            return None
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def write_recovery_file(writer: Writer, intended: Path) -> Path:
    """Write a new private file that is named after `intended`, and return its path."""
    for directory in (intended.parent, None):
        try:
            descriptor, name = tempfile.mkstemp(
                intended.suffix, f"{intended.stem[:64]}-recovered-", directory
            )
        except OSError:
            continue
        os.close(descriptor)
        try:
            writer(name, overwrite=True)
        except OutputError:
            Path(name).unlink(missing_ok=True)
        else:
            return Path(name)
    raise OutputError(f"cannot write a recovery file for {intended}")
