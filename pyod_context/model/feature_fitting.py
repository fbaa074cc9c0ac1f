"""Fit the `Features`: decide which fields a model gets from each column.

`FitPlan.fit_rows` calls these in order:

    `fit_features`       gives each column its basic fields
    `with_emphasis`      checks and records the user's `direction` and `column_weights`
    `without_wandering`  drops the numbers that drift over time, which history scores instead
    `with_shapes`        splits numbers into regimes and modes, and finds redundant columns
    `with_day_of_month`  allows for numbers that shift on one day of the month
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pyod_context.model.clocks import WINSORIZED_AT, clock_column, clocks, is_counter
from pyod_context.model.features import LAST_DAY, Features, MonthlyShift, day_of_month
from pyod_context.model.fields import (
    Binned,
    Discrete,
    Field,
    Lookup,
    NumberField,
    Scaled,
    Segments,
    quantile_bins,
    scale,
    standard,
)
from pyod_context.model.redundancy import find_redundancy
from pyod_context.model.shapes import Surroundings, fit_number, period_segments, presence_segments
from pyod_context.tables.columns import UNREADABLE, Category, Column, Datetime, Position
from pyod_context.tables.frames import Name, resolve
from pyod_context.tables.messages import Figures
from pyod_context.tables.sampling import lowest_indices
from pyod_context.tables.schema import Encoded, Schema

_ROWS_IN_A_BIN = 100
"""The rows wanted in each bin of a continuous context: enough to place the bin's mean to a tenth of
a deviation."""

_MAX_BINS = 16
"""The most bins for a continuous context: enough to follow any smooth curve."""

_MAX_ORDINALS = 256
"""Whole numbers with more distinct values than this are IDs, whose order means nothing."""

_CELLS_TO_COMPARE = 20_000
"""The scales of all numeric columns together are compared on about this many cells."""

_ROWS_TO_COMPARE = (1_000, 10_000)
"""The lower and upper bound on the rows sampled to compare a numeric column's scales."""

_MIN_ROWS_IN_A_GROUP = 10
"""If a random sample would leave the average group fewer rows, whole groups are drawn instead."""

_LATE_SHARE = 0.15
"""The share of the rows, the latest ones, used to test whether a number is leaving its range."""

_MIN_WANDER_RATIO = 1.3
"""A number counts as drifting if its last quarter lies over this many times as far from the earlier
rows' median as those rows do. The ratio is about 0.85 for a steady number, and 2.7 for one that
only grows."""

_MIN_ACTOR_ROWS = 20
"""The fewest earlier rows, and later ones, that an actor needs to count in the test for drift."""

_MIN_MONTHS = 2
"""A month-end shift needs this many month ends, all of which moved the number the same way."""

_MIN_STANDARD_ERRORS = 5.0
"""The standard errors that a month-end shift must exceed, to rule out chance."""


def fit_features(
    schema: Schema,
    rows: Encoded,
    number_field: NumberField,
    context: tuple[Name, ...] = (),
    *,
    trusts_context: bool = False,
) -> Features:
    """Return the basic features, with each numeric column read through `number_field`.

    The published methods use these without further refinement.
    """

    def fields(names: Sequence[Name]) -> list[Field]:
        return [
            field
            for name in names
            for field in _fields(schema[name], schema.cells(rows, name), number_field, context)
        ]

    groups, covariates = _by_kind(fields(context))
    n_bins = int(np.clip(len(rows.codes) // _ROWS_IN_A_BIN, 2, _MAX_BINS))
    bins = [
        quantile_bins(f.name, schema.cells(rows, f.name), n_bins, closed=False) for f in covariates
    ]
    content = [column.name for column in schema.columns if column.name not in context]
    # Where nothing else is left to score, a position is only present or missing.
    content = [name for name in content if not isinstance(schema[name], Position)] or content
    return Features(
        schema, context, trusts_context, (*groups, *bins), covariates, *_by_kind(fields(content))
    )


def with_emphasis(
    features: Features, direction: Mapping[Name, str] | None, weights: Mapping[Name, float] | None
) -> Features:
    """Check the user's `direction` and `column_weights`, and return features that hold them."""
    sides = _by_name(features, direction, "direction", "{'amount': 'high'}")
    for name, side in sides.items():
        if side not in ("high", "low"):
            raise ValueError(f"direction: {name!r} must be 'high' or 'low', got {side!r}.")
        if name not in (field.name for field in features.values):
            raise ValueError(
                f"direction: column {name!r} has no high or low side. Only a number has, and not "
                "as the context or in bins."
            )
    weighed = _by_name(features, weights, "column_weights", "{'channel': 0.5}")
    for name, weight in weighed.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise ValueError(f"column_weights: {name!r} must be 0 or more, got {weight!r}.")
    weighed = {name: float(weight) for name, weight in weighed.items()}
    if not any(weighed.get(field.name, 1) for field in features.content):
        raise ValueError("column_weights: every column has weight 0, so nothing is left to score.")
    return replace(features, direction=sides, column_weights=weighed)


def without_wandering(
    features: Features, rows: Encoded, time: Name, steady_before: Collection[Name] | None
) -> Features:
    """Return features without the numbers that drift, which history scores by their changes.

    A retrained model keeps its history, so it must keep the same columns. Those are then passed as
    `steady_before`, and nothing is tested.
    """
    schema = features.schema
    times = schema.cells(rows, time)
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
    return features if features.content else _scoring_only_time(time, features)


def with_shapes(
    features: Features, rows: Encoded, ranks: np.ndarray, *, reshapes: bool
) -> Features:
    """Return features that record each number's shape, and which columns others determine.

    `ranks` has each row's rank in time. With `reshapes`, each number's fields are replaced by those
    that suit its shape. Without it the fields stay, and the shape only tells which cells are odd in
    themselves.
    """
    schema = features.schema
    names = [*dict.fromkeys(field.name for field in features.content)]
    surroundings = _surroundings(features, rows, ranks)
    segments: dict[Name, Segments] = {}
    clock = clock_column(schema, rows)
    shaped_fields: dict[Name, list[Field]] = {}
    for name in dict.fromkeys(field.name for field in features.values):
        segments[name], shaped_fields[name] = fit_number(
            name,
            schema.cells(rows, name),
            surroundings,
            features.direction.get(name),
            splits=features.trusts_context and reshapes,
        )
    for name in (*features.context, *names):
        if isinstance(schema[name], Figures):
            segments[name] = Segments.between(name, [UNREADABLE, 0.0], [True, False, True])
        elif name not in segments and not isinstance(schema[name], Category):
            segments[name] = presence_segments(name)
    if clock in segments:
        segments[clock] = period_segments(clock, schema.cells(rows, clock))
    features = replace(features, segments=tuple(segments.values()))
    if reshapes:
        kept = [field for field in features.content if field.name not in shaped_fields]
        reshaped = [field for fields in shaped_fields.values() for field in fields]
        codes, values = _by_kind([*kept, *reshaped])
        features = replace(features, codes=codes, values=values)
    content = [name for name in features.scored if name in names]
    features = replace(features, redundant=find_redundancy(schema, rows, content).redundant)
    if not features.is_chosen:
        return features
    determined = find_redundancy(schema, rows, [*features.context, *content]).determined
    return replace(features, witnesses=determined.get(features.context[0], ()))


def with_day_of_month(features: Features, rows: Encoded, time: Name) -> Features:
    """Return features that allow for any number that shifts on one day of the month."""
    if not (isinstance(features.schema[time], Datetime) and features.values):
        return features
    values = features.compute(rows).values
    times = features.schema.cells(rows, time)
    day, shifts = _monthly_shifts(values, _actors(features, rows), times)
    if not shifts.any():
        return features
    return replace(features, monthly_shift=MonthlyShift(time, shifts, day=day))


def presence(name: Name) -> Binned:
    """Return a field that tells only whether a number or a time is missing."""
    return Binned(name, edges=(), codes=(1,), missing=2)


def named_in(mapping: object, names: tuple[Name, ...], parameter: str) -> tuple[Name, ...]:
    """Return the columns that a parameter's keys name, or () if it is not a mapping."""
    return resolve([*mapping], names, parameter) if isinstance(mapping, Mapping) else ()


def _surroundings(features: Features, rows: Encoded, ranks: np.ndarray) -> Surroundings:
    """Draw the sample of rows on which scales are compared, and mark the late rows.

    If the context has many groups, whole groups are drawn, since a few rows of each would not show
    their spread.
    """
    groups = replace(features, codes=(), values=(), segments=())(rows).groups
    sizes = features.group_sizes
    n_rows = int(np.clip(_CELLS_TO_COMPARE // max(len(features.values), 1), *_ROWS_TO_COMPARE))
    rng = np.random.default_rng(0)
    priorities = rng.random(len(ranks))
    if max(sizes, default=0) > n_rows / _MIN_ROWS_IN_A_GROUP:
        codes = groups[:, np.argmax(sizes)]
        priorities = (
            rng.random(codes.max() + 1)[codes] + priorities * np.bincount(codes)[codes] / n_rows
        )
    sample = lowest_indices(priorities, n_rows)
    is_late = ranks >= (1 - _LATE_SHARE) * len(ranks)
    return Surroundings(is_late, sample, groups[sample], sizes)


def _by_kind(fields: Sequence[Field]) -> tuple[tuple[Discrete, ...], tuple[Scaled, ...]]:
    """Split fields into the discrete and the scaled ones."""
    discrete = tuple(field for field in fields if not isinstance(field, Scaled))
    return discrete, tuple(field for field in fields if isinstance(field, Scaled))


def _fields(
    column: Column, cells: np.ndarray, number_field: NumberField, context: tuple[Name, ...]
) -> list[Field]:
    """Return a column's basic fields. A scaled number with missing cells also gets `presence`."""
    if isinstance(column, Category):
        return [Lookup(column.name, column.size, _ordinals(column))]
    if isinstance(column, Datetime):
        return [*clocks(column.name, cells)]
    if isinstance(column, Figures):
        # A number in a message may mean anything, so only whether it left its range is evidence.
        return [Binned(column.name, edges=(0.0,), codes=(1, 2), missing=1)]
    is_missing = presence(column.name)
    if isinstance(column, Position):
        return [is_missing]
    field = number_field(column.name, cells)
    if column.name not in context and isinstance(field, Scaled) and np.isnan(cells).any():
        return [field, is_missing]
    return [field]


def _ordinals(column: Category) -> tuple[float, ...]:
    """Return each code's scaled number if a category holds a few whole numbers, or else ().

    A whole-number context is a category, but ages and the like should keep their order.
    """
    words = column.vocabulary
    is_few = 0 < len(words) <= _MAX_ORDINALS
    if not (is_few and all(word.removeprefix("-").isdecimal() for word in words)):
        return ()
    numbers = np.array(words, float)
    return (0.0, *scale(standard(column.name, numbers), numbers).tolist())


def _by_name(features: Features, given: object, parameter: str, example: str) -> dict[Name, Any]:
    """Return a dict parameter keyed by column name. Raise if a key is not a scored column."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f"{parameter} must be a dict, such as {example}; got {given!r}.")
    named = {resolve(key, features.schema.names, parameter)[0]: v for key, v in given.items()}
    for name in named:
        if name not in features.scored:
            raise ValueError(f"{parameter}: column {name!r} is the context, ignored or left out.")
    return named


def _actors(features: Features, rows: Encoded) -> np.ndarray:
    """Return the codes of the context's first category, or else zeros."""
    schema = features.schema
    keys = [schema.cells(rows, n) for n in features.context if isinstance(schema[n], Category)]
    return keys[0] if keys else np.zeros(len(rows.codes), int)


def _scoring_only_time(time: Name, features: Features) -> Features:
    """Return features whose only content is whether the time is missing.

    This gives the model something to score when every number drifts. The time can then no longer
    be part of the context.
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
    """Return whether a number is a counter, or its last quarter has moved away from the rest."""
    known = np.argsort(times, kind="stable")
    known = known[np.isfinite(cells[known])]
    numbers = pd.Series(cells[known])
    actors = actors[known]
    is_later = times[known] > np.nanquantile(times, 0.75)
    if is_counter(numbers.groupby(actors).diff()):
        return True
    earlier, later = (numbers.where(part).groupby(actors) for part in (~is_later, is_later))
    is_known = np.minimum(earlier.transform("count"), later.transform("count")) >= _MIN_ACTOR_ROWS
    distances = (numbers - earlier.transform("median")).abs()
    early_distances = distances.where(~is_later)
    clipped = early_distances.clip(
        upper=early_distances.groupby(actors).transform("quantile", WINSORIZED_AT)
    )
    usual = clipped.groupby(actors).transform("mean")
    ratios = (distances / usual.where(usual > 0))[is_later & is_known].dropna()
    return len(ratios) > is_later.sum() / 2 and ratios.median() > _MIN_WANDER_RATIO


def _monthly_shifts(
    values: np.ndarray, actors: np.ndarray, times: np.ndarray
) -> tuple[int, np.ndarray]:
    """Return the `day_of_month` on which the numbers shift most surely, and each column's shift.

    A shift is the median over the months, or 0 if it may be chance. Any day but the first and the
    last needs one more month, since there are so many to choose from.
    """
    table = pd.DataFrame(values)
    errors = table - table.groupby(actors).transform("median")
    by_date = errors.groupby(times // 86_400).median()
    days = day_of_month(by_date.index.to_numpy() * 86_400)
    best, most_evidence = (LAST_DAY, np.zeros(values.shape[1])), 0.0
    for day, dates in by_date.groupby(days):
        shifts = dates.median()
        evidence = shifts.abs() * np.sqrt(dates.count()) / by_date[days != day].std()
        has_months = dates.count() >= _MIN_MONTHS + (day not in (0, LAST_DAY))
        is_sure = (evidence > _MIN_STANDARD_ERRORS) & (np.sign(dates).nunique() == 1) & has_months
        if evidence[is_sure].max() > most_evidence:
            best = int(day), shifts.where(is_sure, 0).to_numpy()
            most_evidence = evidence[is_sure].max()
    return best
