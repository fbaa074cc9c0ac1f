"""The files that a command names, opened by its flags and by what its model remembers."""

import shlex
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pyod_context.cli.messages import traced
from pyod_context.reading.data import Data, opened
from pyod_context.reading.options import NAMES
from pyod_context.table.errors import CellError

_AS_WRITTEN = "sep", "decimal", "thousands"
"""A file of verdicts is mostly one that `score` wrote, which is like its input in these alone."""

_OF_LOGS = "pattern", "records", "year", "sheet"


@contextmanager
def with_files(
    options: Namespace, remembered: Mapping[str, Any] | None = None
) -> Iterator[Namespace]:
    """The options, with `Data` for their paths. An error about a cell gets its file and line."""
    given = {name: value for name in NAMES if (value := getattr(options, name)) is not None}
    files = dict[str, Data]()
    with ExitStack() as stack:
        if options.data:
            data = opened(options.data, given, remembered, quiet=options.quiet)
            files["data"] = stack.enter_context(data)
        if paths := getattr(options, "verdicts", None):
            marks = {n: value for n, value in (remembered or {}).items() if n in _AS_WRITTEN}
            own = _of_a_table(given, paths[0]) if options.data else given
            data = opened(paths, own, marks | {"format": "csv"}, quiet=options.quiet)
            files["verdicts"] = stack.enter_context(data)
        try:
            yield Namespace(**vars(options) | files)
        except CellError as error:
            raise ValueError(traced(error, files.values()) + _recalled(files, given)) from None
        except ValueError as error:
            if recalled := _recalled(files, given):
                raise ValueError(f"{error}{recalled}") from None
            raise


def _recalled(files: Mapping[str, Data], given: Mapping[str, Any]) -> str:
    """The flags that the user did not type, and which may not suit these files."""
    data = files.get("data")
    own = data.options.to_remember(data.kind) if data else {}
    told = {name: value for name, value in own.items() if name not in (*given, "format", "year")}
    flags = " ".join(f"--{n.replace('_', '-')} {shlex.quote(str(v))}" for n, v in told.items())
    return f" (fit was told {flags}. For other files, give other values.)" * bool(flags)


def _of_a_table(given: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """A raw log has no column of verdicts, so its flags are not meant for them."""
    is_table = given.get("format", "csv").startswith(
        ("csv", "json", "parquet", path.suffix[1:] or "csv")
    )
    return {n: v for n, v in given.items() if n not in _OF_LOGS and (is_table or n != "format")}
