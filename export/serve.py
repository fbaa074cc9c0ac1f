"""Score with plain ONNX Runtime and no pyod_context: python serve.py model.onnx records.json

The records are a JSON list of objects. FORMAT.md says how their values become cells.
"""

import json
import math
import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import onnxruntime

GAPS = {"", "-", "na", "n/a", "#n/a", "nan", "nat", "none", "null", "<na>", "?", r"\n"}
UNREADABLE = -math.inf
TRUTH = {"true": "1", "false": "0"}
KINDS = "category", "number", "position", "datetime"
SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


def plain(text):
    return re.sub(r"^(-?(0|[1-9]\d*))\.0+$", r"\1", TRUTH.get(text.strip().lower(), text.strip()))


def text_of(value):
    is_whole = isinstance(value, float) and value.is_integer()
    return "" if value is None else str(int(value) if is_whole else value)


def reader_of(column):
    """From a JSON value to a category's code, or to a number."""
    if column["kind"] == "category":
        codes = {text: code for code, text in enumerate(column["vocabulary"], 1)}
        respelled = {plain(text): code for text, code in reversed(codes.items())}
        return lambda value: codes.get(text_of(value)) or respelled.get(plain(text_of(value)), 0)

    def read(value):
        text = plain(text_of(value))
        if text.lower() in GAPS or text in column.get("placeholders", ()):
            return math.nan
        try:
            return wall_clock(column, text) if column["kind"] == "datetime" else float(text)
        except ValueError:
            if re.search(r"\d", text):  # It may be an amount or a date in another spelling.
                raise
            return UNREADABLE

    return read


def wall_clock(column, text):
    if column.get("format") in SECONDS and not re.search(r"\d-", text):
        time = datetime.fromtimestamp(float(text) * SECONDS[column["format"]], UTC)
    elif re.match(r"\d{4}-\d\d-\d\d", text):
        time = datetime.fromisoformat(text)
    else:
        raise ValueError(f"{text!r} in column {column['name']!r} is not ISO 8601.")
    zone, offsets = column["zone"], column.get("offsets")
    if time.tzinfo and zone:
        fixed = zone[0] in "+-" and datetime.strptime(zone, "%z").tzinfo
        time = time.astimezone(fixed or ZoneInfo(zone))
    elif time.tzinfo and offsets and abs(time.utcoffset().total_seconds() - offsets[-1]) > 3600:
        time = time.astimezone(UTC) + timedelta(seconds=offsets[-1])
    return time.replace(tzinfo=UTC).timestamp()


def reduced(rule, cells):
    """Apply a float32 file's rule to a column of float64 cells."""
    if rule["kind"] == "hours":
        return np.floor(np.where(cells == UNREADABLE, np.nan, cells) / 3600) % 245_448
    if rule["kind"] == "rank":
        ranks = np.searchsorted([UNREADABLE, *rule["edges"]], cells) - 1
        return np.where(np.isnan(cells), np.nan, ranks)
    if rule["kind"] == "log_of_size":
        cells = np.abs(cells)
    if rule["kind"] == "linear":
        return cells - rule["centre"]
    units = (cells.clip(-1e150, 1e150) - rule["centre"]) / rule["scale"]
    return np.sign(units) * np.log1p(np.abs(units))


def field(record, name, is_optional):
    """A dotted name reaches into nested objects, whose own fields may be absent."""
    outer, _, inner = str(name).partition(".")
    if str(name) not in record and inner and outer in record:
        return field(record[outer] or {}, inner, is_optional=True)
    if str(name) not in record and not is_optional:
        raise ValueError(f"Column {name!r} is missing.")
    return record.get(str(name))


def main(model, path):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    records, schema = json.loads(Path(path).read_text("utf-8-sig")), json.loads(metadata["schema"])
    columns = {column["name"]: column for column in schema["columns"]}
    has_derived_columns = any(column["kind"] not in KINDS for column in columns.values())
    if metadata["format_version"] not in ("1", "6") or "history" in metadata or has_derived_columns:
        sys.exit(
            "This model reads events, messages, networks or spans between dates. "
            "Serve it with pyod-context serve or node/serve.mjs."
        )

    def cells(tensor, name):
        read = reader_of(
            {"kind": "number"} if tensor == "numbers" and schema["is_array"] else columns[name]
        )
        found = [
            read(field(record, name, name in schema.get("optional", ()))) for record in records
        ]
        if tensor == "text":  # No vocabulary has the first.
            return np.array(["\0unseen", *columns[name]["vocabulary"]], object)[found]
        return np.array(found, np.int32 if tensor == "codes" else np.float64)

    feeds = {
        tensor: np.column_stack([cells(tensor, name) for name in names])
        for tensor, names in schema["inputs"].items()
    }
    if rules := schema.get("reductions"):
        feeds["numbers"] = np.column_stack([*map(reduced, rules, feeds["numbers"].T)]).astype("f4")
    scores, labels = session.run(["score", "label"], feeds)
    print(json.dumps({"score": scores.tolist(), "label": labels.tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
