"""The file format: one safetensors file of named arrays, with versioned JSON in its header.

Importing this module does not load JAX.
"""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from feynkac.core.errors import OutputError, ProblemError

FORMAT = 1
_KEY = "feynkac"
_EXISTS = "{} exists; choose another name, or give --overwrite (overwrite=True)"

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Archive:
    """`content` names what the file is, such as "solution" or "checkpoint"."""

    content: str
    header: dict[str, Any]
    arrays: Mapping[str, np.ndarray]

    def write(self, path: Place, overwrite: bool) -> None:
        """Write the whole file or nothing."""
        arrays = {name: np.array(array, order="C") for name, array in self.arrays.items()}
        header = json.dumps(self.header, allow_nan=False)
        metadata = {_KEY: self.content, "format": str(FORMAT), "header": header}
        metadata["sha256"] = _digest(header, arrays)
        write_atomically(path, safetensors.numpy.save(arrays, metadata), overwrite)

    @classmethod
    def read(cls, path: Place, content: str) -> Archive:
        """The archive at `path`, which is refused unless it is whole and holds this `content`."""
        try:
            Path(path).open("rb").close()
            with safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                _check_metadata(path, metadata, content)
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except OSError as error:
            raise ProblemError(f"cannot read {path}: {error.strerror or error}") from None
        except (SafetensorError, TypeError) as error:
            raise ProblemError(f"{path} is truncated, or is no saved {content}: {error}") from None
        if metadata.get("sha256") != _digest(metadata.get("header", ""), arrays):
            raise ProblemError(f"{path} is damaged: its contents do not match their checksum")
        return cls(content, json.loads(metadata["header"]), arrays)


def _check_metadata(path: Place, metadata: Mapping[str, str], content: str) -> None:
    if _KEY not in metadata:
        raise ProblemError(f"{path} was not saved by feynkac")
    if metadata.get("format") != str(FORMAT):
        raise ProblemError(
            f"{path} has format {metadata.get('format')}, which is newer than this release's, "
            f"{FORMAT}. Upgrade feynkac"
        )
    if metadata[_KEY] != content:
        raise ProblemError(f"{path} holds a {metadata[_KEY]}, not a {content}")


def _digest(header: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def check_writable(path: Place, overwrite: bool) -> None:
    """Refuse a path that a later write would refuse, before any work is spent."""
    if not isinstance(path, str | os.PathLike):
        raise ProblemError(f"path must be a file's name; got {path!r}")
    directory = Path(path).parent
    if not (os.path.isdir(directory) and os.access(directory, os.W_OK)):  # noqa: PTH112
        raise OutputError(f"cannot write {path}: directory {directory} is missing or not writable")
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113
        raise OutputError(f"cannot write {path}: it is not a plain file")
    if os.path.lexists(path) and not overwrite:
        raise OutputError(_EXISTS.format(path))


def write_atomically(path: Place, data: bytes, overwrite: bool) -> None:
    """At every moment, `path` holds either what it held before or all of `data`.

    Without `overwrite`, a file that another process creates in the meantime is not replaced.
    """
    check_writable(path, overwrite)
    target = Path(path).resolve() if overwrite else Path(path)
    temporary = target.with_name(f".feynkac-{secrets.token_hex(6)}.partial")
    try:
        try:
            with temporary.open("xb") as file:
                if overwrite and target.exists():
                    shutil.copymode(target, temporary)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if overwrite:
                temporary.replace(target)
            else:
                _link_exclusively(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)
    except FileExistsError:
        raise OutputError(_EXISTS.format(path)) from None
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from None


def _link_exclusively(source: Path, target: Path) -> None:
    """Give `source` the name `target`, or raise `FileExistsError`."""
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:  # FAT and some network file systems have no hard links: reserve the name.
        target.touch(exist_ok=False)
        try:
            source.replace(target)
        except OSError:
            target.unlink()
            raise
