"""Spark's columns as Arrow and pandas can take them."""

import re
from collections.abc import Container, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

NOT_FOR_ARROW = re.compile(r"interval( (year|month).*)?")
"""Spark cannot hand these types to Python, so they pass as text."""

_OFFSET = re.compile(r"(?:GMT|UTC?)?([+-])(\d\d?):?(\d\d)?(?::?00)?")

_SHORT_ZONES = {
    "ACT": "Australia/Darwin", "AET": "Australia/Sydney", "AGT": "America/Argentina/Buenos_Aires",
    "ART": "Africa/Cairo", "AST": "America/Anchorage", "BET": "America/Sao_Paulo",
    "BST": "Asia/Dhaka", "CAT": "Africa/Harare", "CNT": "America/St_Johns",
    "CST": "America/Chicago", "CTT": "Asia/Shanghai", "EAT": "Africa/Addis_Ababa",
    "ECT": "Europe/Paris", "IET": "America/Indiana/Indianapolis", "IST": "Asia/Kolkata",
    "JST": "Asia/Tokyo", "MIT": "Pacific/Apia", "NET": "Asia/Yerevan", "NST": "Pacific/Auckland",
    "PLT": "Asia/Karachi", "PNT": "America/Phoenix", "PRT": "America/Puerto_Rico",
    "PST": "America/Los_Angeles", "SST": "Pacific/Guadalcanal", "VST": "Asia/Ho_Chi_Minh",
    "EST": "-05:00", "HST": "-10:00", "MST": "-07:00", "UT": "UTC", "Z": "UTC",
}  # fmt: skip
"""What Java takes these for."""


def numbered(frame: "DataFrame") -> "DataFrame":
    """With plain names for its columns, since Spark takes a dot in one for a path."""
    return frame.toDF(*(f"c{place}" for place in range(len(frame.columns))))


def fields_of(
    plain: "DataFrame", names: list[str], whole: Container[str] = ()
) -> dict[str, "Column"]:
    """The columns of a `numbered` frame by their `names`, and a struct's fields by dotted ones."""

    def within(name: str, column: "Column", kind: Any) -> Iterator[tuple[str, "Column"]]:
        if kind.typeName() == "struct" and name not in whole:
            for inner in kind:
                yield from within(f"{name}.{inner.name}", column[inner.name], inner.dataType)
        else:
            is_odd = NOT_FOR_ARROW.fullmatch(kind.simpleString())
            yield name, column.cast("string") if is_odd else column

    outer = zip(names, plain.schema, strict=True)
    return dict(pair for name, f in outer for pair in within(name, plain[f.name], f.dataType))


def with_known_zones(batch: pa.RecordBatch, names: list[Any]) -> pa.Table:
    """Under these names. A session's zone may have a name that only Java knows."""

    def known(cells: pa.Array) -> pa.Array:
        if not (zone := getattr(cells.type, "tz", None)):
            return cells
        if offset := _OFFSET.fullmatch(zone):
            zone = f"{offset[1]}{offset[2]:0>2}:{offset[3] or '00'}"
        return cells.cast(pa.timestamp(cells.type.unit, _SHORT_ZONES.get(zone, zone)))

    return pa.table([*map(known, batch.columns)], [*map(str, names)])
