"""Train a conditional network, and deal a row's cells out to the passes that forecast them."""

import numpy as np

from pyod_context.arrays import narrow
from pyod_context.fitting.settings import Recipe
from pyod_context.fitting.training import Training
from pyod_context.scoring.fields import Lookup
from pyod_context.scoring.models.evidence import EvidenceTables
from pyod_context.scoring.models.forecaster import Forecaster
from pyod_context.scoring.statistics.classes import Classes
from pyod_context.scoring.statistics.counts import Counts

_ROWS_TO_EMBED, _ROWS_IN_A_CLASS = 30, 5
"""The network would learn a smaller group or a rarer value by heart. Counts serve those better."""

_MOST_EMBEDDED = 2_048
"""In the default number of steps, any further group would be met too seldom to learn."""

_PASSES = 3
"""Each hides its share of the columns. A pass for each column would see more, at far more cost."""


def fit_forecaster(recipe: Recipe, training: Training) -> Forecaster:
    from pyod_context.fitting.torch.conditional import train_conditional

    features, statistics = training.features, training.statistics
    tables = _evidence_tables(recipe, training)
    evidence = training.out_of_fold(
        lambda rows, others: tables.with_statistics(features, others)(rows, narrow)
    )
    columns = np.unique(features.column_sums(features.content).places, return_inverse=True)[1]
    network = train_conditional(recipe, tables, evidence, columns, training.held_out, training.rng)
    remainders = tables.content_classes.remainders(statistics.frequencies.overall)
    visible, judged = _passes(recipe.objective.shown, columns, training.rng)
    return Forecaster(tables, network, statistics.frequencies, visible, judged, remainders)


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


def _passes(
    shown: str, columns: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The fields that each pass sees, and those that it judges. Columns are dealt out at random."""
    if shown != "some":
        everything = np.ones((int(shown == "all"), len(columns)))
        return everything, everything
    turns = rng.permutation(columns.max() + 1)[columns] % _PASSES
    judged = (turns == np.unique(turns)[:, None]).astype(float)
    return 1 - judged, judged
