"""Check a finished graph against Python."""

from collections import defaultdict

import numpy as np

from pyod_context.export.inputs import Form, feeds
from pyod_context.export.subjects import Subject
from pyod_context.runtime.format import NEW_ENTRIES
from pyod_context.runtime.options import open_on_cpu
from pyod_context.runtime.probes import probe_history
from pyod_context.table.schema import Encoded

TOLERANCE = 1e-4
"""Absolute plus relative."""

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
    allowed = defaultdict(float, contributions=_MOST_TIED * len(rows.codes))
    for start in range(0, len(rows.codes), size):
        chunk = rows.take(slice(start, start + size))
        wanted = subject.compute(chunk)
        given = feeds(subject.description.schema, form, chunk)
        if history := subject.description.history:
            given |= probe_history(history, len(chunk.codes))
        found = session.run([*wanted], given)
        for (output, ours), graphs in zip(wanted.items(), found, strict=True):
            is_close = np.isclose(
                graphs, ours, tolerance, tolerance, equal_nan=output == NEW_ENTRIES
            )
            wrong = np.argwhere(~is_close)
            allowed[output] -= len(np.unique(wrong[:, 0]))
            if allowed[output] < 0:
                place = tuple(wrong[0])
                what = {"score": "", "contributions": "a contribution of "}.get(
                    output, f"the {output!r} of "
                )
                hint = " LOF's score is ambiguous where distances tie." * ("LOF" in subject.name)
                raise ParityError(
                    f"Nothing was written: the graph of {subject.name} scores {what}row "
                    f"{start + place[0]} of the check as {graphs[place]:.7g}, and Python as "
                    f"{ours[place]:.7g}.{hint}"
                )
