from pathlib import Path

import pytest

from pyg_merge.segment.atomic import write_atomically


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "result"
    path.write_bytes(b"old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*result"):
        write_atomically(path, b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_a_folder_that_has_been_moved_aside_comes_back(tmp_path, monkeypatch, error):
    def fail(*_):
        raise error

    write_atomically(path := tmp_path / "result", {"0/chunk": b"old"})
    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(error):
        write_atomically(path, {"0/chunk": b"new"})
    assert list(tmp_path.iterdir()) == [path]
    assert (path / "0/chunk").read_bytes() == b"old"
