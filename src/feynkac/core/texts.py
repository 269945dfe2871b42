"""Users' text files. Importing this module loads neither JAX nor NumPy."""

from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from feynkac.core.errors import ProblemError

ENCODING_HINT = "If it has another encoding or is a workbook, save it as UTF-8 ('CSV UTF-8')"


@contextmanager
def open_text(path: Path) -> Generator[TextIO]:
    """Open a UTF-8 file. An invalid byte becomes U+FFFD, which no number or formula accepts."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            yield file
    except OSError as error:
        raise ProblemError(f"{path} cannot be read: {error.strerror}") from None


def read_text(path: Path, max_bytes: int) -> str:
    """Return the text of a UTF-8 file of at most `max_bytes` bytes."""
    if not path.is_file():
        raise ProblemError(f"there is no file {path}")
    if (size := path.stat().st_size) > max_bytes:
        raise ProblemError(f"{path} has {size:,} bytes; the limit is {max_bytes:,}")
    with open_text(path) as file:
        return file.read()
