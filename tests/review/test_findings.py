"""Findings group odd rows by their cause, and say only what those rows show."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pyod.utils.ad_engine import ADEngine

from pyod_context import CWAE, register_detectors
from pyod_context.datasets import make_payments
from tests.export.cases import PLAIN
from tests.history import logs
from tests.support import numbers

pytestmark = pytest.mark.filterwarnings("ignore:Most values of column")


@cache
def payments():
    rows, _ = make_payments(5_000, n_users=40, contamination=0, random_state=0)
    return rows.set_axis([f"p{number}" for number in range(len(rows))])


def later():
    return payments()[4_000:].copy()


@cache
def detector(time=None):
    return CWAE(context="user", time=time, contamination=0.01, random_state=0).fit(
        payments()[:4_000]
    )


@pytest.fixture(params=[None, "time"])
def scorer(request):
    return detector(request.param)


def holding(findings, label):
    return findings[findings["rows"].map(lambda rows: label in rows)]


def test_a_renamed_value_is_one_finding_and_hides_no_second_reason(scorer, serve):
    rows = later().replace({"shop": {"groceries": "food"}})
    renamed = rows.index[rows["shop"] == "food"]
    rows.loc[renamed[5], "amount"] = 1e6
    for model in (scorer, serve(scorer)):
        findings = model.findings(rows)
        shared = findings[findings["reason"].str.contains("'food'")]
        assert shared["n_rows"].tolist() == [len(renamed)]
        assert f"shop is 'food', which is new, in {len(renamed)} rows" in shared["reason"].item()
        assert len(holding(findings, renamed[6])) == 1
        second = holding(findings, renamed[5]).drop(shared.index)
        assert second["reason"].str.match(r"amount is 1,000,000, but usually .* for user u").item()


def test_every_flagged_row_is_listed_in_order_of_score(scorer):
    findings = scorer.findings(later())
    assert list(findings) == ["score", "n_rows", "rows", "reason"]
    assert findings["score"].is_monotonic_decreasing
    assert {*findings["rows"].sum()} == {*later().index[scorer.predict(later()) == 1]}
    assert findings["n_rows"].tolist() == [*map(len, findings["rows"])]
    assert findings["reason"].str.count(r"\.( |$)").between(1, 2).all()
    assert not findings["reason"].str.contains("nats|score|as odd").any()


def test_one_actors_related_rows_are_one_finding_with_their_own_figures(scorer):
    rows = later()
    user = rows["user"].mode()[0]
    own = rows.index[rows["user"] == user]
    rows.loc[own[:4], "amount"] = [50_000, 61_000, 72_000, 55_000]
    rows.loc[own[9], "amount"] = 0.001
    top = holding(scorer.findings(rows), own[0]).iloc[0]
    assert {*top["rows"]} == {*own[:4]}
    assert re.fullmatch(
        rf"amount is 50,000 to 72,000 in 4 rows, but usually .* for user {user}\.", top["reason"]
    )


def test_a_shift_that_many_actors_share_is_one_finding(scorer):
    rows = later()
    rows.loc[rows.index[600:], "amount"] *= 100
    findings = scorer.findings(rows)
    largest = findings.nlargest(1, "n_rows").iloc[0]
    assert largest["n_rows"] > 350
    assert largest["reason"].startswith(f"amount is unusual in {largest['n_rows']} rows with ")


def test_a_burst_is_one_finding():
    top = logs.trained().findings(logs.with_burst()).iloc[0]
    assert top["n_rows"] >= 25
    assert top["reason"].startswith("40 events in 30 minutes for ")


def test_impact_ranks_by_how_odd_and_how_large():
    rows = later().assign(paid=lambda rows: rows["amount"].map("${:,.2f}".format))
    tiny, large = rows.index[[10, 500]]
    rows.loc[tiny, ["amount", "paid"]] = 1e-9, "$0.00"
    rows.loc[large, ["amount", "paid"]] = 9_000, "$9,000.00"
    rows.loc[tiny, ["shop", "country"]] = "new", "new"
    assert detector().findings(rows)["rows"][0] == [tiny]
    for impact in ("amount", "paid"):
        top = detector().findings(rows, impact=impact).iloc[0]
        assert (top["rows"], top["impact"]) == ([large], 9_000)


@pytest.mark.parametrize(
    ("impact", "message"),
    [("amout", "no column 'amout'.*'amount'"), ("shop", "not numeric"), ("time", "not numeric")],
)
def test_a_bad_impact_column_is_named(impact, message):
    for method in (detector().findings, detector().report):
        with pytest.raises(ValueError, match=message):
            method(later(), impact=impact)


def test_no_flagged_row_makes_no_finding(scorer):
    calm = later()[np.argsort(scorer.decision_function(later())).argsort() < 3]
    for rows in (calm, calm[:0]):
        assert scorer.findings(rows, impact="amount").shape == (0, 5)
    assert "They make 0 findings" in scorer.report(calm).html


def test_a_table_without_a_context_and_a_plain_model_have_findings(serve, tmp_path):
    rows = numbers(300)
    rows[7, 2] = 50
    findings = CWAE(context=None, random_state=0).fit(rows).findings(rows)
    assert findings["rows"][0] == [7]
    assert findings["reason"][0].startswith("column 2 is 50")
    plain = serve(PLAIN["KNN"]().fit(numbers(300)))
    assert plain.findings(rows)["rows"][0] == [7]
    assert "<td>50" in plain.report(rows).html


@pytest.mark.filterwarnings("ignore:Left out as row IDs")
def test_the_report_shows_ignored_and_unknown_columns_only_if_asked(serve):
    rows = payments().assign(ref="REF-" + payments().index, secret="SSN-" + payments().index)
    fitted = CWAE(context="user", ignore="secret", random_state=0).fit(rows[:1_000])
    rows = rows[4_000:].assign(password="hunter2")
    for model in (fitted, serve(fitted)):
        page = model.report(rows).html
        assert ["REF-" in page, "SSN-" in page, "hunter2" in page] == [True, False, False]
        assert "SSN-" in model.report(rows, show="secret").html


def test_pyods_engine_gives_our_reasons():
    engine, rows = register_detectors(ADEngine()), payments()[:600].copy()
    rows.loc["p7", "amount"] = 1e6
    [entry] = engine.explain_findings(engine.detect(rows), top_k=1, X=rows)
    assert entry["index"] == 7
    assert "Reason: amount 1,000,000; usual" in entry["narrative"]
    assert entry["contributing_features"][0]["name"] == "amount"


def test_pyods_engine_honours_exclusions_and_takes_gaps():
    engine = register_detectors(ADEngine())
    rows = pd.DataFrame({"x": numbers(90)[:, 0], "n": pd.array([1, 2, None] * 30, "Int64")})
    plan = engine.plan_detection(
        engine.profile_data(rows), constraints={"exclude_detectors": ["CWAE"]}
    )
    assert plan["detector_name"] == "CADI"
    assert len(engine.run_detection(rows, plan)["scores_train"]) == 90


@pytest.mark.parametrize(
    ("window", "start", "end"),
    [
        ("week", "2026-03-23", "2026-03-30"),
        ("1W", "2026-03-23", "2026-03-30"),
        ("month", "2026-03-01", "2026-04-01"),
        ("3M", "2026-01-01", "2026-04-01"),
    ],
)
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_windows_may_be_calendar_weeks_and_months(window, start, end, zone):
    def zoned(log):
        return log.assign(time=log["time"].dt.tz_localize(zone))

    fitted = logs.timed("CADI").fit(zoned(logs.past()[:300]))
    case = fitted.cases(zoned(logs.burst()), window).iloc[0]
    assert [case["start"], case["end"]] == [pd.Timestamp(day, tz=zone) for day in (start, end)]


def test_a_case_never_joins_two_events_as_one():
    rows = pd.concat([logs.burst(1, bytes=9e4), logs.burst(1, app="new")], ignore_index=True)
    reason = logs.trained().cases(rows, "1D")["reason"][0]
    assert re.match(r"bytes 90,000; .*\. Also in another event, .*app new", reason)


def test_no_row_is_lost_where_two_shared_causes_overlap():
    rows = later()
    rows.loc[rows.index[:50], "shop"] = "new shop"
    rows.loc[rows.index[10:58], "country"] = "new country"
    listed = {*detector().findings(rows)["rows"].explode()}
    assert listed == {*rows.index[detector().predict(rows) == 1]} >= {*rows.index[:58]}


def test_rows_of_different_products_are_not_given_one_products_range():
    rng = np.random.default_rng(0)
    product = rng.integers(3, size=3_000)
    rows = pd.DataFrame(
        {
            "user": [f"u{n}" for n in rng.integers(30, size=3_000)],
            "product": [f"p{n}" for n in product],
            "amount": (30 * (product + 1) + rng.normal(0, 2, 3_000)).round(2),
        }
    )
    fitted = CWAE(context=["user", "product"], contamination=0.01, random_state=0).fit(rows)
    odd = pd.DataFrame({"user": "u1", "product": ["p0", "p1", "p2"], "amount": [900, 950, 1_000]})
    [reason] = fitted.findings(odd)["reason"]
    assert reason.startswith("amount is 900 to 1,000 in 3 rows for user u1; in one, amount is ")


def test_an_impact_column_may_be_empty_or_matched_by_position():
    rows = later()[:20].assign(amount=np.nan)
    assert (detector().findings(rows, impact="amount")["impact"] == 0).all()
    assert "amount" in detector().report(later().to_numpy(), impact="amount").html
