"""The README's own line on public logs, trained on the past and tested on the future."""

import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import protocol
from benchmarks.events import measure
from pyod_context import CWAE

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_data")]


@pytest.mark.parametrize(("site", "least"), [("santos", 0.98), ("shaw", 0.97)])
def test_two_days_of_alerts_are_enough(site, least):
    """At shaw the attack is on a quiet host, whose own odd alerts must not excuse it."""
    task = protocol.alerts(site)
    detector = CWAE(context="host", contamination=0.01, random_state=0).fit(task.train)
    assert roc_auc_score(task.labels, detector.decision_function(task.test)) > least
    assert detector.predict(task.test[task.labels == 0]).mean() < 0.025


def test_ten_thousand_terminals_do_not_drown_the_amount():
    log = protocol.cards()
    with pytest.warns(UserWarning, match="'terminal'.*categorical="):
        detector = CWAE(context="customer", random_state=0).fit(log.train)
    judged = log.labels >= 0
    ours = average_precision_score(log.labels[judged], detector.decision_function(log.test[judged]))
    assert ours > measure("cards", "pandas, no time", 0)["precision"] - 0.02


def test_history_finds_the_attack_on_a_quiet_host():
    figures = measure("shaw", "CWAE", 0)
    assert figures["auroc"] > 0.995
    assert figures["flagged"] < 0.03


@pytest.mark.filterwarnings("ignore:Column 'command' has values")
def test_masqueraders_are_found_as_well_as_by_naive_bayes():
    assert measure("masquerade", "pandas", 0)["cases"] == pytest.approx(0.547, abs=0.001)
    assert measure("masquerade", "CWAE", 0)["cases"] > 0.55
