"""Train a conditional network, and weigh its views."""

from dataclasses import replace

import numpy as np

from pyod_context.fitting.lesson import FittedModel, Lesson
from pyod_context.fitting.models.evidence import fit_evidence
from pyod_context.fitting.models.prototypes import with_prototypes
from pyod_context.fitting.settings import Recipe
from pyod_context.scoring.models.evidence import Evidence
from pyod_context.scoring.models.views import CONTEXT, OVERALL, ROW, ViewModel
from pyod_context.scoring.rows import Rows, in_chunks
from pyod_context.scoring.statistics.classes import Classes
from pyod_context.scoring.statistics.counts import Counts
from pyod_context.scoring.statistics.frequencies import Frequencies

_PASSES = 3
"""Each hides a third of the columns. A pass for each column would see more, at far more cost."""

_ROWS_TO_WEIGH = 2_000
"""Enough to know a mean surprise to a few hundredths of a nat."""

_LEAST_WEIGHT = 0.05
"""In squared nats. Views that add next to nothing then share a field equally, and not by chance."""

_OVERALL_WEIGHT = 0.1
"""Twice the least, so that plain rarity decides where neither the context nor the row adds much."""

_CONTRAST = 0.4
"""Under a trusted context, this share of a category's overall surprise is taken off. A value that
is common elsewhere but not here then outranks one that is rare everywhere. With the whole taken
off, a value never seen anywhere would count for nothing."""

_RESOLUTION = {"all": 1e-6, "some": 0.05, "none": 0.05}
"""In nats. A network that sees what it reconstructs has tiny losses, and they are all there is."""


def fit_views(recipe: Recipe, lesson: Lesson) -> FittedModel:
    features, rows, held_out, rng = lesson
    model, evidence = fit_likelihood(recipe, lesson)
    if recipe.objective.shown == "some":
        # Without held-out rows, the training rows have to do.
        sample = rng.permutation(np.flatnonzero(held_out | ~held_out.any()))[:_ROWS_TO_WEIGH]
        model = _weigh(model, rows.take(sample), evidence.take(sample), features.trusts_context)
        model = with_prototypes(model, lesson, rows.take(sample))
    raw = in_chunks(model.less_one().score, model.chunk_rows, rows, evidence).scores
    return FittedModel(model, raw, _RESOLUTION[recipe.objective.shown])


def fit_likelihood(recipe: Recipe, lesson: Lesson) -> tuple[ViewModel, Evidence]:
    """The model that scores by the plain -log P(content | context), and what it learned from."""
    from pyod_context.fitting.torch.conditional import train_conditional

    features, rows = lesson.features, lesson.rows
    tables, evidence = fit_evidence(recipe, lesson)
    sums = features.column_sums(features.content)
    columns = np.unique(sums.places, return_inverse=True)[1]
    network = train_conditional(recipe, tables, evidence, columns, lesson.held_out, lesson.rng)
    described = slice(len(tables.group_rows))
    frequencies = Frequencies.of(
        rows.groups[:, described], features.group_sizes[described], rows.codes, features.code_sizes
    )
    visible, judged = _passes(recipe.objective.shown, columns)
    weights = np.zeros((3, len(columns)))
    weights[ROW if len(visible) else CONTEXT] = 1
    model = ViewModel(
        tables,
        network,
        frequencies,
        visible,
        judged,
        remainders=_remainders(frequencies.overall, tables.content_classes),
        if_missing=np.log(rows.size) * ~np.isnan(rows.values).any(axis=0),
        weights=weights,
        typical=np.zeros(len(columns)),
        columns=sums,
    )
    return model, evidence


def _passes(shown: str, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fields that each pass of the row view sees, and those that it judges."""
    if shown == "some":
        judged = np.array([columns % _PASSES == i for i in np.unique(columns % _PASSES)], float)
        return 1 - judged, judged
    everything = np.ones((int(shown == "all"), len(columns)))
    return everything, everything


def _weigh(model: ViewModel, rows: Rows, evidence: Evidence, trusts_context: bool) -> ViewModel:
    """Weigh each view of each field by the square of what it adds, in nats, to the view before."""
    views = replace(model, weights=np.ones_like(model.weights)).less_one().views(rows, evidence)
    known = np.hstack([np.ones(rows.codes.shape), evidence.present])
    row, context, overall = (_typical(np.hstack(view) * known) for view in views.values())
    weights = np.empty_like(model.weights)
    weights[ROW] = np.maximum(context - row, 0) ** 2 + _LEAST_WEIGHT
    weights[CONTEXT] = np.maximum(overall - context, 0) ** 2 + _LEAST_WEIGHT
    weights[OVERALL] = 0 if trusts_context else _OVERALL_WEIGHT
    weights /= weights.sum(axis=0)
    if trusts_context:
        weights[OVERALL, : rows.codes.shape[1]] = -_CONTRAST
    model = replace(model, weights=weights)
    return replace(model, typical=_typical(model.combine(views, rows)))


def _remainders(counts: Counts, classes: Classes) -> np.ndarray:
    shares = np.split(counts.shares, counts.offsets[1:])
    parts = [np.log(np.bincount(t, s)[t] / s) for t, s in zip(classes.tables, shares, strict=False)]
    return np.concatenate([np.zeros(0), *parts])


def _typical(cells: np.ndarray) -> np.ndarray:
    """Each column's mean, but for its few most surprising cells."""
    return np.minimum(cells, np.quantile(cells, 0.995, axis=0)).mean(axis=0)
