"""Refuse a file that was to be CSV, and starts with no header. Each error names the right flag."""

import re
from contextlib import closing
from itertools import islice

from pyod_context.reading.files import File
from pyod_context.reading.options import Options
from pyod_context.reading.patterns import APACHE, SYSLOG

_STARTS = {
    "--format zeek": re.compile(r"#separator\b.*"),
    "--format w3c": re.compile(r"#(Software|Version|Fields|Date|Start-Date|Remark):.*"),
    "--format apache": APACHE,
    "--format syslog": SYSLOG,
    "--format jsonl": re.compile(r'\s*\{\s*(".*)?'),
    "--records .": re.compile(r'\s*\[\s*(\{\s*(".*)?)?'),
}
_EXCELS_HINT = re.compile(r'"?sep=(.)"?', re.IGNORECASE)
_CLOCK = re.compile(r"\d:\d\d:\d\d")


def refuse_other_starts(file: File, options: Options) -> None:
    with closing(file.lines(options.encoding)) as lines:
        numbered = islice(enumerate(lines, 1), options.skip_rows, None)
        filled = ((n, line.rstrip("\r\n")) for n, line in numbered if line.strip())
        number, first = next(filled, (0, ""))
        second = next(filled, (0, ""))[1] if _CLOCK.search(first) else ""
    if hint := _EXCELS_HINT.fullmatch(first):
        raise ValueError(
            f"{file.line(number)}: {first} is a hint for Excel, and no header. Pass "
            f"--sep {as_typed(hint[1])} --skip-rows {number}"
        )
    if options.format:
        return
    for flag, start in _STARTS.items():
        if start.fullmatch(first):
            raise ValueError(f"{file} has no header, so it is not CSV. Pass {flag}")
    clocks = [
        [line.count(options.sep, 0, c.start()) for c in _CLOCK.finditer(line)]
        for line in (first, second)
    ]
    if clocks[0] and clocks[0] == clocks[1]:
        raise ValueError(
            f"{file} has no header: line {number} has a time where the next does. Add one to a CSV "
            "file, or read a log with --format or --pattern."
        )


def as_typed(sep: str) -> str:
    return "tab" if sep == "\t" else repr(sep)
