"""NumPy .npz files, which are read whole or refused, and never saved over another job's work."""

import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np

from pyod_context.runtime.files import replacing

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
