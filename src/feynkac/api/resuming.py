"""Keeping a solve's work through an interruption: in memory, and in a checkpoint file."""

import dataclasses
import hashlib
import tempfile
import warnings
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import optax

import feynkac
from feynkac.core import devices
from feynkac.core.archives import Archive, Place, check_writable
from feynkac.core.checkpoints import Entry, Journal, journalled
from feynkac.core.errors import CheckpointError, ProblemError
from feynkac.core.functions import UserFunction
from feynkac.core.identity import Facts, facts_of, own_code, require_same
from feynkac.core.interrupts import defer_interrupt
from feynkac.core.options import Options
from feynkac.core.output_files import OutputFile

_FACT = "problem/"

_interrupted: list[Archive] = []
"""The last solve that Ctrl-C ended, if it had no checkpoint file."""


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """All that fixes a solve's result."""

    problem: Any
    method: Any
    options: Options
    warm_start: Any

    @cached_property
    def facts(self) -> Facts:
        return facts_of(self.problem)

    @cached_property
    def choices(self) -> dict[str, str]:
        options = vars(self.options) | {"method": self.method, "feynkac": feynkac.__version__}
        del options["progress"]
        for name, given in own_code(self.method).items():
            options[f"the {name}"] = _fingerprint(name, given, self.problem).hex()[:12]
        if self.warm_start is not None:
            history = getattr(self.warm_start, "history", ())
            # A loaded record holds its attributes in another order.
            course = repr([sorted(vars(record).items()) for record in history])
            options["warm_start"] = hashlib.sha256(course.encode()).hexdigest()[:12]
        return {name: str(value) for name, value in options.items()}

    def create_archive(
        self, content: str, header: dict[str, Any], arrays: dict[str, Any]
    ) -> Archive:
        """An archive that also records this job, for `require_match`."""
        facts = {_FACT + name: fact for name, fact in self.facts.items()}
        return Archive(content, header | {"choices": self.choices}, arrays | facts)

    def require_match(self, archive: Archive, source: str) -> None:
        """Refuse an archive that another job created, naming a difference."""
        saved = archive.header["choices"]
        for name in self.choices | saved:
            if self.choices.get(name) != saved.get(name):
                raise ProblemError(
                    f"{source} belongs to a run with {name} {saved.get(name)}, not "
                    f"{self.choices.get(name)}. Repeat that run, or choose another checkpoint"
                )
        arrays = archive.arrays
        facts = {n.removeprefix(_FACT): arrays[n] for n in arrays if n.startswith(_FACT)}
        require_same(facts, self.problem, source)


def _fingerprint(name: str, given: Any, problem: Any) -> bytes:
    """Of a method's optimiser, network or control variate, by the program that it traces."""

    def step(weights: Any) -> Any:
        update = optax.with_extra_args_support(given).update
        extras = {"value": weights.sum(), "grad": weights, "value_fn": jnp.sum}
        return update(weights, given.init(weights), weights, **extras)[0]

    function: Any
    shapes: Mapping[str, tuple[int, ...]]
    if name == "optimiser":
        function, shapes = step, {"weights": (2, 2)}
    elif not hasattr(problem, "dimension"):  # A market takes no other code, and will say so.
        return b""
    elif name == "control_variate":
        function = given if callable(given) else getattr(given, "value", given)
        shapes = {"t": (), "x": (problem.dimension,)}
    else:
        function, shapes = lambda x: given(x), {"x": (problem.dimension + 1,)}
    wrapped = UserFunction.of(name, tuple(shapes), function)
    return wrapped.frozen(problem.parameters, *shapes.values()).fingerprint


@contextmanager
def resume_job(job: Job, path: Place | None) -> Generator[None]:
    """Continue from the work at `path`, or from the last interrupted solve if it was this one."""
    file = path if path is None or isinstance(path, OutputFile) else OutputFile(path)
    has_warned = False

    def write(journal: Journal) -> None:
        nonlocal has_warned
        if file is None or not devices.is_first():
            return
        try:
            with defer_interrupt():  # Or the file could be written, but not recorded as owned.
                file.write(job.create_archive("checkpoint", *journal.packed()).write)
        except ProblemError as error:  # A full disk must not cost the solve as well.
            if not has_warned:
                has_warned = True
                warnings.warn(f"the checkpoint is out of date: {error}", stacklevel=1)

    with devices.together():
        journal = Journal(_read_memory(job) if file is None else _read_file(job, file), write)
        try:
            with journalled(journal):
                yield
        except KeyboardInterrupt:
            if file is None and devices.place()[1] == 1:
                _interrupted[:] = [job.create_archive("checkpoint", *journal.packed())]
            raise
        finally:
            if any(entry.done for entry in journal.entries):
                write(journal)


def pop_interrupted_checkpoint() -> Archive | None:
    """The checkpoint of the solve that Ctrl-C just ended, if that had no checkpoint file."""
    return _interrupted.pop() if _interrupted else None


def read_shared_archive(path: Place, content: str) -> Archive | None:
    """The archive at rank 0's `path`, or None. Inside `together`, every process must call this."""
    if devices.place()[1] == 1:
        return Archive.read(path, content) if Path(path).exists() else None
    # Processes must replay alike, whether or not they share a disk.
    exists = devices.is_first() and Path(path).is_file()
    data = devices.exchanged(Path(path).read_bytes() if exists else b"")[0]
    if not data:
        return None
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(directory, Path(path).name)
        copy.write_bytes(data)
        return Archive.read(copy, content)


def _read_memory(job: Job) -> list[Entry]:
    if not _interrupted:
        return []
    try:
        job.require_match(_interrupted[0], "")
    except ProblemError:
        return []
    return Journal.entries_of(_interrupted.pop())


def _read_file(job: Job, file: OutputFile) -> list[Entry]:
    if devices.is_first():
        check_writable(file.path, overwrite=True)
    try:
        if (archive := read_shared_archive(file.path, "checkpoint")) is None:
            return []
        job.require_match(archive, str(file))
    except ProblemError as error:
        raise CheckpointError(str(error)) from None
    file.adopt()
    return Journal.entries_of(archive)
