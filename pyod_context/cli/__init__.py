"""The `pyod-context` command. Only `fit` and `update` import torch or pyod."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence

import pyarrow as pa

from pyod_context.cli.arguments import parser
from pyod_context.cli.messages import complain, out_of_memory

_INTERRUPTED, _PIPE_CLOSED = 130, 141
"""The statuses that a shell gives a program which such a signal ends."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status. Each error or warning is one line."""
    arguments = parser().parse_args(argv)
    warned: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        # A stream repeats a warning with each batch, and only its example differs.
        subject = str(message).partition(", such as")[0]
        if subject not in warned:
            warned.add(subject)
            complain("warning", message)

    # As an exception, so that a half-written file is removed on the way out.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = show
            arguments.run(arguments)
            sys.stdout.flush()
    except KeyboardInterrupt:
        complain("error", "interrupted")
        return _INTERRUPTED
    except BrokenPipeError:  # A reader such as head has had enough. Python would flush once more.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except MemoryError as error:
        complain("error", out_of_memory(error, arguments))
        return 1
    except (ImportError, OSError, RuntimeError, TypeError, ValueError, pa.ArrowException) as error:
        complain("error", error)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0
