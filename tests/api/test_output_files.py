"""No file is replaced without `overwrite`, even if it appears during the write."""

import errno
import os
import signal
from pathlib import Path

import pytest

from feynkac.core.archives import write_atomically
from feynkac.core.errors import OutputError
from feynkac.core.interrupts import defer_interrupt
from feynkac.core.output_files import OutputFile, create_bytes_writer


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_file_created_during_the_write_is_kept(tmp_path, monkeypatch, has_hard_links):
    def refuse_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse_link)
    write_atomically(tmp_path / "first", b"ours", overwrite=False)
    monkeypatch.setattr(os, "fsync", lambda _: (tmp_path / "second").write_bytes(b"theirs"))
    with pytest.raises(OutputError, match="exists"):
        write_atomically(tmp_path / "second", b"ours", overwrite=False)
    contents = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert contents == {"first": b"ours", "second": b"theirs"}


def test_an_output_file_replaces_and_removes_only_its_own_content(tmp_path):
    file = OutputFile(path := tmp_path / "table.csv")
    for data in (b"one", b"two"):
        file.write(create_bytes_writer(data))
    assert path.read_bytes() == b"two"
    write_atomically(path, b"theirs", overwrite=True)
    file.remove()
    assert "instead" in file.write_or_redirect(create_bytes_writer(b"three"))
    assert file.write_or_redirect(create_bytes_writer(b"four")) is None
    assert (path.read_bytes(), Path(file).read_bytes()) == (b"theirs", b"four")
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("signal_count", [1, 2])
def test_only_the_first_interrupt_is_deferred(request, signal_count):
    # A background job starts with SIGINT ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    reached = []
    with pytest.raises(KeyboardInterrupt), defer_interrupt():
        for index in range(signal_count):
            signal.raise_signal(signal.SIGINT)
            reached.append(index)
    assert reached == [0]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
