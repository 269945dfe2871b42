"""Standard output, error messages and exit codes. No failure here discards a finished result."""

import os
import sys
import warnings
from collections.abc import Generator
from contextlib import contextmanager

import typer

from feynkac.core.errors import (
    DivergenceError,
    PeerError,
    ProblemError,
    describe_error,
)
from feynkac.core.history import print_diagnostic
from feynkac.core.interrupts import defer_interrupt
from feynkac.report.summary import Report
lazy from feynkac.core.output_files import OutputFile, Writer

FAILED, BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 1, 2, 3, 130


@contextmanager
def exit_on_error() -> Generator[None]:
    """Turn a refusal or a divergence into one line on stderr, and its exit code."""
    try:
        yield
    except (ProblemError, DivergenceError) as error:
        print_diagnostic(f"error: {error}")
        raise typer.Exit(BAD_INPUT if isinstance(error, ProblemError) else FAILED) from None
    except PeerError as error:
        print_diagnostic(f"error: {error}")
        os._exit(FAILED)  # A normal exit would wait for the process that has stopped.
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None


@contextmanager
def collect_warnings() -> Generator[None]:
    """Print each distinct warning as one line after the block, when no progress bar is shown."""
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", UserWarning)
        try:
            yield
        finally:
            for message in dict.fromkeys(str(warning.message) for warning in raised):
                print_diagnostic(f"warning: {message}")


def write_stdout(text: str) -> None:
    """Write and flush. Raises `OSError` if standard output is closed or full."""
    if sys.stdout is None or sys.stdout.closed:
        raise OSError("it is closed")
    sys.stdout.write(text)
    sys.stdout.flush()


class CommandOutput:
    """Delivers a command's results, and records the failures that follow them."""

    def __init__(self, as_json: bool = False) -> None:
        self.as_json = as_json
        self.failures: list[str] = []
        self.exit_code = 0

    @property
    def is_interrupted(self) -> bool:
        """Whether Ctrl-C was pressed."""
        return self.exit_code == INTERRUPTED

    def record_failure(self, message: str, exit_code: int = FAILED) -> None:
        """Print `message`. The first failure sets the exit code, unless Ctrl-C follows."""
        if message not in self.failures:
            print_diagnostic(f"error: {message}")
            self.failures.append(message)
        if not self.exit_code or exit_code == INTERRUPTED:
            self.exit_code = exit_code

    @contextmanager
    def catch_failure(self, task: str, refusal_code: int = FAILED) -> Generator[None]:
        """Record any exception, and continue after the block. `task` follows "cannot"."""
        try:
            yield
        except KeyboardInterrupt:
            self.record_failure(f"cannot {task}: interrupted", INTERRUPTED)
        except Exception as error:
            exit_code = refusal_code if isinstance(error, ProblemError) else FAILED
            self.record_failure(f"cannot {task}: {describe_error(error)}", exit_code)

    @contextmanager
    def defer_interrupt(self) -> Generator[None]:
        """Finish the block despite a Ctrl-C, and then record that."""
        try:
            with defer_interrupt():
                yield
        except KeyboardInterrupt:
            self.record_failure("interrupted", INTERRUPTED)

    def print_text(self, text: str) -> None:
        """To standard output or, if that fails, to standard error."""
        try:
            write_stdout(f"{text}\n")
        except OSError as error:
            self.record_failure(f"cannot write to standard output: {error.strerror or error}")
            print_diagnostic(text)

    def print_report(self, report: Report) -> None:
        """As text or as JSON."""
        self.print_text(report.json() if self.as_json else report.text())

    def write_file(self, file: OutputFile, writer: Writer) -> bool:
        """Return whether the content was written, to `file` or to a recovery file."""
        with self.catch_failure(f"save {file}"):
            if message := file.write_or_redirect(writer):
                self.record_failure(message)
            return True
        return False

    def raise_exit(self, converged: bool = True) -> None:
        """End the command with its exit code, if that is not zero."""
        if exit_code := self.exit_code or (0 if converged else NOT_CONVERGED):
            raise typer.Exit(exit_code)
