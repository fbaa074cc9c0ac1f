"""The library's errors and warnings in a command's terms: flags, files and lines."""

import ast
import re
import shlex
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from pyod_context.tables.errors import CellError
from pyod_context.tables.reading.cells import Marks
from pyod_context.tables.reading.data import Data

_NAME = r"""(?:'(?:[^'\\]|\\.)*'|"[^"]*"|\d+)"""
_FLAGS = "categorical|numeric|ignore|text|time|time_format"
_HINT_FOR_PANDAS = re.compile(r"Read the file with .*?'\. ")
_PARAMETER = re.compile(rf"\b({_FLAGS})=(?:\[({_NAME})\]|\{{({_NAME}: {_NAME})\}})?")


def complain(level: str, message: object) -> None:
    print(f"pyod-context: {level}: {with_flags(message)}", file=sys.stderr)


def with_flags(message: object) -> str:
    """As one line, with the library's parameters spelled as flags."""
    return " ".join(_PARAMETER.sub(_as_flag, str(message)).splitlines())


def traced(error: CellError, inputs: Iterable[Data]) -> str:
    """With its file and line, and any flags under which its column's cells are numbers."""
    with warnings.catch_warnings(action="ignore"):
        place = next(filter(None, (data.place_of(error) for data in inputs)), None)
    text = f"{place}: {error.args[0]}" if place else error.args[0]
    text = _HINT_FOR_PANDAS.sub("", text)
    if " holds numbers" in text and (options := Marks.that_read(error.others)):
        text += f" To read them as they are written, pass {' or '.join(map(str, options))}"
    return text


def out_of_memory(error: MemoryError, options: Namespace) -> str:
    """The error itself is often empty."""
    given = vars(options)
    files = [*(given.get("data") or ()), *(given.get("verdicts") or ())]
    files += [given[name] for name in ("model", "detector") if isinstance(given.get(name), Path)]
    detail = f" ({error})" if error.args else ""
    return (
        f"There is not enough memory for {', '.join(map(str, files))}{detail}. No file was "
        "changed. Give the job more memory, or fewer rows at a time."
    )


def _as_flag(match: re.Match[str]) -> str:
    flag = f"--{match[1].replace('_', '-')}"
    if match[3]:
        [(name, format)] = ast.literal_eval(f"{{{match[3]}}}").items()
        return f"{flag} {shlex.quote(f'{name}={format}')}"
    return f"{flag} {shlex.quote(str(ast.literal_eval(match[2])))}" if match[2] else flag
