"""Write files so that a full disk, a kill or a second job loses nothing.

NumPy .npz files, which are read whole or refused, and never saved over another job's work.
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
"""For another job's lock. That outlasts a write, and a job behind a server does not hang."""

_held: ContextVar[frozenset[Path]] = ContextVar("held", default=frozenset())
_together: ContextVar[list[ExitStack] | None] = ContextVar("together", default=None)


def check_writable(path: str | os.PathLike[str]) -> None:
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {path}: it is not a regular file.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the folder {target.parent} is read-only.")


@contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """Keep other jobs from writing `path`. The block itself may, as may its asyncio tasks."""
    check_writable(path)
    name = _beside(path, "lock")
    if name in _held.get():
        yield
        return
    from filelock import FileLock, Timeout  # An install that only scores may lack it.

    with ExitStack() as stack:
        try:
            with _naming(path):
                stack.enter_context(FileLock(name, _SECONDS_TO_WAIT))
        except Timeout:
            raise TimeoutError(f"{path} is in use by another job. Run this one after it.") from None
        _held.set(_held.get() | {name})
        try:
            yield
        finally:
            _held.set(_held.get() - {name})
            with suppress(OSError):
                name.unlink()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` only if the block completes."""
    with ExitStack() as stack:
        scratch = stack.enter_context(_staged(path))
        with _naming(path):
            yield scratch
            _sync(scratch, os.O_RDWR)
        if (later := _together.get()) is not None:
            later.append(stack.pop_all())


@contextmanager
def together() -> Iterator[None]:
    """No file of the block is replaced until all are written. They then are, in their order."""
    token = _together.set(written := list[ExitStack]())
    with ExitStack() as stack:
        try:
            yield
        finally:
            _together.reset(token)
            for file in reversed(written):
                stack.enter_context(file)


@contextmanager
def refusing_damage(subject: object) -> Iterator[None]:
    """While stored parts are put together. One that is absent or misshapen may raise anything."""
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


@contextmanager
def _staged(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A killed job's scratch file has the same name, so the next one clears it away."""
    target, scratch = Path(path).resolve(), _beside(path, "partial")
    with locked(path):
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
        try:
            with _naming(path):
                scratch.unlink(missing_ok=True)
                scratch.touch(0o666 if mode is None else mode | stat.S_IWUSR, exist_ok=False)
            yield scratch
            with _naming(path):
                if mode is not None:
                    scratch.chmod(mode)
                scratch.replace(target)
            with suppress(OSError):  # Not every file system can sync a folder.
                _sync(target.parent, os.O_RDONLY)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """A full disk's error names no file, and another's would name the scratch file."""
    try:
        yield
    except OSError as error:
        hidden = str(_beside(path, ""))
        if error.errno and str(error.filename or hidden).startswith(hidden):
            raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from None
        raise


def _beside(path: str | os.PathLike[str], ending: str) -> Path:
    target = Path(path).resolve()
    return target.with_name(f".{target.name}.{ending}")


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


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
"""What reading a damaged archive raises."""

_COUNT_FROM_END = 12
"""A zip file without a comment gives its number of members in two bytes, so far from its end."""


class Origin(NamedTuple):
    """The file that something was last read from or written to, and its members' checksums."""

    path: Path
    checksums: tuple[int, ...]

    @classmethod
    def of(cls, path: str | os.PathLike[str], archive: ZipFile) -> "Origin":
        return cls(Path(path).resolve(), tuple(member.CRC for member in archive.infolist()))


def read_archive(path: str | os.PathLike[str]) -> tuple[dict[str, np.ndarray], Origin]:
    """A damaged header may hide the members after it, or the end of an array from its checksum."""
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                file.seek(-_COUNT_FROM_END, os.SEEK_END)
                n_members, members = int.from_bytes(file.read(2), "little"), archive.zip
                assert members
                if n_members != min(len(set(archive.files)), 2**16 - 1) or members.testzip():
                    raise BadZipFile
                return dict(archive), Origin.of(path, members)
        except OSError as error:  # Such as a seek to before the start.
            raise BadZipFile from error


def write_archive(
    path: str | os.PathLike[str], arrays: Mapping[str, Any], origin: Origin | None
) -> Origin:
    """Whole or not at all. If `path` is the `origin`, no other job may have written it since."""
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
