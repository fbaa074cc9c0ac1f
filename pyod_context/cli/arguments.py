"""Build the parser for `main`, with every command and flag.

The help text is the reference for the command line. A command's description is its module's
docstring, which is printed as it is written, so its lines are wrapped for a terminal.
"""

import argparse
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import pyod_context
from pyod_context.cli import audit, cases, drift, fit, inspect, report, score, serve, update
from pyod_context.storage.names import NAMES
from pyod_context.tables.reading.files import FORMATS, parse_option
from pyod_context.tables.reading.json_files import WHOLE_DOCUMENT

_OVERVIEW = """\
input files:
  A name that ends in .jsonl, .ndjson or .json is read as JSON Lines, one that
  ends in .parquet or .pq as Parquet, and any other as CSV with a header. Logs,
  workbooks and JSON documents need --format, --pattern or --records. Text may
  be compressed as .gz, .zst, .bz2 or .lz4, but archives are refused. The
  documentation of pyod_context.read_table gives each format's rules and limits.

  Several files must share one format, and CSV files, workbooks and Parquet
  files must have the same columns. A folder is read at any depth, except for
  names that start with . or _. A pipe is first copied to a temporary file, so
  work starts when the pipe ends.

  A model remembers the input flags that fit was given, and applies them to
  later files of that format. A flag that you give again overrides them, and so
  does a file name that implies another format. --year is remembered as twelve
  months that start shortly before the end of training, and update advances it.
  After a fit on more than half a year of syslog, give --year again.

output files:
  A table is written as CSV, JSON Lines or Parquet, as its name implies, and
  text is compressed if the name says so. CSV is UTF-8, with the input's
  separator and decimal mark, and with lists as JSON. Text that a spreadsheet
  would run as a formula gets a leading apostrophe, which only --verdicts
  removes again. Cells from a text file stay text in JSON and Parquet output.
  A file is written whole or not at all, and never over an input.

errors:
  Each error or warning is one line on standard error. A line that cannot be
  read is an error that gives its file and number, and any flag that would fix
  it. In a log or in JSON Lines, a rare damaged line stays as a row with missing
  cells, with a warning. The exit status is 0 on success, 1 after an error, 2
  for wrong arguments, 130 if the command is interrupted, and 141 if its output
  pipe is closed.

Run pyod-context COMMAND --help for a command's description and flags."""

_DATA_HELP = "files or folders in one format, such as CSV, JSON Lines or Parquet; - reads a pipe"
_MODEL_HELP = "an ONNX file that fit, update or to_onnx wrote"
_QUEUE_HELP = "the HTML file to write; or a CSV, .jsonl or .parquet file, for the findings alone"
_TABLE_HELP = "the CSV, .jsonl or .parquet file to write; - writes CSV to standard output"

_JOB_STATE_HELP = (
    "for a model fitted with --time: a file that carries the event history from run to run. If it "
    "is missing, history starts from the end of training. It is saved only with the output. Input "
    "that has every event of the last run replaces that run, so a job can be repeated, and score "
    "and cases can share a state. Other events that were seen before keep their scores and are "
    "not counted again, with a warning. A second job on the same state waits ten seconds, and is "
    "then refused"
)
_SERVER_STATE_HELP = (
    "a file that carries the event history across restarts. It is created if it is missing, and "
    "saved at the start, every --save-every seconds, and on SIGTERM or SIGINT. No other job may "
    "use it meanwhile"
)
_INPUT_FLAGS = {
    "format": (
        "NAME",
        f"one of {', '.join(FORMATS)}. For a compressed pipe, add a suffix, as in csv.gz "
        "(default: from the file's name)",
    ),
    "pattern": (
        "REGEX",
        "read any other log with a Python regular expression that matches a whole line. Its named "
        "groups are the columns. A stack trace joins the last one, if that takes any text",
    ),
    "records": (
        "NAME",
        "read the list of this name in a JSON document, such as Records or hits.hits. Give . or no "
        "name if the document is itself the list",
    ),
    "year": ("YEAR", "the year of the earliest line, for syslog times that have none"),
    "sheet": ("NAME", "the sheet to read, with --format xlsx (default: the first)"),
    "sep": ("CHAR", "the separator of CSV cells, such as ';' or tab (default: a comma)"),
    "decimal": ("CHAR", "the decimal mark: a point (the default) or a comma"),
    "thousands": (
        "CHAR",
        "the thousands separator: a comma, a point, an apostrophe or the word space (default: "
        "none, or a point if the decimal mark is a comma)",
    ),
    "encoding": ("NAME", "the text encoding, such as cp1252 or utf-16 (default: utf-8)"),
    "skip_rows": ("N", "the number of lines to skip above the header (default: 0)"),
}
"""The metavar and help of each reading option but --time-format, which may be repeated."""


class _Parser(argparse.ArgumentParser):
    """A parser that reports a usage error in one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pyod-context: error: {message} (see {self.prog} --help)\n")


def parser() -> argparse.ArgumentParser:
    """Return the parser. The parsed arguments have the chosen command's function as `run`."""
    main = _Parser(
        prog="pyod-context",
        description="Find rows that are abnormal for their context.",
        epilog=_OVERVIEW,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    main.add_argument("--version", action="version", version=pyod_context.__version__)
    commands = main.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module, add_arguments in (
        (audit, _add_audit_arguments),
        (fit, _add_fit_arguments),
        (score, _add_score_arguments),
        (cases, _add_cases_arguments),
        (update, _add_update_arguments),
        (serve, _add_serve_arguments),
        (drift, _add_drift_arguments),
        (inspect, _add_inspect_arguments),
        (report, _add_report_arguments),
    ):
        description = module.__doc__ or ""
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.set_defaults(run=module.run)
        add_arguments(command)
    return main


def _add_audit_arguments(command: argparse.ArgumentParser) -> None:
    _add_data_and_file_flags(command, _QUEUE_HELP)
    _add_queue_flags(command)
    _add_model_flags(command)


def _add_fit_arguments(command: argparse.ArgumentParser) -> None:
    _add_data_and_file_flags(command, "the ONNX file to write")
    command.add_argument(
        "--scores",
        type=_file,
        metavar="FILE",
        help="also write the training rows with score, label and reason. This holds all rows in "
        "memory",
    )
    _add_model_flags(command)
    _add_inputs_flag(command, default="raw")


def _add_model_flags(command: argparse.ArgumentParser) -> None:
    """Add the flags that fit and audit share."""
    command.add_argument(
        "--save",
        type=_file,
        metavar="FILE",
        help="also save the detector as an .npz file for update",
    )
    columns = command.add_argument_group("columns")
    columns.add_argument(
        "--time",
        metavar="COLUMN",
        help="a column of datetimes or numbers that orders the rows as events, so that each is "
        "also judged by the events before it",
    )
    for flag, text in {
        "--context": (
            "the columns that say which rows are comparable, such as the user. Give auto to "
            "have a column chosen, or none for no context (default: auto)"
        ),
        "--entities": (
            "with --time: actors besides the context that get their own event history, such as "
            "the terminal"
        ),
        "--candidates": "the columns that --context auto may choose from (default: all)",
        "--categorical": "columns to read as categories, such as numeric postcodes",
        "--numeric": "columns to read as numbers",
        "--text": "columns of log messages, which are split into a template and its numbers",
        "--ignore": "columns to leave out, such as a label",
    }.items():
        columns.add_argument(flag, nargs="+", action="extend", metavar="COLUMN", help=text)
    for flag, (read, value, text) in {
        "--direction": (
            str.lower,
            "SIDE",
            "count only high or only low values of a numeric column as anomalous, as in "
            "amount=high or stock=low",
        ),
        "--column-weights": (
            _finite,
            "WEIGHT",
            "multiply a column's contribution to the score, as in channel=0.5. With 0, the column "
            "only helps to predict the others (default: 1)",
        ),
    }.items():
        pair = partial(_pair, read)
        columns.add_argument(
            flag, nargs="+", action="extend", type=pair, metavar=f"COLUMN={value}", help=text
        )
    model = command.add_argument_group("model")
    model.add_argument(
        "--detector",
        type=str.lower,
        choices=NAMES,
        default="cwae",
        metavar="NAME",
        help=f"one of {', '.join(NAMES)}. Those after npsae are PyOD's, and run inside "
        "ContextWrapper, as npsae does if it is given a context or --time (default: cwae)",
    )
    model.add_argument(
        "--contamination",
        type=_contamination,
        metavar="SHARE",
        help="sets the threshold: the share of training rows to flag, such as 0.01; auto to find "
        "it from the histogram of scores; or max for the highest training score. With --time, "
        "large bursts are flagged on top of the share (default: 0.1, or auto for npsae)",
    )
    model.add_argument(
        "--from-paper",
        action="store_true",
        help="use the settings of the detector's paper as the defaults. Not for PyOD's detectors",
    )
    model.add_argument(
        "--epochs",
        type=_count,
        metavar="N",
        help="training epochs of a neural detector (default: chosen from the data)",
    )
    model.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="the random seed. On a CPU, one seed always gives the same scores (default: 0)",
    )
    model.add_argument(
        "--device",
        choices=("auto", "cpu", "cuda"),
        help="where to train a neural detector (default: auto, which uses CUDA if it is available)",
    )
    model.add_argument(
        "--adapt-after",
        type=_wait,
        metavar="WAIT",
        help="how long update holds flagged rows back before it may learn them as normal: a "
        "number of updates, or a duration such as 3D if --time has datetimes. 0 learns them at "
        "once (default: 10D with such a --time, otherwise 10 updates)",
    )


def _add_update_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "detector", type=Path, help="the file that fit --save wrote. It is updated in place"
    )
    # With nargs="*", argparse would refuse the files once a flag has come before it.
    command.add_argument(
        "data", type=Path, nargs="+", help=f"the new rows, if any: {_DATA_HELP}"
    ).required = False
    command.add_argument(
        "--verdicts",
        type=Path,
        nargs=1,
        metavar="FILE",
        help="reviewed rows with a column of verdicts. It is read as score writes it, with the "
        "separator and number format that the model remembers",
    )
    command.add_argument(
        "--verdict-column",
        default="verdict",
        metavar="NAME",
        help="the column of verdicts (default: verdict)",
    )
    _add_inputs_flag(command, default=None)
    _add_file_flags(command, "the ONNX file to write")


def _add_serve_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, help=_MODEL_HELP)
    _add_state_and_device(command, _SERVER_STATE_HELP)
    command.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to listen on (default: 127.0.0.1, which only this machine can reach)",
    )
    command.add_argument(
        "--allow-host",
        action="append",
        metavar="NAME",
        help="also accept requests for this host name, as a gateway may forward them; repeat it "
        "for several (default: localhost and IP addresses, or any name if --host is not loopback)",
    )
    command.add_argument(
        "--port",
        type=_port,
        default=8080,
        metavar="N",
        help="the port to listen on; 0 picks a free one (default: 8080)",
    )
    command.add_argument(
        "--save-every",
        type=_positive,
        default=60,
        metavar="SECONDS",
        help="how often to save --state (default: 60)",
    )
    command.add_argument(
        "--max-bytes",
        type=_count,
        default=2**20,
        metavar="N",
        help="the largest request body (default: 1048576)",
    )


def _add_drift_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, help=_MODEL_HELP)
    _add_data_and_file_flags(
        command,
        "also write every column's result to a CSV, .jsonl or .parquet file",
        required=False,
    )


def _add_inputs_flag(command: argparse._ActionsContainer, default: str | None) -> None:
    command.add_argument(
        "--inputs",
        choices=("raw", "encoded", "float32"),
        default=default,
        help="what the ONNX graph takes: raw is text and numbers, for ONNX Runtime in any "
        "language; encoded is category codes and numbers, for CUDA; float32 is codes and float32 "
        f"numbers, for any GPU (default: {default or 'as in the file that is replaced'})",
    )


def _add_score_arguments(command: argparse.ArgumentParser) -> None:
    _add_scoring_arguments(command, _TABLE_HELP)
    _add_threshold(command)
    command.add_argument(
        "--top",
        type=_count,
        metavar="N",
        help="write only the N most anomalous rows, the highest score first. For a model fitted "
        "with --time, each actor and kind of anomaly gets up to three rows before the rest are "
        "filled by score, so that one burst cannot fill the list",
    )


def _add_cases_arguments(command: argparse.ArgumentParser) -> None:
    _add_scoring_arguments(command, _TABLE_HELP)
    _add_case_flags(command)
    command.add_argument(
        "--top", type=_count, metavar="N", help="write only the N highest-scoring cases"
    )


def _add_report_arguments(command: argparse.ArgumentParser) -> None:
    _add_scoring_arguments(command, _QUEUE_HELP)
    _add_threshold(command)
    _add_case_flags(command)
    _add_queue_flags(command)


def _add_queue_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--impact",
        metavar="COLUMN",
        help="a column of amounts. Findings are then ranked by how odd and how large they are",
    )
    command.add_argument(
        "--show",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="further columns to show on the page. Those named in --ignore, and those that "
        "training did not have, are otherwise left out",
    )
    command.add_argument(
        "--top",
        type=_count,
        metavar="N",
        help="the most findings to list (default: 50 on a page, and all in a table)",
    )


def _add_inspect_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, help=_MODEL_HELP)
    command.add_argument(
        "--json",
        action="store_true",
        help="print JSON, with the full schema and every context's threshold",
    )


def _add_scoring_arguments(command: argparse.ArgumentParser, output: str) -> None:
    """Add the arguments that score, cases and report share. `output` is the help for -o."""
    command.add_argument("model", type=Path, help=_MODEL_HELP)
    _add_data_and_file_flags(command, output)
    _add_state_and_device(command, _JOB_STATE_HELP)


def _add_state_and_device(command: argparse.ArgumentParser, state_help: str) -> None:
    command.add_argument("--state", type=Path, metavar="FILE", help=state_help)
    command.add_argument(
        "--device",
        choices=("auto", "cpu", "cuda", "webgpu"),
        default="auto",
        help="where to score. auto uses an NVIDIA GPU for large batches if there is one, and "
        "otherwise the CPU. webgpu needs the webgpu extra and a model written with --inputs "
        "float32 (default: auto)",
    )


def _add_threshold(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--threshold",
        type=_finite,
        metavar="SCORE",
        help="flag rows that score above this (default: the model's threshold)",
    )


def _add_case_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--by",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="the columns to group events by, such as ip (default: the context's categorical "
        "columns)",
    )
    command.add_argument(
        "--window",
        metavar="LENGTH",
        help="the length of a case: a duration such as 10min or 1D, a calendar week or month, "
        "a number if the time column "
        "is numeric, or all to judge each context's events as one finished session (default: "
        "about the time in which a typical actor has 16 events)",
    )


def _add_data_and_file_flags(
    command: argparse.ArgumentParser, output: str, *, required: bool = True
) -> None:
    command.add_argument("data", type=Path, nargs="+", help=_DATA_HELP)
    _add_file_flags(command, output, required=required)


def _add_file_flags(
    command: argparse.ArgumentParser, output: str, *, required: bool = True
) -> None:
    """Add -o, -q and the input flags. `output` is the help for -o.

    Only the commands whose `output` is `_TABLE_HELP` may write to standard output.
    """
    command.add_argument(
        "-o",
        "--output",
        type=Path if output is _TABLE_HELP else _file,
        required=required,
        metavar="FILE",
        help=output,
    )
    command.add_argument("-q", "--quiet", action="store_true", help="show no progress bar")
    group = command.add_argument_group(
        "input", "A model remembers the values that fit was given. See pyod-context --help."
    )
    for name, (metavar, text) in _INPUT_FLAGS.items():
        flag = f"--{name.replace('_', '-')}"
        # A document that is itself the list has no name for it.
        extra: dict[str, Any] = {"nargs": "?", "const": WHOLE_DOCUMENT} if name == "records" else {}
        group.add_argument(flag, type=partial(_option, name), metavar=metavar, help=text, **extra)
    group.add_argument(
        "--time-format",
        action="append",
        type=_time_format,
        metavar="[COLUMN=]FORMAT",
        help="how times are written: dmy, mdy or ymd; a pattern such as '%%Y%%m%%d %%H:%%M'; s, "
        "ms, us or ns for Unix time; or excel for serial days. Repeat it with COLUMN= for several "
        "columns. After fit, it overrides the format of training",
    )


def _pair(read: Callable[[str], object], text: str) -> tuple[str, object]:
    """Parse COLUMN=VALUE, and convert the value with `read`."""
    name, equals, value = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not a column, an = and a value")
    return name.strip(), read(value.strip())


def _file(text: str) -> Path:
    """Parse the path of an output that cannot be standard output."""
    if text == "-":
        raise argparse.ArgumentTypeError("only score and cases write to standard output")
    return Path(text)


def _time_format(text: str) -> tuple[str, str]:
    name, _, format = text.rpartition("=")
    return name.strip(), format


def _option(name: str, text: str) -> object:
    try:
        return parse_option(name, text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _contamination(text: str) -> float | str:
    return text if text in ("auto", "max") else _finite(text)


def _wait(text: str) -> int | str:
    """Parse --adapt-after: a number of updates, or the text of a duration."""
    return int(text) if text.isdecimal() else text


def _finite(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number")
    return number


def _positive(text: str) -> float:
    number = _finite(text)
    if number <= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not above 0")
    return number


def _port(text: str) -> int:
    number = _count(text)
    if number >= 2**16:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port")
    return number


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)
