"""Train a conditional network, and choose the passes by which it forecasts a row's cells."""

from dataclasses import replace

import numpy as np

from pyod_context.arrays import narrow
from pyod_context.fitting.settings import Recipe
from pyod_context.fitting.training import Training
from pyod_context.scoring.fields import Lookup
from pyod_context.scoring.models.evidence import EvidenceTables
from pyod_context.scoring.models.forecaster import Forecaster
from pyod_context.scoring.rows import in_chunks
from pyod_context.scoring.statistics.classes import Classes
from pyod_context.scoring.statistics.counts import Counts

_ROWS_TO_EMBED, _ROWS_IN_A_CLASS = 30, 5
"""The network would learn a smaller group or a rarer value by heart. Counts serve those better."""

_MOST_EMBEDDED = 2_048
"""In the default number of steps, any further group would be met too seldom to learn."""

_PASSES = 3
"""Each hides its share of the columns. A pass for each column would see more, at far more cost."""

_DEALS, _ROWS_TO_COMPARE = 8, 512
"""Columns are dealt out to the passes in so many ways, which are compared on so many rows.
Most deals do as well as the best, but some hide a column with the one that forecasts it."""


def fit_forecaster(recipe: Recipe, training: Training) -> Forecaster:
    from pyod_context.fitting.torch.conditional import train_conditional

    features, statistics = training.features, training.statistics
    tables = _evidence_tables(recipe, training)
    evidence = training.out_of_fold(
        lambda rows, others: tables.with_statistics(features, others)(rows, narrow)
    )
    columns = np.unique(features.column_sums(features.content).places, return_inverse=True)[1]
    is_redundant = np.array([field.name in features.redundant for field in features.content])
    is_redundant &= recipe.objective.shown == "some"
    network = train_conditional(
        recipe, tables, evidence, columns, is_redundant, training.held_out, training.rng
    )
    everything = np.ones((int(recipe.objective.shown == "all"), len(columns)))
    remainders = tables.content_classes.remainders(statistics.frequencies.overall)
    forecaster = Forecaster(
        tables, network, statistics.frequencies, everything, everything, remainders
    )
    if recipe.objective.shown != "some":
        return forecaster
    return _with_best_passes(forecaster, columns, is_redundant, training)


def _evidence_tables(recipe: Recipe, training: Training) -> EvidenceTables:
    features, learned = training.features, training.rows.take(~training.held_out)
    n, described = features.n_categorical, len(training.statistics.frequencies.parts)
    embedded = (_MOST_EMBEDDED, _ROWS_TO_EMBED) if recipe.statistics else (None, 1)
    classed = recipe.max_categories, _ROWS_IN_A_CLASS if recipe.statistics else 1
    return EvidenceTables(
        Classes.commonest(Counts.of(learned.groups[:, :n], features.group_sizes[:n]), *embedded),
        Classes.commonest(Counts.of(learned.codes, features.code_sizes), *classed),
        training.statistics.effects,
        training.statistics.group_rows[:described],
        tuple(
            np.array(field.ordinals if isinstance(field, Lookup) else ())
            for field in features.groups[:described]
        ),
    )


def _with_best_passes(
    forecaster: Forecaster, columns: np.ndarray, is_redundant: np.ndarray, training: Training
) -> Forecaster:
    """Columns that are hidden together cannot forecast each other, so related ones should part.

    Redundant fields are always hidden, and have a pass of their own that sees all the others.
    """
    rng, dealt_columns = training.rng, np.unique(columns[~is_redundant])
    n_columns = len(dealt_columns)
    places = rng.permutation(np.flatnonzero(training.unlearned))[:_ROWS_TO_COMPARE]
    rows = training.new_rows.take(places)

    def dealt() -> Forecaster:
        turns = np.full(columns.max() + 1, _PASSES)
        turns[dealt_columns] = rng.permutation(n_columns) % _PASSES
        judged = (turns[columns] == np.unique(turns)[:, None]).astype(float)
        return replace(forecaster, visible=(1 - judged) * ~is_redundant, judged=judged)

    def loss(option: Forecaster) -> float:
        return float(in_chunks(lambda x: option(x, ()), 128, rows).row.mean())

    return min((dealt() for _ in range(_DEALS if n_columns > _PASSES else 1)), key=loss)
