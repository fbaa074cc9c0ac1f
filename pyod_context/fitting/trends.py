"""What time does to a log's numbers that a row's own cells cannot show: they wander, or peak at
the end of a month."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from pyod_context.fitting.features import presence
from pyod_context.scoring.calendar import MonthEnd, is_month_end
from pyod_context.scoring.features import Features
from pyod_context.table.columns import Category, Datetime
from pyod_context.table.frames import Name
from pyod_context.table.schema import Encoded

_WANDERS = 1.5
"""A number wanders if its later half lies so many times as far from the earlier half's median as
that half does. For a steady number the ratio is about 0.85, and for a counter 4."""

_RISES = 10
"""A counter rises so many times for each reset, even if it is reset daily."""

_LEAST_ROWS = 20
"""Of an actor in each half, to show where it lies."""

_LEAST_MONTHS, _SURE = 2, 5.0
"""A month's end counts if so many have all moved a number one way, by so many standard errors."""


def with_trends(
    features: Features, rows: Encoded, time: Name, steady_before: Collection[Name] | None
) -> Features:
    """Without the numbers that wander, which history judges by their changes.

    A model that is trained again keeps its history, and so the columns that were `steady_before`.
    """
    schema, times = features.schema, features.schema.cells(rows, time)
    keys = [schema.cells(rows, n) for n in features.context if isinstance(schema[n], Category)]
    actors = keys[0] if keys else np.zeros(len(times), int)
    names = {field.name for field in features.values}
    if steady_before is None:
        names = {name for name in names if _wanders(schema.cells(rows, name), actors, times)}
    else:
        names -= {*steady_before}
    steady = replace(
        features,
        values=tuple(f for f in features.values if f.name not in names),
        codes=tuple(f for f in features.codes if f.name not in names),
    )
    if names and not steady.content and time not in features.context:
        steady = replace(steady, codes=(presence(time),))
    features = steady if steady.content else features
    if not (isinstance(schema[time], Datetime) and features.values):
        return features
    shifts = _month_end_shifts(features.compute(rows).values, actors, times)
    return replace(features, month_end=MonthEnd(time, shifts)) if shifts.any() else features


def _wanders(cells: np.ndarray, actors: np.ndarray, times: np.ndarray) -> bool:
    """Whether a number counts upwards, or its later half has moved away from its earlier one."""
    known = np.argsort(times, kind="stable")
    known = known[np.isfinite(cells[known])]
    numbers, actors, is_later = (
        pd.Series(cells[known]),
        actors[known],
        times[known] > np.nanmedian(times),
    )
    changes = numbers.groupby(actors).diff()
    if (changes > 0).sum() > max(_RISES * (changes < 0).sum(), len(changes) / 4, _LEAST_ROWS):
        return True
    earlier, later = (numbers.where(half).groupby(actors) for half in (~is_later, is_later))
    is_known = np.minimum(earlier.transform("count"), later.transform("count")) >= _LEAST_ROWS
    distances = (numbers - earlier.transform("median")).abs()
    usual = distances.where(~is_later).groupby(actors).transform("mean")
    ratios = (distances / usual.where(usual > 0))[is_later & is_known].dropna()
    return len(ratios) > is_later.sum() / 2 and ratios.median() > _WANDERS


def _month_end_shifts(values: np.ndarray, actors: np.ndarray, times: np.ndarray) -> np.ndarray:
    is_end, table = is_month_end(times), pd.DataFrame(values)
    errors = table - table[~is_end].reindex(table.index).groupby(actors).transform("median")
    days = errors.groupby(times // 86_400).median()
    ends, others = (
        days[is_month_end(days.index.to_numpy() * 86_400) == end] for end in (True, False)
    )
    shifts, is_one_way = ends.median(), np.sign(ends).nunique() == 1
    is_sure = shifts.abs() * np.sqrt(ends.count()) > _SURE * others.std()
    return shifts.where(is_sure & is_one_way & (ends.count() >= _LEAST_MONTHS), 0).to_numpy()
