"""A log that is walked a few actors at a time, as on Spark, against one that is walked whole."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest

from pyod_context import CADI
from pyod_context.history.signals.counts import Peaked
from pyod_context.history.walking import TrainingLog
from tests.history.logs import awkward, past
from tests.released import write
from tests.support import assert_parity


def in_parts(log, walk):
    [stretch], by_actor = log.stretches, {}
    pauses = walk([stretch]).remembered.pauses
    for actor in dict.fromkeys(track.actor for track in walk.blank.tracks):
        parts = walk.schema.cells(stretch.rows, actor) % 3
        walks = (walk([stretch.take(parts == n)], replace(pauses, latest=np.inf)) for n in range(3))
        walked, order = reduce(walk.added, walks), np.argsort(np.argsort(parts, kind="stable"))
        by_actor[actor] = walked._replace(judged=walked.judged.take(order), past=walked.past[order])
    walked = walk.combined(by_actor)
    return walked._replace(remembered=replace(walked.remembered, pauses=pauses))


@pytest.mark.filterwarnings("ignore:Left out", "ignore:Most values")
@pytest.mark.parametrize(
    ("rows", "later", "options"),
    [
        (past, awkward, {"entities": "terminal"}),
        (write.regular, write.later, {}),
        (write.short_lived, write.later, {"entities": "channel"}),
    ],
)
def test_parts_add_up_to_the_whole(rows, later, options, monkeypatch):
    def fit():
        return CADI(context="user", time="time", n_estimators=3, random_state=0, **options).fit(
            rows()
        )

    whole = fit()
    monkeypatch.setattr(TrainingLog, "walked", in_parts)
    parts = fit()
    one, other = (detector._state.history for detector in (whole, parts))
    for table, twin in zip(one.remembered.tables, other.remembered.tables, strict=True):
        assert table.keys.tolist() == twin.keys.tolist()
        assert_parity(table.entries, twin.entries)
    assert [*map(list, one.value_rows)] == [*map(list, other.value_rows)]
    # A newcomer's usual peak is a quantile over all actors, which parts give only nearly.
    exact = [signal.name for signal in one.signals if not isinstance(signal, Peaked)]
    assert_parity(*(detector.explain(later())[exact] for detector in (whole, parts)))
    for signal, twin in zip(one.signals, other.signals, strict=True):
        for peaks, others in zip(*(getattr(s, "peaks", ()) for s in (signal, twin)), strict=True):
            for name in ("actors", "levels", "n_windows"):
                assert_parity(getattr(peaks, name), getattr(others, name))
