"""The `pyod-context` command. Only `audit`, `fit` and `update` import torch or pyod.

In reading order:

- `arguments`: the parser, with every flag and its help.
- `audit`, `fit`, `score`, `cases`, `report`, `update`, `drift`, `inspect` and `serve`: one module
  for each command. Its docstring is the --help text, and its `run` takes the parsed flags.
- `inputs`: opens a command's data, model and state.
- `writing`: writes tables as CSV, JSON Lines or Parquet.
- `messages`: rewrites the library's errors and warnings in terms of flags, files and lines.
"""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence

import pyarrow as pa

_INTERRUPTED = 130
"""The exit status that a shell reports for a program that SIGINT ended."""

_PIPE_CLOSED = 141
"""The exit status that a shell reports for a program that SIGPIPE ended."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status. Each error or warning is one line."""
    if argv is None:
        # The process is ours and its modules last until it ends, so the collector can skip them.
        gc.disable()
    from pyod_context.cli.arguments import parser
    from pyod_context.cli.messages import out_of_memory, print_message

    if argv is None:
        gc.freeze()
        gc.enable()
    arguments = parser().parse_args(argv)
    warned: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        # Show each warning once. Every batch may repeat it with a different example.
        subject = str(message).partition(", such as")[0]
        if subject not in warned:
            warned.add(subject)
            print_message("warning", message)

    # Raise SIGTERM as KeyboardInterrupt, so that a half-written file is removed on the way out.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = show
            arguments.run(arguments)
            sys.stdout.flush()
    except KeyboardInterrupt:
        print_message("error", "interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        # A reader such as head closed the pipe. Keep Python's flush at exit from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except MemoryError as error:
        print_message("error", out_of_memory(error, arguments))
        return 1
    except (ImportError, OSError, RuntimeError, TypeError, ValueError, pa.ArrowException) as error:
        print_message("error", error)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0
