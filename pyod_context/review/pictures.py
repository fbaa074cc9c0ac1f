"""Choose the charts that let a reader check a finding or a case, and gather their data.

Each compares the odd rows with the other rows of the same actor in the reported table. `charts.py`
draws them.
"""

import numpy as np
import pandas as pd

from pyod_context.history.history import Trace
from pyod_context.history.signals.readings import Band, Reading
from pyod_context.review import charts
from pyod_context.review.causes import Causes, Group
from pyod_context.review.ranking import Cases
from pyod_context.review.reasons import Review
from pyod_context.tables.columns import Category, Datetime, Number
from pyod_context.tables.frames import Name
from pyod_context.tables.phrases import show, show_duration, show_name
from pyod_context.tables.timeline import Timeline, decode_times

_MAX_READINGS = 300
"""How many readings a chart shows around the oddest: about one for each pixel."""

_MAX_BARS = 3
"""The most usual values of a category that a chart shows, and the most odd ones."""


def of_finding(causes: Causes, group: Group) -> str:
    """Return a chart of where a finding's value lies among the usual ones, and a timeline."""
    review, topic = causes.review, causes.topics[group.topic]
    schema, row = review.reviewer.schema, int(group.rows[0])
    actor = causes.actor if topic.kind in ("column", "verdicts") else topic.column
    peers, whose = np.arange(len(review.frame)), "in all rows"
    if actor is not None and not group.sharing and (topic.kind, topic.column) != ("column", actor):
        peers = np.flatnonzero(causes.cells(actor) == causes.cells(actor)[row])
        whose = f"for {show_name(actor)} {show(review.frame[actor].iat[row], schema[actor])}"
    pictures = []
    if topic.kind == "column" and topic.column is not None and topic.column in schema.sources:
        trace = review.trace
        reading = trace and _reading_chart(review, trace, peers, group.rows, row)
        pictures.append(reading or _value_chart(causes, topic.column, peers, group.rows, whose))
    if causes.times is not None:
        clock = review.trace.history.timeline if review.trace else Datetime("", None)
        pictures.append(_timeline(causes.times, peers, group.rows, clock, f"Rows {whose}"))
    return "".join(pictures)


def of_case(review: Review, cases: Cases, index: int, threshold: float) -> str:
    """Return the chart for the case at `index`: a session's steps, a reading, or the activity."""
    trace = review.trace
    assert trace
    if cases.session_scores:
        return charts.steps(cases.session_scores.steps(cases.numbers[index]))
    members = np.flatnonzero(cases.members == cases.numbers[index])
    worst = members[review.scores[members].argmax()]
    peers = np.flatnonzero(cases.contexts == cases.contexts[worst])
    flagged = members[review.scores[members] > threshold]
    return _reading_chart(review, trace, peers, members, worst) or _timeline(
        trace.events.times, peers, flagged, trace.history.timeline, "Events"
    )


def _value_chart(causes: Causes, name: Name, peers: np.ndarray, odd: np.ndarray, whose: str) -> str:
    """Return the odd values of a column among those of the `peers`, as bars or as a strip."""
    review = causes.review
    column, cells = review.reviewer.schema[name], causes.cells(name)
    label = f"{show_name(name)} {whose}"
    if isinstance(column, Category):
        values = pd.Series(peers).groupby(cells[peers]).agg(["first", "size"])
        is_odd = values.index.isin(cells[odd])
        shown = [values[mask].nlargest(_MAX_BARS, "size") for mask in (~is_odd, is_odd)]
        texts = review.frame[name]
        return charts.bars(
            [
                (show(texts.iat[first], column), size, bool(part))
                for part, table in enumerate(shown)
                for first, size in table.itertuples(index=False)
            ],
            label,
        )
    others = cells[np.setdiff1d(peers, odd)]
    if isinstance(column, Datetime):
        hours = (x % 86_400 / 3_600 for x in (others, cells[odd]))
        return charts.strip(*hours, usual=(), label=f"Hour of {label}")  # type: ignore[misc]
    return charts.strip(others, cells[odd], _usual_range(review, name, int(odd[0])), label)


def _usual_range(review: Review, name: Name, row: int) -> list[float]:
    """Return the ends of a number's usual range in a row's context, or [] if it has none."""
    schema = review.reviewer.schema
    for entry in review.reviewer.description.expectations:
        if entry.name == name and type(schema[name]) is Number:
            [phrase], _ = entry.expected(schema, schema.encode(review.take(np.array([row])).frame))
            ends = pd.to_numeric(phrase.replace(",", "").split(" to "), errors="coerce")
            return [] if np.isnan(ends).any() else [ends[0], ends[-1]]
    return []


def _timeline(
    times: np.ndarray, peers: np.ndarray, odd: np.ndarray, clock: Timeline, title: str
) -> str:
    """Return the peers' events over the table's own period, without a few stray dates."""
    known = pd.Series(times).dropna()
    low, high = known.quantile([0.01, 0.99])
    known = known[known.between(2 * low - high, 2 * high - low)]
    if known.nunique() < 2:
        return ""
    period = known.min(), known.max()
    ends = decode_times(np.array(period), clock)
    if isinstance(ends, pd.DatetimeIndex):
        ends = ends.strftime("%Y-%m-%d" if np.ptp(period) > 7 * 86_400 else "%Y-%m-%d %H:%M")
    return charts.timeline(times[peers], np.isin(peers, odd), period, [title, *map(str, ends)])


def _reading_chart(
    review: Review, trace: Trace, peers: np.ndarray, odd: np.ndarray, worst: int
) -> str:
    """Return the readings around the `worst` row in their band, or "" if none is to blame."""
    found = _odd_reading(review, trace, worst)
    times = trace.events.times
    if not found or np.isnan(times[worst]):
        return ""
    signal, column = found
    rows = peers[np.argsort(times[peers], kind="stable")][: np.isfinite(times[peers]).sum()]
    rows = rows[np.abs(np.arange(len(rows)) - np.argmax(rows == worst)) <= _MAX_READINGS // 2]
    band = Band(*(part[:, column] for part in signal.band(trace.as_past.take(rows))))
    label = f"{show_name(signal.names[column])}, {signal.caption}"
    length = show_duration(np.ptp(times[rows]), trace.history.timeline)
    period = np.array([np.nanmin(times[odd]), np.nanmax(times[odd])])
    return charts.readings(times[rows], band, period, label, length)


def _odd_reading(review: Review, trace: Trace, row: int) -> tuple[Reading, int] | None:
    """Return the signal and its column for the reading that a row is mostly blamed on, if any."""
    contributions = review.take(np.array([row])).explain().iloc[0]
    readings = [
        signal for signal in trace.history.signals if isinstance(signal, Reading) and signal.caption
    ]
    for name in contributions.sort_values(ascending=False).index[:3]:
        for signal in readings[::-1] if contributions[name] > contributions.max() / 3 else ():
            if name in (signal.name, f"{signal.track.name}: streak"):
                return signal, int(signal.worst(trace.as_past.take(slice(row, row + 1)))[1][0])
            if name in signal.names:
                return signal, signal.names.index(name)
    return None
