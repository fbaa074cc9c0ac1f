import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pyod_context.storage import files
from pyod_context.storage.files import (
    UNREADABLE,
    locked,
    read_archive,
    replacing,
    together,
    write_archive,
)


def write(path, text, failure=None):
    with replacing(path) as scratch:
        scratch.write_text(text)
        if failure:
            raise failure


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), MemoryError(), OSError(errno.EIO, "")])
def test_files_are_replaced_together_or_not_at_all(failure, tmp_path):
    def write_both(text, failure=None):
        with together():
            write(tmp_path / "a", text)
            write(tmp_path / "b", text, failure)

    write_both("old")
    with pytest.raises(type(failure)):
        write_both("new", failure)
    assert texts(tmp_path) == {"a": "old", "b": "old"}


def test_a_full_disk_names_the_file(tmp_path):
    with pytest.raises(OSError, match=r"No space left on device: '.*/model\.onnx'"):
        write(tmp_path / "model.onnx", "", OSError(errno.ENOSPC, "Error writing bytes"))


def test_a_read_only_folder_is_named_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root may write anywhere.
    with pytest.raises(PermissionError, match=r"model\.onnx: the folder .* is read-only"):
        files.check_writable(tmp_path / "model.onnx")


@pytest.mark.skipif(os.name != "posix", reason="only there can a folder be synced")
def test_the_file_and_then_its_folder_are_synced(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    write(tmp_path / "a", "new")
    assert synced == [(tmp_path / "a").stat().st_ino, tmp_path.stat().st_ino]


def test_jobs_take_turns_and_leave_no_lock_behind(tmp_path):
    def add_one(_):
        with locked(path):
            count = int(path.read_text())
            time.sleep(0.001)
            write(path, str(count + 1))

    write(path := tmp_path / "count", "0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(24)))
    assert texts(tmp_path) == {"count": "24"}


def test_a_job_that_has_waited_in_vain_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_SECONDS_TO_WAIT", 0.1)
    with locked(tmp_path / "state"), ThreadPoolExecutor(1) as pool:
        error = pool.submit(write, tmp_path / "state", "new").exception()
    assert "state is in use by another job" in str(error)


def test_no_flipped_bit_of_an_archive_changes_what_is_read(tmp_path):
    arrays = {"keys": np.arange(3), "last": np.array(2.5), "more": np.ones((2, 2))}
    write_archive(path := tmp_path / "state", arrays, None)
    whole, n_refused = path.read_bytes(), 0
    for bit in range(8 * len(whole)):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        try:
            np.testing.assert_equal(read_archive(path)[0], arrays)
        except UNREADABLE:
            n_refused += 1
    assert n_refused > 4 * len(whole)
