"""The commands and their flags."""

import argparse
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import pyod_context
from pyod_context.cli import cases, drift, fit, inspect, report, score, serve, update
from pyod_context.storage.names import NAMES
from pyod_context.tables.reading.files import FORMATS, checked
from pyod_context.tables.reading.json_files import WHOLE

_DATA = "files or folders: CSV, .jsonl, .parquet or any --format, also as .gz or .zst; - for a pipe"
_TABLE = "the CSV, .jsonl or .parquet file to write; or - for standard output"
_READING = {
    "format": ("NAME", f"{', '.join(FORMATS)}; csv.gz for such a pipe (default: by the name)"),
    "pattern": ("REGEX", "for other logs: it matches a whole line, and its groups are columns"),
    "records": ("NAME", "the list in a JSON document, or . if the document is that list"),
    "year": ("YEAR", "that of the earliest line, for syslog"),
    "sheet": ("NAME", "of a workbook (default: the first)"),
    "sep": ("CHAR", "such as ';' or tab (default: ,)"),
    "decimal": ("CHAR", "the decimal mark (default: .)"),
    "thousands": ("CHAR", "their mark: , or . or ' or space"),
    "encoding": ("NAME", "such as cp1252 or utf-16 (default: utf-8)"),
    "skip_rows": ("N", "lines above the header"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pyod-context: error: {message} (see {self.prog} --help)\n")


def parser() -> argparse.ArgumentParser:
    main = _Parser(
        prog="pyod-context", description="Find rows that are abnormal for their context."
    )
    main.add_argument("--version", action="version", version=pyod_context.__version__)
    commands = main.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module, add_arguments in (
        (fit, _fit),
        (score, _score),
        (cases, _cases),
        (update, _update),
        (serve, _serve),
        (drift, _drift),
        (inspect, _inspect),
        (report, _report),
    ):
        summary, _, example = (module.__doc__ or "").partition("\n\n")
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=summary,
            description=summary,
            epilog=example,
            allow_abbrev=False,
        )
        command.set_defaults(run=module.run)
        add_arguments(command)
    return main


def _fit(command: argparse.ArgumentParser) -> None:
    _data(command, "the ONNX file to write")
    command.add_argument(
        "--scores",
        type=_file,
        metavar="FILE",
        help="also write the training rows with their scores",
    )
    command.add_argument(
        "--save", type=_file, metavar="FILE", help="also write the detector, as .npz, for update"
    )
    columns = command.add_argument_group("columns")
    columns.add_argument(
        "--time", metavar="COLUMN", help="datetimes or numbers: judge rows by what came before too"
    )
    for flag, text in {
        "--context": "what rows are compared by, such as the user; or auto (the default) or none",
        "--entities": "with --time: other actors with a history, such as the terminal",
        "--candidates": "the columns that auto may choose from (default: all)",
        "--categorical": "read these as categories, such as postcodes",
        "--numeric": "read these as numbers",
        "--text": "messages, which are judged by their templates and their numbers",
        "--ignore": "leave these out, such as a label",
    }.items():
        columns.add_argument(flag, nargs="+", action="extend", metavar="COLUMN", help=text)
    for flag, (read, value, text) in {
        "--direction": (
            str.lower,
            "SIDE",
            "only high, or only low, values are anomalies: amount=high",
        ),
        "--column-weights": (
            _finite,
            "WEIGHT",
            "how much a column counts: channel=0.5; 0 never blames it",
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
        help=f"{', '.join(NAMES)}; PyOD's run inside ContextWrapper (default: cwae)",
    )
    model.add_argument(
        "--contamination",
        type=_contamination,
        metavar="SHARE",
        help="the share of training rows to flag, or auto or max (default: 0.1; auto for npsae)",
    )
    model.add_argument("--from-paper", action="store_true", help="use the published settings")
    model.add_argument("--epochs", type=_count, metavar="N", help="default: as the data needs")
    model.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    model.add_argument(
        "--device", choices=("auto", "cpu", "cuda"), help="where to train (default: auto)"
    )
    model.add_argument(
        "--adapt-after",
        type=_wait,
        metavar="WAIT",
        help="until update learns flagged rows: a count of updates or, with --time, such as 10D",
    )
    _inputs(model)


def _update(command: argparse.ArgumentParser) -> None:
    command.add_argument("detector", type=Path, help="what fit --save wrote; updated in place")
    # With nargs="*", argparse would refuse the files once a flag has come before it.
    command.add_argument(
        "data", type=Path, nargs="+", help=f"new rows, if any: {_DATA}"
    ).required = False
    command.add_argument(
        "--verdicts",
        type=Path,
        nargs=1,
        metavar="FILE",
        help="reviewed rows, such as those that score wrote, with a column of 1, 0 or nothing",
    )
    command.add_argument(
        "--verdict-column", default="verdict", metavar="NAME", help="default: verdict"
    )
    _inputs(command)
    _files(command, "the ONNX file to write")


def _serve(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, help="a file that fit or to_onnx wrote")
    _state(command)
    command.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on (default: this machine alone)"
    )
    command.add_argument(
        "--port", type=_port, default=8080, metavar="N", help="0 takes a free one (default: 8080)"
    )
    command.add_argument(
        "--save-every",
        type=_positive,
        default=60,
        metavar="SECONDS",
        help="how often to write the state (default: 60)",
    )
    command.add_argument(
        "--max-bytes",
        type=_count,
        default=2**20,
        metavar="N",
        help="the largest request (default: 1048576)",
    )


def _drift(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, help="a file that fit or to_onnx wrote")
    _data(command, "also write every column's result, as CSV or .parquet", required=False)


def _inputs(command: argparse._ActionsContainer) -> None:
    command.add_argument(
        "--inputs",
        choices=("raw", "encoded", "float32"),
        default="raw",
        help="the file's input form; encoded suits CUDA, and float32 any GPU",
    )


def _score(command: argparse.ArgumentParser) -> None:
    _serving(command, _TABLE)
    _threshold(command)
    command.add_argument(
        "--top", type=_count, metavar="N", help="keep only the N worst rows, worst first"
    )


def _cases(command: argparse.ArgumentParser) -> None:
    _serving(command, _TABLE)
    _grouping(command)
    command.add_argument("--top", type=_count, metavar="N", help="keep only the N worst cases")


def _report(command: argparse.ArgumentParser) -> None:
    _serving(command, "the HTML file to write")
    _threshold(command)
    _grouping(command)
    command.add_argument(
        "--top", type=_count, default=50, metavar="N", help="rows to list (default: 50)"
    )


def _inspect(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, help="a file that fit or to_onnx wrote")
    command.add_argument("--json", action="store_true", help="print everything, as JSON")


def _serving(command: argparse.ArgumentParser, output: str) -> None:
    command.add_argument("model", type=Path, help="a file that fit or to_onnx wrote")
    _data(command, output)
    _state(command)


def _state(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--state",
        type=Path,
        metavar="FILE",
        help="carry on from the events of earlier runs, and remember these; made if it is missing",
    )
    command.add_argument(
        "--device", choices=("auto", "cpu", "cuda", "webgpu"), default="auto", help="default: auto"
    )


def _threshold(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--threshold", type=_finite, metavar="SCORE", help="flag above this, not the model's own"
    )


def _grouping(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--by", nargs="+", action="extend", metavar="COLUMN", help="whose cases (default: context)"
    )
    command.add_argument(
        "--window",
        metavar="LENGTH",
        help="such as 10min, a number if time is one, or all for sessions (default: from the data)",
    )


def _data(command: argparse.ArgumentParser, output: str, *, required: bool = True) -> None:
    command.add_argument("data", type=Path, nargs="+", help=_DATA)
    _files(command, output, required=required)


def _files(command: argparse.ArgumentParser, output: str, *, required: bool = True) -> None:
    command.add_argument(
        "-o",
        "--output",
        type=Path if output is _TABLE else _file,
        required=required,
        metavar="FILE",
        help=output,
    )
    command.add_argument("-q", "--quiet", action="store_true", help="show no progress bar")
    group = command.add_argument_group("input", "A model remembers what fit was told of these.")
    for name, (value, text) in _READING.items():
        flag = f"--{name.replace('_', '-')}"
        # A document that is itself the list has no name for it.
        alone: dict[str, Any] = {"nargs": "?", "const": WHOLE} if name == "records" else {}
        group.add_argument(flag, type=partial(_option, name), metavar=value, help=text, **alone)
    group.add_argument(
        "--time-format",
        action="append",
        type=_time_format,
        metavar="[COLUMN=]FORMAT",
        help="dmy, mdy, ymd, a pattern such as '%%Y%%m%%d %%H:%%M', Unix s, ms, us or ns, or excel",
    )


def _pair(read: Callable[[str], object], text: str) -> tuple[str, object]:
    name, equals, value = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not a column, an = and a value")
    return name.strip(), read(value.strip())


def _file(text: str) -> Path:
    if text == "-":
        raise argparse.ArgumentTypeError("only score and cases write to standard output")
    return Path(text)


def _time_format(text: str) -> tuple[str, str]:
    name, _, format = text.rpartition("=")
    return name.strip(), format


def _option(name: str, text: str) -> object:
    try:
        return checked(name, text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _contamination(text: str) -> float | str:
    return text if text in ("auto", "max") else _finite(text)


def _wait(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _finite(text: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number")


def _positive(text: str) -> float:
    if (number := _finite(text)) <= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not above 0")
    return number


def _port(text: str) -> int:
    if (number := _count(text)) >= 2**16:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port")
    return number


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)
