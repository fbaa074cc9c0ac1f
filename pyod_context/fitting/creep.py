"""Find the actors whose numbers have crept far away, too slowly for any row to be flagged."""

import numpy as np
import pandas as pd

from pyod_context.fitting.updating.reservoir import Reservoir
from pyod_context.scoring.drift.profile import Creep
from pyod_context.scoring.features import Features
from pyod_context.table.columns import UNSEEN, Category, Number
from pyod_context.table.frames import Name

_LATEST_ROWS, _FIRST_SHARE = 20, 1 / 4
"""An actor's latest rows are held against this share of all its rows, the first."""

_LEAST_ROWS = 10
"""Of each. With fewer, a median says little."""

_FAR, _SURE = 2.0, 5.0
"""The medians must be so many of the rows' mean deviations apart, and so many standard errors."""

_MEDIANS_ERROR = np.pi / 2
"""For normal errors, in mean deviations, times the root of the number of rows."""

_MOST_ACTORS = 100
"""Those that have moved furthest are kept, for each column."""


def find_creep(features: Features, sample: Reservoir, name: Name) -> list[Creep]:
    """Among learned rows, which are in the order that they came. Only updates can creep."""
    schema, found = features.schema, []
    if (
        type(schema[name]) is not Number
        or name not in features.scored
        or not sample.update_index.any()
    ):
        return []
    values = pd.Series(schema.cells(sample.rows, name)).replace([np.inf, -np.inf], np.nan).dropna()
    # Amounts vary by a share of their size.
    levels = np.log(values) if (values > 0).all() else values
    for actor in (n for n in features.context if isinstance(schema[n], Category)):
        codes = pd.Series(schema.cells(sample.rows, actor))[values.index]
        rows = levels.groupby(codes)
        place, size = rows.cumcount(), rows.transform("size")
        is_first = place < _FIRST_SHARE * size
        is_latest = (
            (place >= size - _LATEST_ROWS) & (sample.update_index[values.index] > 0) & ~is_first
        )
        n_first, n_latest = (some.groupby(codes).sum() for some in (is_first, is_latest))
        first, latest = (_medians(levels, codes, some) for some in (is_first, is_latest))
        centres = codes.map(first).where(is_first, codes.map(latest).where(is_latest))
        distance = (latest - first).abs() / (levels - centres).abs().groupby(codes).mean()
        error = _MEDIANS_ERROR * np.sqrt(1 / n_first + 1 / n_latest)
        is_far = (distance > np.maximum(_FAR, _SURE * error)) & (
            np.minimum(n_first, n_latest) >= _LEAST_ROWS
        )
        then, now = (_medians(values, codes, some) for some in (is_first, is_latest))
        for code in distance[is_far & (distance.index != UNSEEN)].nlargest(_MOST_ACTORS).index:
            found.append(Creep(actor, int(code), float(then[code]), float(now[code])))
    return found


def _medians(values: pd.Series, codes: pd.Series, is_counted: pd.Series) -> pd.Series:
    return values.where(is_counted).groupby(codes).median()
