import shlex
import signal
import tempfile

import pytest
from typer.testing import CliRunner

from feynkac.cli.commands import app


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    """Run a command line in this process, in `tmp_path`, with its own temporary directory."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    # A background job starts with SIGINT ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    signal.signal(signal.SIGINT, previous)
