"""How files are to be read: the commands' flags, and `read_table`'s keywords."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from pyod_context.reading.files import COMPRESSIONS

FORMATS = "csv", "jsonl", "parquet", "apache", "syslog", "zeek", "w3c", "xlsx"

THOUSANDS = {",": ",", ".": r"\.", "'": "['\u2019]", "space": "[ \u00a0\u2009\u202f]"}
"""What --thousands takes, and the marks that each stands for."""

PATTERN, RECORDS = "pattern", "records"
"""The formats that the options of these names stand for."""

_FORMAT = re.compile(
    rf"(json|{'|'.join(FORMATS)})((?<!parquet)(?<!xlsx)({'|'.join(map(re.escape, COMPRESSIONS))}))?"
)
_OWN_FORMATS = {"year": "syslog", "sheet": "xlsx"}


@dataclass(frozen=True)
class Options:
    """`time_format` has pairs of a column's name, which may be empty, and a format."""

    format: str | None = None
    pattern: str | None = None
    records: str | None = None
    year: int | str | None = None
    sheet: str | None = None
    sep: str = ","
    decimal: str = "."
    thousands: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    time_format: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        if self.decimal == self.thousands:
            raise ValueError(f"--decimal and --thousands are both {self.decimal!r}.")
        if self.pattern is not None and (self.records is not None or self._plain_format):
            raise ValueError("--pattern is a format of its own. Drop --format and --records.")
        if self.records is not None and self._plain_format not in (None, "jsonl"):
            raise ValueError(f"--records is for JSON, not {self.format}.")

    @property
    def kind(self) -> str | None:
        """The format, without any compression, if these options say it."""
        if self.pattern is not None:
            return PATTERN
        return RECORDS if self.records is not None else self._plain_format

    def refuse_unused(self, kind: str) -> None:
        for name, format in _OWN_FORMATS.items():
            if getattr(self, name) is not None and kind != format:
                raise ValueError(f"--{name} is for --format {format}")

    def to_remember(self, kind: str) -> dict[str, Any]:
        """For files of this `kind`. A model's schema has the formats of times already."""
        own = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}
        told = {name: value for name, value in own.items() if name not in ("format", "time_format")}
        return {"format": kind, **told} if told or self.format else {}

    @property
    def _plain_format(self) -> str | None:
        name = self.format and self.format.partition(".")[0]
        return "jsonl" if name == "json" else name


NAMES = tuple(field.name for field in fields(Options))


def checked(name: str, value: Any) -> Any:
    """One option's value, in its plain spelling."""
    match name:
        case "format" if not _FORMAT.fullmatch(value := str(value).lower()):
            raise ValueError(f"{value!r} is not {', '.join(FORMATS)}, or such as csv.gz")
        case "sep" if len(value := "\t" if value in ("tab", r"\t") else value) != 1:
            raise ValueError(f"{value!r} is not one character")
        case "decimal" if value not in (".", ","):
            raise ValueError(f"{value!r} is not . or ,")
        case "thousands" if value not in THOUSANDS:
            raise ValueError(f"{value!r} is not , or . or ' or space")
        case "year" if not re.fullmatch(r"[12]\d{3}(-(0[1-9]|1[0-2]))?", value := str(value)):
            raise ValueError(f"{value!r} is not a year, such as 2026")
        case "skip_rows":
            if not str(value).isdecimal():
                raise ValueError(f"{value!r} is not a whole number, 0 or more")
            return int(value)
        case "encoding":
            _check_encoding(value)
        case "pattern":
            _check_pattern(value)
        case "time_format" if isinstance(value, str | Mapping):
            return (("", value),) if isinstance(value, str) else tuple(value.items())
    return value


def _check_encoding(name: str) -> None:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not a text encoding") from None


def _check_pattern(pattern: str) -> None:
    try:
        groups = re.compile(pattern).groupindex
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    if not groups:
        raise ValueError(f"{pattern!r} names no column. Write each as a group: (?P<user>\\S+)")
