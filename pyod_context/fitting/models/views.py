"""Fit the model behind CWAE, CVAE and CMDN."""

from dataclasses import replace

import numpy as np

from pyod_context.fitting.lesson import FittedModel, Lesson
from pyod_context.fitting.models.evidence import fit_evidence
from pyod_context.fitting.models.leniency import noisiness
from pyod_context.fitting.models.neighbourhood import share_of_numbers, with_neighbourhood
from pyod_context.fitting.models.strangers import as_strangers
from pyod_context.fitting.models.weighing import weigh_views
from pyod_context.fitting.settings import Recipe
from pyod_context.scoring.features import Features
from pyod_context.scoring.models.evidence import Evidence
from pyod_context.scoring.models.leniency import GAP_SURPRISE, Sides
from pyod_context.scoring.models.views import CONTEXT, ROW, ViewModel
from pyod_context.scoring.rows import in_chunks
from pyod_context.scoring.statistics.classes import Classes
from pyod_context.scoring.statistics.counts import PSEUDO_COUNT, Counts
from pyod_context.table.columns import UNSEEN

_PASSES, _PASSES_BESIDE_MIXTURES = 3, 2
"""Each hides its share of the columns. A pass for each column would see more, at far more cost."""

_EFFORT_SAVED = 0.6
"""On a table of numbers alone, where mixtures do most of the work and need the time."""

_ROWS_TO_WEIGH = 2_000
"""Enough to know a mean surprise to a few hundredths of a nat."""

_CONTEXT_WORTH = 3.0
"""Twice the usual. The chosen context is the most telling column, so where the others are forgiven
for telling little, it counts for more."""

_MOST_PRIOR = 70.0
"""In nats. A network can be surer still of a constant column, and e^-88 is 0 in float32."""

_RESOLUTION = {"all": 1e-6, "some": 0.05, "none": 0.05}
"""In nats. A network that sees what it reconstructs has tiny losses, and they are all there is."""


def fit_views(recipe: Recipe, lesson: Lesson) -> FittedModel:
    features, rows, held_out, rng, *_ = lesson
    if recipe.objective.shown == "some":
        effort = 1 - _EFFORT_SAVED * share_of_numbers(features) * (len(features.numbers) > 1)
        recipe = replace(recipe, schedule=replace(recipe.schedule, effort=effort))
    model, evidence = fit_likelihood(recipe, lesson)
    if recipe.objective.shown == "some":
        # Without held-out rows, the training rows have to do.
        sample = rng.permutation(np.flatnonzero(held_out | ~held_out.any()))[:_ROWS_TO_WEIGH]
        model, gains = weigh_views(model, lesson, evidence, sample)
        noise = noisiness(gains[len(features.codes) :])
        model = with_neighbourhood(model, lesson, rows.take(sample), noise)
    model = replace(model, sides=_sides(features))
    raw = np.empty(rows.size)
    for places, less, *tables in as_strangers(model, lesson, evidence, np.arange(rows.size)):
        raw[places] = in_chunks(less.score, model.chunk_rows, *tables).scores
    fitted = FittedModel(model, raw, _RESOLUTION[recipe.objective.shown])
    return fitted._replace(context_worth=_CONTEXT_WORTH) if model.leniency else fitted


def fit_likelihood(recipe: Recipe, lesson: Lesson) -> tuple[ViewModel, Evidence]:
    """The model that scores by the plain -log P(content | context), and what it learned from."""
    from pyod_context.fitting.torch.conditional import train_conditional

    features, rows = lesson.features, lesson.rows
    tables, frequencies, evidence = fit_evidence(recipe, lesson)
    sums = features.column_sums(features.content)
    columns = np.unique(sums.places, return_inverse=True)[1]
    network = train_conditional(recipe, tables, evidence, columns, lesson.held_out, lesson.rng)
    visible, judged = _passes(recipe.objective.shown, columns, features)
    weights = np.zeros((3, len(columns)))
    weights[ROW if len(visible) else CONTEXT] = 1
    model = ViewModel(
        tables,
        network,
        frequencies,
        visible,
        judged,
        remainders=remainders(frequencies.overall, tables.content_classes),
        if_missing=min(np.log(rows.size), GAP_SURPRISE) * ~np.isnan(rows.values).any(axis=0),
        weights=weights,
        typical=np.zeros(len(columns)),
        columns=sums,
        most_prior=_MOST_PRIOR,
    )
    return model, evidence


def _passes(shown: str, columns: np.ndarray, features: Features) -> tuple[np.ndarray, np.ndarray]:
    """The fields that each pass of the row view sees, and those that it judges."""
    if shown == "some":
        turns = columns % (_PASSES_BESIDE_MIXTURES if share_of_numbers(features) > 0.5 else _PASSES)
        judged = np.array([turns == turn for turn in np.unique(turns)], float)
        return 1 - judged, judged
    everything = np.ones((int(shown == "all"), len(columns)))
    return everything, everything


def _sides(features: Features) -> Sides | None:
    if not features.direction:
        return None
    places = {field.name: place for place, field in enumerate(features.values)}
    numbers = np.array([places.get(name, 0) for name in features.scored])
    return Sides(numbers, features.signs_of(features.scored))


def remainders(counts: Counts, classes: Classes) -> np.ndarray:
    """A code without rows, such as that of a gap, is as likely as an unseen one."""
    parts = []
    for rows, table in zip(counts.tables, classes.tables, strict=True):
        is_counted = (rows > 0) | (np.arange(len(rows)) == UNSEEN)
        shares = rows + PSEUDO_COUNT
        parts.append(np.log(np.bincount(table, shares * is_counted)[table] / shares))
    return np.concatenate([np.zeros(0), *parts])
