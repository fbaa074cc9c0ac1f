"""A signal that is written as docs/architecture.md says needs nothing else."""

import pickle
from dataclasses import dataclass

import numpy as np

from pyod_context.history import fitting
from pyod_context.history.registers import Register, Step
from pyod_context.history.signal import Phrases, Signal
from pyod_context.storage.codec import stored
from tests.history.logs import burst, later, past, timed
from tests.support import assert_parity


@dataclass(frozen=True)
class Spent(Register):
    spans = (86_400.0,)

    def step(self, past):
        return Step(1.0, past.cells("bytes"))


@stored("spending in a test")
@dataclass(frozen=True, kw_only=True)
class Spending(Signal):
    kind, slopes, columns = "spending", (10.0, 20.0), ("bytes",)

    @classmethod
    def propose(cls, log):
        yield cls(track=log.first)

    @property
    def registers(self):
        return (Spent(self.track),)

    def miss(self, past):
        return np.log1p(past[Spent(self.track)])

    def describe(self, past, wording):
        totals = past[Spent(self.track)][:, 0]
        return Phrases([f"{total:,.0f} bytes of late" for total in totals], ["fewer"] * len(totals))


def test_it_is_fitted_stored_updated_exported_and_explained(monkeypatch, serve):
    monkeypatch.setattr(fitting, "KINDS", [*fitting.KINDS, Spending])
    detector = pickle.loads(pickle.dumps(timed("CADI").fit(past()))).partial_fit(later()[:20])
    log = burst(3, "u8", seconds=0, bytes=[1e6, 150, 150])
    stream = serve(detector).stream()
    scored = [stream.score_record(record) for record in log.to_dict("records")]
    assert_parity([one.score for one in scored], detector.decision_function(log))
    assert detector.explain(log)["user: spending"].diff()[1] > 50
    assert scored[1].reasons(top=1)["value"][0].startswith("1,000,")
