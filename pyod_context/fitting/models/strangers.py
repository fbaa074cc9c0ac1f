"""A trained network's own training rows, as the model would meet them if they were new."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyod_context.fitting.leaving_out import leave_out
from pyod_context.fitting.lesson import Lesson
from pyod_context.fitting.models.leniency import gap_code
from pyod_context.scoring.fields import Lookup
from pyod_context.scoring.models.evidence import Evidence
from pyod_context.scoring.models.views import ViewModel
from pyod_context.scoring.rows import Rows
from pyod_context.table.columns import UNSEEN


class Strangers(NamedTuple):
    """The training rows at some `places`, and the model without them in its counts."""

    places: np.ndarray
    model: ViewModel
    rows: Rows
    evidence: Evidence


def as_strangers(
    model: ViewModel, lesson: Lesson, evidence: Evidence, places: np.ndarray
) -> Iterator[Strangers]:
    """A value that no other row has is unseen, or tomorrow's new values would all be alarms.

    The published methods hold no rows out, and know every training value.
    """
    features, counts = lesson.features, model.frequencies.overall
    classes = model.tables.content_classes
    shares_a_class = (_end_to_end(classes.tables) == 0) & (_end_to_end(counts.tables) > 0)
    is_named = np.array([isinstance(field, Lookup) for field in features.codes], bool)
    gaps = [gap_code(features, field) for field in features.codes]
    for is_chosen, frequencies in leave_out(model.frequencies, lesson.rows, lesson.periods):
        some, others = places[is_chosen[places]], frequencies.overall
        rows, told, less = lesson.rows.take(some), evidence.take(some), model
        if lesson.held_out.any():
            n_others = _end_to_end(others.tables)[rows.codes + counts.offsets]
            is_new = is_named & (n_others == 0) & (rows.codes != gaps)
            rows = rows._replace(codes=np.where(is_new, UNSEEN, rows.codes))
            told = told._replace(classes=classes(rows.codes))
            rarer = np.log(counts.shares / others.shares)
            less = replace(model, remainders=model.remainders + rarer * shares_a_class)
        yield Strangers(some, replace(less, frequencies=frequencies), rows, told)


def _end_to_end(tables: tuple[np.ndarray, ...]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *tables])
