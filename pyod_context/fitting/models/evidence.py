"""Fit the tables that tell a conditional network about a row."""

import numpy as np

from pyod_context.arrays import narrow
from pyod_context.fitting.lesson import Lesson
from pyod_context.fitting.settings import Recipe
from pyod_context.scoring.fields import Lookup
from pyod_context.scoring.models.evidence import Evidence, EvidenceTables
from pyod_context.scoring.statistics.classes import Classes
from pyod_context.scoring.statistics.counts import Counts
from pyod_context.scoring.statistics.effects import Spread
from pyod_context.scoring.statistics.frequencies import Frequencies

_ROWS_TO_EMBED = 30
"""A smaller group's embedding would learn its rows by heart. Its statistics serve it better."""

_MOST_EMBEDDED = 2_048
"""In the default number of steps, any further group would be met too seldom to learn."""


def fit_evidence(recipe: Recipe, lesson: Lesson) -> tuple[EvidenceTables, Frequencies, Evidence]:
    """The last is the training rows' evidence, with each row left out of its own statistics."""
    features, rows = lesson.features, lesson.rows
    n, sizes = features.n_categorical, features.group_sizes
    embedded = (_MOST_EMBEDDED, _ROWS_TO_EMBED) if recipe.statistics else (None, 1)
    described = slice(n if recipe.statistics else 0)
    statistics, left_out = lesson.statistics(described.stop)
    effects = statistics.effects
    tables = EvidenceTables(
        Classes.commonest(Counts.of(rows.groups[:, :n], sizes[:n]), *embedded),
        Classes.commonest(Counts.of(rows.codes, features.code_sizes), recipe.max_categories),
        effects,
        statistics.group_rows[described],
        tuple(
            np.array(field.ordinals if isinstance(field, Lookup) else ())
            for field in features.groups[described]
        ),
    )
    shift = Spread(left_out.location - effects.centre, left_out.log_scale - effects.log_deviation)
    return tables, statistics.frequencies, tables.less_one()(rows, narrow, shift)
