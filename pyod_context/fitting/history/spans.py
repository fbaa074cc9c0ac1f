"""Which spans of time to count over, as the log itself suggests."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyod_context.scoring.history.strays import Pace
from pyod_context.table.columns import Position
from pyod_context.table.time import Timeline

_QUICK_GAPS = 0.1
"""The shortest span is this quantile of the gaps between one actor's events."""

_EVENTS_IN_A_STREAK = 16
"""Of the typical actor: enough to tell a run from chance, and soon enough forgotten."""

_LONGEST_SPANS_IN_TRAINING = 8
"""So that even those sums are full for most of the rows."""

_LEAST_RANGE = 30
"""Of the longest span over the shortest, however seldom actors return."""

_MOST_STEP, _N_SPANS = 30, (3, 5)
"""A burst between two spans that are further apart than this would be faint in both."""

_ROUND_SECONDS = [
    *(1, 2, 5, 10, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 30)),
    *(3_600 * hours for hours in (1, 2, 6, 12)),
    *(86_400 * days for days in (1, 2, 4, 7, 14, 30, 90, 365)),
]
"""Spans are read in reasons, so they are durations that people say."""

_STRAY_SHARE = 0.05
"""The log's pace is measured without this share of the times at either end."""


def measure_pace(times: np.ndarray, timeline: Timeline) -> tuple[Pace, float, float]:
    """From some times all over a log. Return also its start and its end, less any strays."""
    distinct = np.unique(times[~np.isnan(times)])
    if len(distinct) < 2:
        raise ValueError(f"time: column {timeline.name!r} has fewer than two different times.")
    n_outer = round(_STRAY_SHARE * len(distinct))
    inner = distinct[n_outer : len(distinct) - n_outer]
    lull = longest_lull(inner)
    pace = Pace.of(timeline, np.ptp(inner), lull if np.isfinite(lull) else np.ptp(inner))
    sane = times[~pace.strays(times, *[np.median(inner)] * 2)]
    return pace, np.nanmin(sane), np.nanmax(sane)


def longest_lull(times: np.ndarray) -> float:
    """Twice the third longest gap between sorted times. The two longer may have been outages."""
    gaps = np.sort(np.diff(times))
    return 2 * float(gaps[-3]) if len(gaps) >= 3 and gaps[-3] else np.inf


def choose_spans(
    actors: pd.Series, own_times: pd.Series, times: np.ndarray, timeline: Timeline
) -> tuple[tuple[float, ...], float]:
    """From an actor's quickest repeats to a good part of all `times`; and that of a streak."""
    gaps = own_times.groupby(actors).diff().loc[lambda gap: gap > 0]
    longest = np.ptp(times) / _LONGEST_SPANS_IN_TRAINING
    shortest = np.fmin(gaps.quantile(_QUICK_GAPS), longest / _LEAST_RANGE)
    # Dates tell nothing of hours.
    shortest = max(shortest, np.diff(times).min())
    longest = max(longest, _LONGEST_SPANS_IN_TRAINING * shortest)
    count = np.clip(np.ceil(np.log(longest / shortest) / np.log(_MOST_STEP)) + 1, *_N_SPANS)
    spans = sorted(
        {_rounded(span, timeline) for span in np.geomspace(shortest, longest, int(count))}
    )
    streak = _EVENTS_IN_A_STREAK * gaps.groupby(actors).median().median()
    return tuple(spans), _nearest(spans, np.fmin(streak, longest))


def _rounded(span: float, timeline: Timeline) -> float:
    """To a duration that people say, if one is near, or else to one digit."""
    is_sayable = not isinstance(timeline, Position) and 1 <= span <= _ROUND_SECONDS[-1]
    return _nearest(_ROUND_SECONDS, span) if is_sayable else float(f"{span:.1g}")


def _nearest(options: Sequence[float], span: float) -> float:
    return float(min(options, key=lambda option: abs(np.log(option / span))))
