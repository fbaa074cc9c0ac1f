"""Check a finished graph against Python."""

from collections import defaultdict

import numpy as np

from pyod_context.export.inputs import Form, feeds
from pyod_context.export.subjects import Subject
from pyod_context.runtime.format import MEASURES, NEW_ENTRIES, NUMBERS
from pyod_context.runtime.options import open_on_cpu
from pyod_context.runtime.probes import probe_history
from pyod_context.runtime.reductions import reduce_numbers
from pyod_context.table.schema import Encoded

TOLERANCE = 1e-4
"""Absolute plus relative."""

FLOAT32_TOLERANCE = 1e-3
"""The same for the float32 form."""

_MOST_ON_A_STEP = 0.005
"""In the float32 form, a value within rounding of a tree's split or a bin's edge may take its other
side. So for a model that has such steps, this share of the rows may differ."""

_MOST_TIED = 0.01
"""A row that is equally near two centres has one score, but two right sets of contributions. So
this share of the rows may differ in those."""

_BYTES_TO_CHECK_AT_ONCE = 2**26
"""Of the graph's widest tensor, which bounds the memory that a large sample needs."""


class ParityError(ValueError):
    """A graph and Python disagree."""


def check_parity(
    content: bytes, subject: Subject, form: Form, rows: Encoded, row_bytes: int, tolerance: float
) -> None:
    """Raise unless the graph gives `rows` the scores and contributions that Python does."""
    session, size = open_on_cpu(content), max(1, _BYTES_TO_CHECK_AT_ONCE // row_bytes)
    on_a_step = _MOST_ON_A_STEP * len(rows.codes) * (form == "float32" and subject.has_steps)
    allowed = defaultdict(lambda: on_a_step, contributions=_MOST_TIED * len(rows.codes))
    for start in range(0, len(rows.codes), size):
        chunk = rows.take(slice(start, start + size))
        wanted = subject.compute(chunk)
        given = feeds(subject.description.schema, form, chunk)
        if form == "float32" and subject.reductions:
            given[NUMBERS] = reduce_numbers(subject.reductions, chunk.numbers)
            if subject.description.history:
                given[MEASURES] = chunk.numbers
        if history := subject.description.history:
            given |= probe_history(history, len(chunk.codes))
        found = session.run([*wanted], given)
        for (output, ours), graphs in zip(wanted.items(), found, strict=True):
            absolute = tolerance
            if form == "float32" and output == "score":
                absolute *= min(subject.score_size, 1)  # Or tiny scores would always pass.
            is_close = np.isclose(
                graphs, ours, tolerance, absolute, equal_nan=output == NEW_ENTRIES
            )
            wrong = np.argwhere(~is_close)
            allowed[output] -= len(np.unique(wrong[:, 0]))
            if allowed[output] < 0:
                place = tuple(wrong[0])
                what = {"score": "", "contributions": "a contribution of "}.get(
                    output, f"the {output!r} of "
                )
                hint = " LOF's score is ambiguous where distances tie." * ("LOF" in subject.name)
                if form == "float32":
                    hint += f" {subject.name} is too sharp for float32: use inputs='encoded'."
                raise ParityError(
                    f"Nothing was written: the graph of {subject.name} scores {what}row "
                    f"{start + place[0]} of the check as {graphs[place]:.7g}, and Python as "
                    f"{ours[place]:.7g}.{hint}"
                )
