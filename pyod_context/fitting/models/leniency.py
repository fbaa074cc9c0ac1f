"""Decide how much surprise each field is allowed before it counts."""

import numpy as np

from pyod_context.scoring.features import Features
from pyod_context.scoring.fields import Binned, Clock, Discrete, Lookup
from pyod_context.scoring.models.leniency import GAP_SURPRISE, Leniency
from pyod_context.scoring.rows import Rows
from pyod_context.scoring.statistics.counts import Counts
from pyod_context.table.columns import UNSEEN

_TELLING = 0.1
"""In nats. A field that its context and row predict by much less than this is taken for noise."""

_STRICT = -2.0
"""The allowance of a field that is no noise. Its whole range counts, since a row in the wrong
context is a little odd in many cells."""

_NOISE_MARGIN = 1.0
"""Among m noise fields the highest surprise is about log m. They are allowed this much more."""

_SPREADS_ALLOWED = 2.0
"""A category is also allowed this many times the excess that one normal row in ten has. A new
terminal is very surprising in nats, but where it is routine it says nothing."""

_LEAST_CEILING = 7.0
"""In nats: one in a thousand. Even where new values are common, a known one can be odd."""

_NEVER_SEEN = 4.0
"""In nats: more than contexts' locations differ, so such a value ranks first in any context."""

_SELDOM = 0.01
"""A column with a smaller share of gaps gives the network too few to learn from."""


def noisiness(gains: np.ndarray) -> np.ndarray:
    """From 1 for a field that nothing predicts, down to 0."""
    return np.exp(-np.maximum(gains, 0) / _TELLING)


def fit_leniency(
    features: Features,
    rows: Rows,
    counts: Counts,
    surprises: np.ndarray,
    gains: np.ndarray,
    row_gains: np.ndarray,
) -> Leniency:
    """`surprises` are the fields of rows that were not learned, less their typical values."""
    noise, n = noisiness(gains), len(features.codes)
    allowances = (1 - noise) * _STRICT + noise * (np.log1p(noise.sum()) + _NOISE_MARGIN)
    allowances[:n] += _SPREADS_ALLOWED * np.quantile(surprises[:, :n], 0.9, axis=0).clip(0)
    seldom = np.isnan(rows.values).mean(axis=0) < _SELDOM
    return Leniency(
        allowances, ceilings(features, counts), seldom[:, None].astype(float), row_gains
    )


def ceilings(features: Features, counts: Counts) -> np.ndarray:
    both = zip(features.codes, counts.tables, strict=True)
    return np.concatenate([np.zeros(0), *(_ceilings(features, *pair) for pair in both)])


def _ceilings(features: Features, field: Discrete, counts: np.ndarray) -> np.ndarray:
    """A network can be surer than its rows warrant. Nothing is rarer than a value never seen."""
    # By Good and Turing, new values are about as frequent as those seen once.
    if_new = max(np.log(counts.sum() / (np.count_nonzero(counts == 1) + 1)), _LEAST_CEILING)
    most = if_new + _NEVER_SEEN * ((counts == 0) & isinstance(field, Lookup))
    most[gap_code(features, field)] = GAP_SURPRISE
    most[UNSEEN] = if_new + _NEVER_SEEN
    return most


def gap_code(features: Features, field: Discrete) -> int:
    if isinstance(field, Clock):
        return field.size - 1
    if isinstance(field, Binned):
        return field.missing
    return int(features.schema[field.name].encode_one(None))
