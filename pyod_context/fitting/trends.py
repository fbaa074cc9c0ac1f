"""What time does to a log's numbers that a row's own cells cannot show: they wander, or peak at
the end of a month."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from pyod_context.fitting.features import presence
from pyod_context.scoring.calendar import MonthEnd, is_month_end
from pyod_context.scoring.features import Features
from pyod_context.scoring.statistics.series import WINSORIZED_AT, counts_upwards
from pyod_context.table.columns import Category, Datetime
from pyod_context.table.frames import Name
from pyod_context.table.schema import Encoded

_WANDERS = 1.3
"""A number wanders if its last quarter lies so many times as far from the earlier rows' median as
those do. For a steady number the ratio is about 0.85, and for one that only grows 2.7."""

_LEAST_ROWS = 20
"""Of an actor in each part, to show where it lies."""

_LEAST_MONTHS, _SURE = 2, 5.0
"""A month's end counts if so many have all moved a number one way, by so many standard errors."""


def without_wandering(
    features: Features, rows: Encoded, time: Name, steady_before: Collection[Name] | None
) -> Features:
    """Return features without the numbers that wander, which history judges by their changes.

    A model that is trained again keeps its history, and so the columns that were `steady_before`.
    """
    schema, times = features.schema, features.schema.cells(rows, time)
    actors = _actors(features, rows)
    names = {field.name for field in features.values}
    if steady_before is None:
        names = {name for name in names if _wanders(schema.cells(rows, name), actors, times)}
    else:
        names -= {*steady_before}
    features = replace(
        features,
        values=tuple(f for f in features.values if f.name not in names),
        codes=tuple(f for f in features.codes if f.name not in names),
    )
    return features if features.content else _judging_only(time, features)


def with_month_ends(features: Features, rows: Encoded, time: Name) -> Features:
    """Return features that allow for any number that is higher on the last day of a month."""
    if not (isinstance(features.schema[time], Datetime) and features.values):
        return features
    values, times = features.compute(rows).values, features.schema.cells(rows, time)
    shifts = _month_end_shifts(values, _actors(features, rows), times)
    return replace(features, month_end=MonthEnd(time, shifts)) if shifts.any() else features


def _actors(features: Features, rows: Encoded) -> np.ndarray:
    """Return the codes of the context's first category, or else zeros."""
    schema = features.schema
    keys = [schema.cells(rows, n) for n in features.context if isinstance(schema[n], Category)]
    return keys[0] if keys else np.zeros(len(rows.codes), int)


def _judging_only(time: Name, features: Features) -> Features:
    """For a table whose numbers all wander, which leaves the row model nothing to judge.

    It then judges whether the time is missing, so the time can no longer be a context.
    """
    context = tuple(name for name in features.context if name != time)
    return replace(
        features,
        context=context,
        trusts_context=features.trusts_context and bool(context),
        is_chosen=features.is_chosen and bool(context),
        groups=tuple(f for f in features.groups if f.name != time),
        covariates=tuple(f for f in features.covariates if f.name != time),
        codes=(presence(time),),
    )


def _wanders(cells: np.ndarray, actors: np.ndarray, times: np.ndarray) -> bool:
    """Whether a number counts upwards, or its last quarter has moved away from the rest."""
    known = np.argsort(times, kind="stable")
    known = known[np.isfinite(cells[known])]
    numbers, actors, is_later = (
        pd.Series(cells[known]),
        actors[known],
        times[known] > np.nanquantile(times, 0.75),
    )
    if counts_upwards(numbers.groupby(actors).diff()):
        return True
    earlier, later = (numbers.where(part).groupby(actors) for part in (~is_later, is_later))
    is_known = np.minimum(earlier.transform("count"), later.transform("count")) >= _LEAST_ROWS
    distances = (numbers - earlier.transform("median")).abs()
    own = distances.where(~is_later)
    clipped = own.clip(upper=own.groupby(actors).transform("quantile", WINSORIZED_AT))
    usual = clipped.groupby(actors).transform("mean")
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
