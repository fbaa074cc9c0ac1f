"""Write files so that a full disk, a killed process or a concurrent job loses no data.

`replacing` writes to a hidden scratch file under a lock, and then renames it over the target.
`together` delays those renames until several files are all written. `read_archive` and
`write_archive` handle the NumPy .npz files of saved detectors and streams: a damaged archive is
refused, and another job's changes are never overwritten.
"""

import os
import stat
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np

_SECONDS_TO_WAIT = 10
"""How long to wait for another job's lock. This outlasts a write, but a job does not hang behind a
server that keeps the lock.
"""

UNREADABLE = (
    BadZipFile,
    EOFError,
    KeyError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
    zlib.error,
)
"""The exceptions that reading a damaged archive may raise."""

_MEMBER_COUNT_OFFSET = 12
"""The offset in bytes of the two-byte member count from the end of a zip file with no comment."""

_held_locks: ContextVar[frozenset[Path]] = ContextVar("held", default=frozenset())
_pending_replacements: ContextVar[list[ExitStack] | None] = ContextVar("together", default=None)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise an error that names the cause if no regular file can be written at `path`."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {path}: it is not a regular file.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the folder {target.parent} is read-only.")


@contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """Hold a lock that keeps other jobs from writing `path`.

    The lock is reentrant: the block itself may write the file, as may asyncio tasks that it starts.
    """
    check_writable(path)
    lock_path = _hidden_sibling(path, "lock")
    if lock_path in _held_locks.get():
        yield
        return
    from filelock import FileLock, Timeout  # An install that only scores may lack it.

    with ExitStack() as stack:
        try:
            with _errors_naming(path):
                stack.enter_context(FileLock(lock_path, _SECONDS_TO_WAIT))
        except Timeout:
            raise TimeoutError(f"{path} is in use by another job. Run this one after it.") from None
        _held_locks.set(_held_locks.get() | {lock_path})
        try:
            yield
        finally:
            _held_locks.set(_held_locks.get() - {lock_path})
            with suppress(OSError):
                lock_path.unlink()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path to write to, which replaces `path` only if the block completes."""
    with ExitStack() as stack:
        scratch = stack.enter_context(_staged(path))
        with _errors_naming(path):
            yield scratch
            _sync(scratch, os.O_RDWR)
        pending = _pending_replacements.get()
        if pending is not None:
            pending.append(stack.pop_all())


@contextmanager
def together() -> Iterator[None]:
    """Delay every `replacing` in the block until the block completes.

    The files are then replaced in the order in which they were written. If the block raises, none
    is.
    """
    written: list[ExitStack] = []
    token = _pending_replacements.set(written)
    with ExitStack() as stack:
        try:
            yield
        finally:
            _pending_replacements.reset(token)
            for file in reversed(written):
                stack.enter_context(file)


@contextmanager
def reporting_damage(subject: object) -> Iterator[None]:
    """Report errors in the block as a ValueError which says that `subject` is damaged.

    Use it while rebuilding stored objects, where a missing or misshapen part may raise almost any
    exception.
    """
    try:
        yield
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
        zlib.error,
    ) as error:
        raise ValueError(f"{subject} is damaged: {type(error).__name__}: {error}") from None


class Origin(NamedTuple):
    """The file that an object was last read from or written to, with its members' checksums.

    If the checksums on disk differ from these, another job has written the file since.
    """

    path: Path
    checksums: tuple[int, ...]

    @classmethod
    def of(cls, path: str | os.PathLike[str], archive: ZipFile) -> "Origin":
        return cls(Path(path).resolve(), tuple(member.CRC for member in archive.infolist()))


def read_archive(path: str | os.PathLike[str]) -> tuple[dict[str, np.ndarray], Origin]:
    """Return all arrays of an .npz file and its `Origin`, or raise one of `UNREADABLE`.

    The member count and all checksums are verified first. A damaged header could otherwise hide the
    members after it, or end an array early so that its checksum is never tested.
    """
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                file.seek(-_MEMBER_COUNT_OFFSET, os.SEEK_END)
                n_members = int.from_bytes(file.read(2), "little")
                members = archive.zip
                assert members
                if n_members != min(len(set(archive.files)), 2**16 - 1) or members.testzip():
                    raise BadZipFile
                return dict(archive), Origin.of(path, members)
        except OSError as error:  # Such as a seek to before the start.
            raise BadZipFile from error


def write_archive(
    path: str | os.PathLike[str], arrays: Mapping[str, Any], origin: Origin | None
) -> Origin:
    """Write `arrays` atomically as an .npz file, and return its `Origin` (path and checksums).

    Raise FileExistsError if `path` is the file of `origin` and another job has written it since.
    """
    with replacing(path) as scratch:
        if origin and origin.path == Path(path).resolve():
            with suppress(FileNotFoundError, BadZipFile), ZipFile(path) as present:
                if Origin.of(path, present) != origin:
                    raise FileExistsError(
                        f"Another job has written {path} since this one read it, and its work "
                        "would be lost. Start again from that file, or save under another name."
                    )
        with scratch.open("wb") as file:
            np.savez(file, **arrays)
        with ZipFile(scratch) as written:
            return Origin.of(path, written)


@contextmanager
def _staged(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Lock `path`, yield an empty scratch file, and on success rename that file to `path`.

    An existing file's permissions are kept. The scratch file always has the same name, so the next
    job removes one that a killed job left behind.
    """
    target = Path(path).resolve()
    scratch = _hidden_sibling(path, "partial")
    with locked(path):
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
        try:
            with _errors_naming(path):
                scratch.unlink(missing_ok=True)
                scratch.touch(0o666 if mode is None else mode | stat.S_IWUSR, exist_ok=False)
            yield scratch
            with _errors_naming(path):
                if mode is not None:
                    scratch.chmod(mode)
                scratch.replace(target)
            with suppress(OSError):  # Not every file system can sync a folder.
                _sync(target.parent, os.O_RDONLY)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def _errors_naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Make an OSError name `path` if it names no file (a full disk) or one of our hidden files."""
    try:
        yield
    except OSError as error:
        hidden = str(_hidden_sibling(path, ""))
        if error.errno and str(error.filename or hidden).startswith(hidden):
            raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from None
        raise


def _hidden_sibling(path: str | os.PathLike[str], ending: str) -> Path:
    target = Path(path).resolve()
    return target.with_name(f".{target.name}.{ending}")


def _sync(path: Path, flags: int) -> None:
    """Flush a file or folder to disk."""
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
