"""Resuming a run by replaying it.

A seed fixes every step of a solve. So a checkpoint need hold only the state of each long loop, in
the order of the loops: run again, a solver skips what they had done and repeats the little between.
"""

import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from feynkac.core.archives import Archive
from feynkac.core.randomness import is_key, unwrap_key

SECONDS_BETWEEN_WRITES = 1.0
WRITING_SHARE = 0.03
"""Of the run's time, at most."""


class Entry(NamedTuple):
    """A loop's state, a pytree of arrays, after `done` turns."""

    label: str
    done: int = 0
    state: Any = None


class Journal:
    """The entries of one run. `write`, if given, is called now and then as they grow."""

    def __init__(
        self, entries: list[Entry], write: Callable[[Journal], None] | None = None
    ) -> None:
        self.entries, self._write, self._position = entries, write, 0
        self._due = time.monotonic() + SECONDS_BETWEEN_WRITES

    @classmethod
    def entries_of(cls, archive: Archive) -> list[Entry]:
        """The entries that `packed` put into an archive."""
        return [
            Entry(label, done, [archive.arrays[f"loop/{index}/{k}"] for k in range(count)])
            for index, (label, done, count) in enumerate(archive.header["loops"])
        ]

    def packed(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The header and the arrays of a checkpoint."""
        loops, arrays = [], dict[str, np.ndarray]()
        for index, (label, done, state) in enumerate(self.entries):
            leaves = jax.tree.leaves(state)
            loops.append((label, done, len(leaves)))
            arrays |= {f"loop/{index}/{k}": unwrap_key(leaf) for k, leaf in enumerate(leaves)}
        return {"loops": loops}, arrays

    def next_slot(self, label: str) -> Slot:
        """The place of the next loop. If the run has taken another course, the rest is dropped."""
        slot = Slot(self, self._position, label)
        self._position += 1
        if slot.index >= len(self.entries) or self.entries[slot.index].label != label:
            slot.discard()
        return slot

    def write_if_due(self) -> None:
        """Writing takes a bounded share of the time, however large the journal."""
        if self._write is not None and (started := time.monotonic()) >= self._due:
            self._write(self)
            spent = time.monotonic() - started
            self._due = started + max(SECONDS_BETWEEN_WRITES, spent / WRITING_SHARE)


class Slot(NamedTuple):
    """One loop's place in a journal."""

    journal: Journal
    index: int
    label: str

    @property
    def done(self) -> int:
        """How many turns were kept."""
        return self.journal.entries[self.index].done

    def recall(self, like: Any) -> Any:
        """The kept state as NumPy arrays, in the structure of `like`."""
        leaves = jax.tree.leaves(self.journal.entries[self.index].state)
        state = jax.tree.unflatten(jax.tree.structure(like), list(map(unwrap_key, leaves)))
        return jax.tree.map(_restore_key, like, state)

    def keep(self, done: int, state: Any) -> None:
        """Note the loop's state, which must not be changed afterwards."""
        self.journal.entries[self.index] = Entry(self.label, done, state)
        self.journal.write_if_due()

    def discard(self) -> None:
        """Forget this loop and all that followed it."""
        self.journal.entries[self.index :] = [Entry(self.label)]


def _restore_key(like: Any, data: np.ndarray) -> Any:
    if is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(data), impl=jax.random.key_impl(like))
    return data


_JOURNAL: ContextVar[Journal | None] = ContextVar("journal", default=None)


@contextmanager
def journalled(journal: Journal | None) -> Generator[None]:
    """Let the loops of this thread use `journal`."""
    token = _JOURNAL.set(journal)
    try:
        yield
    finally:
        _JOURNAL.reset(token)


@contextmanager
def resumable(label: str) -> Generator[Slot]:
    """The slot of a loop, which must draw nothing from a generator that later code shares.

    Loops inside it keep nothing.
    """
    slot = (_JOURNAL.get() or Journal([])).next_slot(label)
    with journalled(None):
        yield slot
