"""The `pyod-context` command. Only `fit` and `update` import torch or pyod."""

import re
import signal
import sys
import warnings
from collections.abc import Sequence

import pyarrow as pa

from pyod_context.cli.arguments import parser

_PARAMETER = re.compile(r"\b(categorical|numeric|ignore|time)=(?:\[(.*?)\])?")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status. Each error or warning is one line."""
    arguments = parser().parse_args(argv)
    warned: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        # A stream repeats a warning with each batch, and only its example differs.
        subject = str(message).partition(", such as")[0]
        if subject not in warned:
            warned.add(subject)
            _complain("warning", message)

    # As an exception, so that a half-written file is removed on the way out.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = show
            arguments.run(arguments)
    except KeyboardInterrupt:
        _complain("error", "interrupted")
        return 130
    except (
        ImportError,
        MemoryError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
        pa.ArrowException,
    ) as error:
        _complain("error", error)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _complain(level: str, message: object) -> None:
    """Print one line, with the library's parameters spelled as flags."""
    text = _PARAMETER.sub(lambda match: f"--{match[1]} {match[2] or ''}".strip(), str(message))
    if re.search(r"\d,\d+\S*' is not one", text):
        text += " For decimal commas, pass --decimal ,"
    print(f"pyod-context: {level}: {' '.join(text.split())}", file=sys.stderr)
