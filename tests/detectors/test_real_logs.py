"""The README's own line on public logs, trained on the past and tested on the future."""

import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import protocol
from benchmarks.events import pandas_scores
from pyod_context import CWAE

pytestmark = pytest.mark.usefixtures("real_data")


@pytest.mark.parametrize(("site", "least"), [("santos", 0.98), ("shaw", 0.97)])
def test_two_days_of_alerts_are_enough(site, least):
    """At shaw the attack is on a quiet host, whose own odd alerts must not excuse it."""
    task = protocol.alerts(site)
    detector = CWAE(context="host", contamination=0.01, random_state=0).fit(task.train)
    assert roc_auc_score(task.labels, detector.decision_function(task.test)) > least
    assert detector.predict(task.test[task.labels == 0]).mean() < 0.025


def test_ten_thousand_terminals_do_not_drown_the_amount():
    task = protocol.cards()
    with pytest.warns(UserWarning, match="'terminal'.*categorical="):
        detector = CWAE(context="customer", random_state=0).fit(task.train)
    ours, rival = detector.decision_function(task.test), pandas_scores(task, task.test)
    assert (
        average_precision_score(task.labels, ours)
        > average_precision_score(task.labels, rival) - 0.02
    )
