"""Rewrite the library's errors and warnings for the command line.

The library speaks of Python parameters and DataFrame rows. `main` and the commands use these
functions to speak of flags, files and lines instead.
"""

import ast
import re
import shlex
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from pyod_context.tables.errors import CellError
from pyod_context.tables.reading.cells import NumberFormat
from pyod_context.tables.reading.data import Data

_NAME = r"""(?:'(?:[^'\\]|\\.)*'|"[^"]*"|\d+)"""
"""Matches the `repr` of a column name: a quoted string or an integer."""

_FLAGS = (
    "categorical|numeric|ignore|text|time|time_format|encoding|pattern|records|sheet|skip_rows|year"
)
_HINT_FOR_PANDAS = re.compile(r"Read the file with .*?'\. ")
_PARAMETER = re.compile(rf"\b({_FLAGS})=(?!\w)(?:\[({_NAME})\]|\{{({_NAME}: {_NAME})\}})?")
"""Matches a parameter in a message, such as `time=`, `ignore=['id']` or `time_format={'t': 's'}`.
It does not match `year=2020`, which is the user's own text, such as a quoted URL.
"""


def print_message(level: str, message: object) -> None:
    """Print an error or a warning to standard error, as one line."""
    print(f"pyod-context: {level}: {with_flags(message)}", file=sys.stderr)


def with_flags(message: object) -> str:
    """Return a message as one line, with the library's parameters spelled as flags."""
    return " ".join(_PARAMETER.sub(_as_flag, str(message)).splitlines())


def describe_cell_error(error: CellError, inputs: Iterable[Data]) -> str:
    """Return the error's message with its file and line, and any flags that would read the cell."""
    with warnings.catch_warnings(action="ignore"):  # Reading again would repeat the warnings.
        location = next(filter(None, (data.locate(error) for data in inputs)), None)
    text = f"{location}: {error.args[0]}" if location else error.args[0]
    text = _HINT_FOR_PANDAS.sub("", text)
    if " holds numbers" in text and (formats := NumberFormat.candidates(error.others)):
        text += f" To read them as they are written, pass {' or '.join(map(str, formats))}"
    return text


def out_of_memory(error: MemoryError, options: Namespace) -> str:
    """Return a message that names the command's inputs, since a MemoryError is often empty."""
    given = vars(options)
    files = [*(given.get("data") or ()), *(given.get("verdicts") or ())]
    files += [given[name] for name in ("model", "detector") if isinstance(given.get(name), Path)]
    detail = f" ({error})" if error.args else ""
    return (
        f"There is not enough memory for {', '.join(map(str, files))}{detail}. No file was "
        "changed. Give the job more memory, or fewer rows at a time."
    )


def _as_flag(match: re.Match[str]) -> str:
    """Rewrite a match of `_PARAMETER`, so that `ignore=['id']` becomes `--ignore id`."""
    flag = f"--{match[1].replace('_', '-')}"
    if match[3]:
        [(name, format)] = ast.literal_eval(f"{{{match[3]}}}").items()
        return f"{flag} {shlex.quote(f'{name}={format}')}"
    return f"{flag} {shlex.quote(str(ast.literal_eval(match[2])))}" if match[2] else flag
