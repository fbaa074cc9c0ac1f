"""A `History` as the JSON of a file's `history` entry. export/FORMAT.md specifies it."""

import base64
import zlib
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from pyod_context.scoring.history.history import History
from pyod_context.scoring.history.memory import Fading, Snapshot
from pyod_context.scoring.history.signals import TailScale
from pyod_context.scoring.history.tracks import Track
from pyod_context.table.columns import Datetime, Position
from pyod_context.table.time import Instant

_TIMELINES = {timeline.kind: timeline for timeline in (Instant, Datetime, Position)}


def to_json(history: History) -> dict[str, Any]:
    tracks = [
        vars(track) | {"usual": _pack(track.usual), "value_rows": _pack(track.value_rows)}
        for track in history.tracks
    ]
    return asdict(history.fading) | {
        "time": {"kind": history.timeline.kind, **asdict(history.timeline)},
        "followed": history.followed,
        "tracks": tracks,
        "signals": history.signals.names,
        "scale": asdict(history.scale),
        "duration": history.duration,
        "keys": _pack(history.remembered.keys),
        "entries": _pack(history.remembered.entries),
    }


def from_json(data: Mapping[str, Any]) -> History:
    time = dict(data["time"])
    tracks = (
        Track(**track | {key: _unpack(**track[key]) for key in ("usual", "value_rows")})
        for track in data["tracks"]
    )
    return History(
        _TIMELINES[time.pop("kind")](**time),
        tuple(data["followed"]),
        tuple(tracks),
        Fading(tuple(data["spans"]), data["streak_span"], data["end"], data["patience"]),
        TailScale(**data["scale"]),
        data["duration"],
        Snapshot(_unpack(**data["keys"]), _unpack(**data["entries"])),
    )


def _pack(array: np.ndarray) -> dict[str, Any]:
    little = array.astype(array.dtype.newbyteorder("<"))
    data = base64.b64encode(zlib.compress(little.tobytes(), level=1)).decode()
    return {"dtype": array.dtype.name, "shape": array.shape, "data": data}


def _unpack(dtype: str, shape: list[int], data: str) -> np.ndarray:
    content = zlib.decompress(base64.b64decode(data))
    return np.frombuffer(content, np.dtype(dtype).newbyteorder("<")).reshape(shape)
