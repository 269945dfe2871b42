"""A command's part in a job of several processes."""

from typing import Any

import typer


def join(distributed: bool, *address: Any) -> None:
    """Connect to the job's other processes, if any option asks for that."""
    if distributed or any(part is not None for part in address):
        from feynkac.core.devices import connect

        connect(*address)


def exit_unless_first() -> None:
    """Of a job's processes, only the first reports."""
    from feynkac.core.devices import is_first

    if not is_first():
        raise typer.Exit
