"""Convert a `History` to and from the JSON in an ONNX file's `history` metadata.

`runtime.format` calls this when it writes or reads a file. export/FORMAT.md specifies the JSON.
"""

import base64
import math
import zlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from pyod_context.history.gaps import Pauses
from pyod_context.history.history import History
from pyod_context.history.memory import Fading
from pyod_context.history.store import EntryTable, Snapshot
from pyod_context.storage import legacy_history as legacy
from pyod_context.storage.codec import decode, encode
from pyod_context.tables.columns import Datetime, Position
from pyod_context.tables.timeline import Instant

_TIMELINES = {timeline.kind: timeline for timeline in (Instant, Datetime, Position)}


def to_json(history: History) -> dict[str, Any]:
    """Return the history as JSON data.

    The "model" key holds the encoded `History` without its entries and aliases, which have keys of
    their own. The remaining keys serve readers that do not use this package.
    """
    fading = history.fading
    remembered = history.remembered
    lineage = history.lineage
    bare = replace(history, remembered=Snapshot(()), lineage=replace(lineage, aliases={}))
    served = tuple(signal.served() for signal in history.signals)
    widths = zip(history.tracks, history.layout.entry_widths, strict=True)
    return {
        "time": {"kind": history.timeline.kind, **asdict(history.timeline)},
        "end": fading.end,
        "longest_lull": fading.longest_lull if math.isfinite(fading.longest_lull) else None,
        "tracks": [{"actor": t.actor, "value": t.value, "width": width} for t, width in widths],
        "tables": [
            {"keys": pack_array(t.keys), "entries": pack_array(t.entries)}
            for t in remembered.tables
        ],
        "pauses": remembered.pauses.bounds.tolist(),
        "signals": history.names,
        "unit": history.scale.unit,
        "aliases": [
            {"name": name, "ids": pack_array(ids)} for name, ids in lineage.aliases.items()
        ],
        "model": _to_tagged(encode(replace(bare, signals=served))),
    }


def from_json(data: Mapping[str, Any]) -> History:
    """Rebuild a history from `to_json`'s data, or from that of file formats 2 and 3."""
    if "model" not in data:
        return _of_formats_2_and_3(data).current()
    tables = (
        EntryTable(_unpack_array(**t["keys"]), _unpack_array(**t["entries"]))
        for t in data["tables"]
    )
    pauses = Pauses(data["end"], np.reshape(data["pauses"], (-1, 2)))
    bare = decode(_from_tagged(data["model"]))
    aliases = {alias["name"]: _unpack_array(**alias["ids"]) for alias in data.get("aliases", ())}
    lineage = replace(bare.lineage, aliases=aliases)
    return replace(bare, remembered=Snapshot((*tables,), pauses), lineage=lineage)


def _of_formats_2_and_3(data: Mapping[str, Any]) -> legacy.History:
    """Read the history of an older file, which has no "model" key."""
    time = dict(data["time"])
    tracks = (
        legacy.Track(
            **track | {key: _unpack_array(**track[key]) for key in ("usual", "value_rows")}
        )
        for track in data["tracks"]
    )
    return legacy.History(
        _TIMELINES[time.pop("kind")](**time),
        tuple(data["followed"]),
        tuple(tracks),
        Fading(tuple(data["spans"]), data["streak_span"], data["end"], data["patience"]),
        legacy.TailScale(**data["scale"]),
        data["duration"],
        legacy.Snapshot(_unpack_array(**data["keys"]), _unpack_array(**data["entries"])),
    )


def _to_tagged(value: Any) -> Any:
    """Make encoded state fit for JSON, by tagging its bytes and its non-finite floats."""
    if isinstance(value, dict):
        return {name: _to_tagged(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_to_tagged, value)]
    if isinstance(value, bytes):
        return {"$bytes": _compress(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    return value


def _from_tagged(value: Any) -> Any:
    """Invert `_to_tagged`. Lists come back as tuples."""
    match value:
        case {"$bytes": text}:
            return _decompress(text)
        case {"$float": text}:
            return float(text)
        case dict():
            return {name: _from_tagged(item) for name, item in value.items()}
        case list():
            return tuple(map(_from_tagged, value))
    return value


def pack_array(array: np.ndarray) -> dict[str, Any]:
    """Return an array's dtype, its shape, and its little-endian bytes as compressed text."""
    little = array.astype(array.dtype.newbyteorder("<"))
    return {"dtype": array.dtype.name, "shape": array.shape, "data": _compress(little.tobytes())}


def _unpack_array(dtype: str, shape: list[int], data: str) -> np.ndarray:
    return np.frombuffer(_decompress(data), np.dtype(dtype).newbyteorder("<")).reshape(shape)


def _compress(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, level=1)).decode()


def _decompress(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))
