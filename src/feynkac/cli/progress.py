"""Progress on standard error: a moving bar on a terminal, and a few log lines elsewhere."""

import sys
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager

from feynkac.core.history import Record, print_diagnostic

_SECONDS_BETWEEN_LINES = 10.0


class _Log:
    """Writes a line as each stage ends, and now and then within a long one."""

    def __init__(self) -> None:
        self._written = time.monotonic()

    def __call__(self, record: Record) -> None:
        if record.fraction >= 1 or time.monotonic() - self._written > _SECONDS_BETWEEN_LINES:
            print_diagnostic(record)
            self._written = time.monotonic()


@contextmanager
def show_progress(description: str = "starting") -> Generator[Callable[[Record], None]]:
    """A `progress` function for `solve`."""
    if sys.stderr is None or sys.stderr.closed or not sys.stderr.isatty():
        yield _Log()
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    with Progress(
        SpinnerColumn(),
        TimeElapsedColumn(),
        BarColumn(bar_width=16),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=5,
        redirect_stdout=False,
    ) as display:
        task = display.add_task(description, total=1)
        # Rich stops the clock and the spinner for good once a task is complete.
        yield lambda record: display.update(
            task, description=str(record), completed=min(record.fraction, 0.999)
        )
