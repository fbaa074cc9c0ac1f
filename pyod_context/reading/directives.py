"""Logs that name their fields in lines that start with #: Zeek's, and the W3C's extended format.

Such a line may come again anywhere, with other fields, as it does after a restart.
"""

import re
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np

from pyod_context.reading.rows import Numbered, Rows
from pyod_context.table.errors import quoted
from pyod_context.table.frames import refuse_repeated

_UNIX_TIME = re.compile(r"\d{1,11}(\.\d{1,9})?", re.ASCII)
_STRING = re.compile(r'"(?:[^"]++|"")*+"')
_W3C_CELL = re.compile(rf"{_STRING.pattern}(?!\S)|\S++")


class _Directed(Rows):
    def _paired(self, number: int, names: Sequence[str], cells: Sequence[str]) -> dict[str, str]:
        if not names:
            raise ValueError(f"{self.at(number)}: no line above it names the fields.")
        if len(cells) != len(names):
            raise ValueError(f"{self.at(number)}: Expected {len(names)} fields, got {len(cells)}.")
        return dict(zip(names, cells, strict=True))


class Zeek(_Directed):
    """Separated by tabs. A field of the type time becomes an instant."""

    def rows(self) -> Numbered:
        said = {"fields": [], "types": [], "unset_field": ["-"], "empty_field": ["(empty)"]}
        with closing(self.lines()) as lines:
            for number, line in lines:
                cells = line.split("\t")
                if cells[0][:1] == "#" and (cells[0][1:] in said or len(cells) <= 2):
                    said[cells[0][1:]] = cells[1:]
                    refuse_repeated(said["fields"])
                    continue
                gaps = *said["unset_field"], *said["empty_field"]
                row = self._paired(number, said["fields"], [c * (c not in gaps) for c in cells])
                for name, kind in zip(said["fields"], said["types"], strict=False):
                    if kind == "time" and row[name]:
                        row[name] = self._instant(number, row[name])
                yield number, row

    def _instant(self, number: int, seconds: str) -> str:
        if not _UNIX_TIME.fullmatch(seconds):
            raise ValueError(f"{self.at(number)}: {quoted(seconds)} is not a Unix time.")
        since = timedelta(microseconds=int(Decimal(seconds) * 10**6))
        return (datetime(1970, 1, 1, tzinfo=UTC) + since).isoformat()


class W3c(_Directed):
    """As IIS and CloudFront write it. Its date and time are in UTC, and become one column."""

    def rows(self) -> Numbered:
        names, date, clock = list[str](), "", ""
        with closing(self.lines()) as lines:
            for number, line in lines:
                if line.startswith("#"):
                    directive, _, text = line.partition(":")
                    if directive.lower() == "#fields":
                        refuse_repeated(names := text.split())
                    elif directive.lower() == "#date":
                        date, clock = "".join(re.findall(r"^\s*(\d{4}-\d\d-\d\d)", text)), ""
                    continue
                cells = line.split("\t" if "\t" in line else None)
                if len(cells) != len(names):  # A string in quotes may have spaces.
                    cells = _W3C_CELL.findall(line)
                row = self._paired(number, names, [*map(_unquoted, cells)])
                if "time" in row:
                    if date and "date" not in row and "" < row["time"] < "06" and clock > "18":
                        date = str(np.datetime64(date) + 1)  # Past midnight.
                    day, clock = row.pop("date", date), row["time"] or clock
                    row["time"] = f"{day}T{row['time']}Z" if day and row["time"] else row["time"]
                yield number, row


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _STRING.fullmatch(cell) else cell * (cell != "-")
