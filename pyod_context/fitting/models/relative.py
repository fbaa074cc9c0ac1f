"""Fit the statistics that make content relative to its context."""

import numpy as np

from pyod_context.fitting.effects import fit_effects
from pyod_context.scoring.features import Features
from pyod_context.scoring.models.relative import RelativeFeatures
from pyod_context.scoring.rows import Rows
from pyod_context.scoring.statistics.frequencies import Frequencies

_NEGLIGIBLE = 0.1
"""A row that moves its own feature by less than this stays in its statistics. New rows then tie
exactly with equal training rows, without which LOF would take them all for outliers."""


def fit_relative(features: Features, rows: Rows) -> tuple[RelativeFeatures, np.ndarray]:
    """Return also what members learn from: the rows' features, each left out of its statistics."""
    frequencies = Frequencies.of(rows.groups, features.group_sizes, rows.codes, features.code_sizes)
    effects, spread = fit_effects(rows.groups, features.group_sizes, rows.values)
    n = len(features.codes)
    left_out = RelativeFeatures(frequencies.less_one(), effects, np.zeros(n))(rows, spread)
    relative = RelativeFeatures(frequencies, effects, left_out[:, :n].mean(axis=0))
    left_out[:, :n] -= relative.mean_surprise
    served = relative(rows)
    learned = np.where(np.abs(served - left_out) < _NEGLIGIBLE, served, left_out)
    return relative, relative.for_members(learned)
