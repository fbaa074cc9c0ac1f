"""A whole table with the wrong year looks like a log that resumes, until the log goes back."""

from dataclasses import replace

import numpy as np

from pyod_context.fitting.updating.experience import Checkpoint, Experience
from pyod_context.fitting.updating.restating import widened, without_verdicts
from pyod_context.scoring.fitted import FittedState
from pyod_context.table.phrases import show_duration
from pyod_context.table.warnings import warn
from pyod_context.table.windows import as_given

_DAYS_OF_A_LEAP = 25
"""A mistyped month is further than this, and a job is seldom down so long. For as long again, the
leap can be undone."""


def on_track(now: Checkpoint, times: np.ndarray) -> Checkpoint:
    """What to go on from with events at these `times`, which are no strays."""
    if not (history := now.state.history) or np.isnan(times).all():
        return now
    leap, before = (
        max(_DAYS_OF_A_LEAP * history.pace.day, history.pace.lull),
        now.experience.before_leap,
    )
    if before and _end(before.state) < np.nanmedian(times) < now.experience.leapt_to - leap / 2:
        [since] = as_given(np.array([now.experience.leapt_to]), history.timeline)
        warn(
            f"These events go on from before the leap to {since}, so the updates from there on "
            "are undone. If their times were right, pass them again after these."
        )
        now, before = _restored(before, now), None
    ends = np.sort(np.append(_end(now.state), times[times > _end(now.state)]))
    if (gaps := np.diff(ends)).max(initial=0) > leap:
        warn(
            f"These events leap ahead by {show_duration(gaps.max(), history.timeline)}, and the "
            "log is taken to resume there. If an update soon goes back, that undoes this one."
        )
        before = before or replace(now, state=without_verdicts(now.state))
        return _keeping(now, before, float(ends[gaps.argmax() + 1]))
    is_settled = ends[-1] > now.experience.leapt_to + leap
    return _keeping(now, None, np.inf) if is_settled else now


def _restored(before: Checkpoint, now: Checkpoint) -> Checkpoint:
    """The verdicts stay, and so do the codes that they are in."""
    kept = {name: getattr(now.experience, name) for name in ("verdicts", "dismissed")}
    state, experience = widened(before.state, now.state.schema), replace(before.experience, **kept)
    return Checkpoint(state, experience, before.threshold)


def _keeping(now: Checkpoint, before: Checkpoint | None, leapt_to: float) -> Checkpoint:
    experience: Experience = replace(now.experience, before_leap=before, leapt_to=leapt_to)
    return replace(now, experience=experience)


def _end(state: FittedState) -> float:
    assert state.history
    return state.history.fading.end
