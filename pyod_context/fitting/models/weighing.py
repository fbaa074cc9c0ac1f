"""Weigh a trained network's views of each field, on rows that it did not learn."""

from dataclasses import replace
from functools import reduce

import numpy as np

from pyod_context.fitting.lesson import Lesson
from pyod_context.fitting.models.leniency import fit_leniency
from pyod_context.fitting.models.strangers import as_strangers
from pyod_context.scoring.models.evidence import Evidence
from pyod_context.scoring.models.views import CONTEXT, OVERALL, ROW, Surprises, ViewModel
from pyod_context.scoring.rows import Rows

_LEAST_WEIGHT = 0.05
"""In squared nats. Views that add next to nothing then share a field equally, and not by chance."""

_ROWS_TO_DOUBT = 50
"""Gains measured on so few rows are off by about a nat, so there the views weigh nearly alike."""

_OVERALL_WEIGHT = 0.1
"""Twice the least, so that plain rarity decides where neither the context nor the row adds much."""

_CONTRAST = 0.5
"""Under a trusted context, this share of a category's overall surprise is taken off. A value that
is common elsewhere but not here then outranks one that is uncommon everywhere."""

_CONTRAST_REACH = 2.0
"""In nats above the typical. No more is taken off beyond, so a rare value is not excused."""

_NUMBER_CONTRAST, _NUMBER_REACH = 0.3, 1.0
"""The same for a number. Its reach is about two deviations, beyond which it is odd anywhere."""


def weigh_views(
    model: ViewModel, lesson: Lesson, evidence: Evidence, sample: np.ndarray
) -> tuple[ViewModel, np.ndarray]:
    """Return also what the better of the row and context views may add to the overall one."""
    features, n = lesson.features, len(lesson.features.codes)
    rows, views = _every_view(model, lesson, evidence, sample)
    known = np.hstack([np.ones(rows.codes.shape), ~np.isnan(rows.values)])
    cells = [np.hstack(view) * known for view in views.values()]
    row, context, overall = map(_typical, cells)
    weights = _view_weights(context - row, overall - context, rows.size, features.trusts_context)
    if features.trusts_context:
        # Along a continuous context there is no "elsewhere" for a number to have come from.
        for_numbers = 0.0 if features.covariates else _NUMBER_CONTRAST
        is_category = np.arange(len(overall)) < n
        weights[OVERALL] = -np.where(is_category, _CONTRAST, for_numbers)
        most = overall + np.where(is_category, _CONTRAST_REACH, _NUMBER_REACH)
        views[OVERALL] = Surprises(*np.split(np.minimum(cells[OVERALL], most), [n], axis=1))
        model = replace(model, most_overall=most)
    model = replace(model, weights=weights)
    surprises = model.combine(views, rows)
    typical = _typical(surprises)
    # A field is taken for noise only if its gain is small beyond doubt.
    doubt = (cells[OVERALL] - cells[ROW]).std(axis=0) / np.sqrt(rows.size)
    gains = overall - np.minimum(row, context) + doubt
    counts = model.frequencies.overall
    leniency = fit_leniency(
        features, lesson.rows, counts, surprises - typical, gains, context - row
    )
    return replace(model, typical=typical, leniency=leniency), gains


def _every_view(
    model: ViewModel, lesson: Lesson, evidence: Evidence, sample: np.ndarray
) -> tuple[Rows, dict[int, Surprises]]:
    """Of the training rows at the places in `sample`, in any order."""
    unweighed = replace(model, weights=np.ones_like(model.weights))
    # One at a time, since each part has a copy of the counts.
    parts = as_strangers(unweighed, lesson, evidence, sample)
    rows, found = zip(*((p.rows, p.model.views(p.rows, p.evidence)) for p in parts), strict=True)
    views = {
        view: Surprises(*map(np.concatenate, zip(*(part[view] for part in found), strict=True)))
        for view in (ROW, CONTEXT, OVERALL)
    }
    return reduce(Rows.join, rows), views


def _view_weights(
    row_gains: np.ndarray, context_gains: np.ndarray, n_rows: int, trusts_context: bool
) -> np.ndarray:
    """Each view of each field weighs the square of what it adds, in nats, to the view before."""
    weights = np.zeros((3, len(row_gains)))
    weights[[ROW, CONTEXT]] = np.maximum([row_gains, context_gains], 0) ** 2 + _LEAST_WEIGHT
    weights[OVERALL] = _OVERALL_WEIGHT
    weights += _ROWS_TO_DOUBT / n_rows
    weights[OVERALL] *= not trusts_context
    return weights / weights.sum(axis=0)


def _typical(cells: np.ndarray) -> np.ndarray:
    """Each column's mean, but for its few most surprising cells."""
    return np.minimum(cells, np.quantile(cells, 0.995, axis=0)).mean(axis=0)
