"""The same made-up events, as each program would write them."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd


def events(n=300, start="2026-01-05", step="17min"):
    rng = np.random.default_rng(n)
    return pd.DataFrame(
        {
            "time": pd.date_range(start, periods=n, freq=step),
            "user": rng.choice(["u1", "u2", "u3"], n),
            "page": rng.choice(["web", "shop", "account"], n),
            "size": rng.integers(50, 90, n) ** 2,
        }
    )


@dataclass(frozen=True)
class Log:
    """`hint` is what the error says without the `options`."""

    write: Callable
    options: dict
    hint: str
    actor: str
    time: str = "time"


def lines(line, head=""):
    return lambda path, rows: path.write_text(
        head + "".join(f"{line(row)}\n" for row in rows.itertuples())
    )


def records(rows):
    return [
        {"time": f"{r.time:%FT%TZ}", "who": {"name": r.user}, "page": r.page, "size": r.size}
        for r in rows.itertuples()
    ]


ZEEK_HEAD = (
    "#separator \\x09\n#set_separator\t,\n#empty_field\t(empty)\n#unset_field\t-\n#path\tconn\n"
    "#fields\tts\tid.orig_h\tservice\torig_bytes\n#types\ttime\taddr\tstring\tcount\n"
)
NO_HEADER = "has no header, so it is not CSV. Pass "
LOGS = {
    "access.log": Log(
        lines(
            lambda r: (
                f'192.0.2.{r.user[1]} - - [{r.time:%d/%b/%Y:%T} +0100] "GET /{r.page} HTTP/1.1" '
                f'200 {r.size} "-" "Browser/5.0 (engine, like another)"'
            )
        ),
        {"format": "apache"},
        NO_HEADER + "--format apache",
        "ip",
    ),
    "auth.log": Log(
        lines(lambda r: f"{r.time:%b %e %T} host {r.page}: {r.user} came"),
        {"format": "syslog", "year": 2026},
        NO_HEADER + "--format syslog",
        "program",
    ),
    "conn.log": Log(
        lines(lambda r: f"{r.time.timestamp():f}\t{r.user}\t{r.page}\t{r.size}", ZEEK_HEAD),
        {"format": "zeek"},
        NO_HEADER + "--format zeek",
        "id.orig_h",
        "ts",
    ),
    "iis.log": Log(
        lines(
            lambda r: f"{r.time} /{r.page} {r.user} {r.size}",
            "#Version: 1.0\n#Fields: date time cs-uri-stem cs-username sc-bytes\n",
        ),
        {"format": "w3c"},
        NO_HEADER + "--format w3c",
        "cs-username",
    ),
    "book.xlsx": Log(
        lambda path, rows: rows.to_excel(path, index=False),
        {"format": "xlsx"},
        "To read a workbook, pass --format xlsx",
        "user",
    ),
    "app.log": Log(
        lines(lambda r: f"{r.time},250 [{r.user}] {r.page} took {r.size}"),
        {"pattern": r"(?P<time>.{23}) \[(?P<user>\w+)\] (?P<page>\w+) took (?P<size>\d+)"},
        "has no header: line 1 has a time",
        "user",
    ),
    "trail.json": Log(
        lambda path, rows: path.write_text(json.dumps({"Records": records(rows)})),
        {"records": "Records"},
        "Pass --records Records",
        "who.name",
    ),
    "array.json": Log(
        lambda path, rows: path.write_text(json.dumps(records(rows), indent=2)),
        {"records": "."},
        "is one JSON list, and not a record on each line. Pass --records .",
        "who.name",
    ),
}
