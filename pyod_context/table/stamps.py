"""Parse the commonest shapes of timestamp by the column. `dates.py` reads any that are left."""

from collections.abc import Iterator
from datetime import timezone

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_CLOCK = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d"
_ZONED = r"^(?P<local>.*:\d\d(?:\.\d+)?) ?(?P<zone>Z|[+-](?:[01]\d):?[0-5]\d)$"
_YEAR = r"(19|20)\d\d"
_LAYOUTS = {
    None: {
        "ISO8601": rf"{_YEAR}-\d\d-\d\d([T ]{_CLOCK}(\.\d{{1,9}})?)?",
        "%Y/%m/%d %H:%M:%S": rf"{_YEAR}/\d\d/\d\d {_CLOCK}",
        "%d/%b/%Y:%H:%M:%S": rf"\d\d/[A-Z][a-z][a-z]/{_YEAR}:{_CLOCK}",
    },
    "dmy": {"%d/%m/%Y %H:%M:%S": rf"\d\d/\d\d/{_YEAR} {_CLOCK}"},
    "mdy": {"%m/%d/%Y %H:%M:%S": rf"\d\d/\d\d/{_YEAR} {_CLOCK}"},
}
"""By a column's format: patterns for pandas, and exactly which texts each may take."""

_LEAST_CELLS = 50
"""Fewer are read sooner one by one."""


def parse_stamps(
    cells: pd.Series, format: str | None
) -> Iterator[tuple[np.ndarray, pd.DatetimeIndex]]:
    """The places and the times of some cells, for each UTC offset among them."""
    is_text = len(cells) >= _LEAST_CELLS and pd.api.types.infer_dtype(cells) == "string"
    if not is_text or format not in _LAYOUTS:
        return
    texts = pa.array(cells, pa.string(), from_pandas=True).fill_null("")
    local, zones = texts, pa.repeat("", len(texts))
    if pc.any(pc.match_substring_regex(texts, r"(Z|[+-]\d\d:?\d\d)$")).as_py():
        parts = pc.extract_regex(texts, _ZONED)
        local = pc.coalesce(pc.struct_field(parts, "local"), texts)
        zones = pc.struct_field(parts, "zone").fill_null("")
    is_left = np.ones(len(texts), bool)
    for pattern, shape in (_LAYOUTS[None] | _LAYOUTS[format]).items():
        fits = (
            np.asarray(pc.match_substring_regex(local, f"^{shape}$")) if is_left.any() else is_left
        )
        is_left = is_left & ~fits
        for zone in pc.unique(zones.filter(pa.array(fits))).to_pylist():
            places = np.flatnonzero(fits & np.asarray(pc.equal(zones, zone)))
            some = local.take(places).to_numpy(zero_copy_only=False)
            times = pd.to_datetime(some, format=pattern, errors="coerce", cache=False)
            yield places[times.notna()], times.dropna().tz_localize(_zone(zone))


def _zone(text: str) -> timezone | None:
    return pd.Timestamp(f"2000-01-01T00:00:00{text}").tz
