"""Signals give the same nats as machine code as they do in NumPy."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from pyod_context.history import engine
from tests.history.logs import awkward, trained
from tests.history.monitoring import monitor, two_days


@pytest.mark.filterwarnings("ignore:.*events have come after later ones")
@pytest.mark.parametrize(("detector", "log"), [(trained, awkward), (monitor, two_days)])
def test_compiled_signals_match_numpy(detector, log, monkeypatch):
    reviewer = detector()._state.reviewer
    history = replace(reviewer.history)
    events = reviewer.events(reviewer.select(log()))
    wanted = history.scores(events)
    assert history._signal_kernel._kernel is None
    monkeypatch.setattr(engine, "_EVENTS_TO_COMPILE", 1)
    history = replace(history)
    np.testing.assert_allclose(history.scores(events), wanted, rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(history.trace(events).scores, wanted, rtol=1e-12, atol=1e-12)
    assert history._signal_kernel._kernel is not None
    assert pickle.loads(pickle.dumps(history._signal_kernel))._kernel is None
