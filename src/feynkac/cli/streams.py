"""The process's standard streams, made safe against closed pipes, full disks and encodings."""

import io
import os
import sys
from typing import Any, override


class _LossyFile(io.FileIO):
    """Discards what cannot be written."""

    @override
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data) or len(data)
        except OSError:
            return len(data)


def configure_streams() -> None:
    """After this, no write to stderr raises, and no character is an encoding error on stdout."""
    # A closed standard descriptor would be reused by the next file that is opened.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    sys.stderr = io.TextIOWrapper(
        io.BufferedWriter(_LossyFile(2, "w", closefd=False)),
        encoding=getattr(sys.stderr, "encoding", "utf-8"),
        errors="backslashreplace",
        line_buffering=True,
    )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def discard_unwritable_output() -> None:
    """Otherwise Python would try to flush it on exit, and replace the exit code with 120."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
