import os
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from pyod_context import OnnxDetector, fit_spark, score_spark
from pyod_context.datasets import make_payments
from pyod_context.history.store import Snapshot
from pyod_context.model.large import sources
from tests.detectors import test_messages as messages
from tests.history.logs import awkward, burst, past, timed
from tests.history.monitoring import monitor, two_days
from tests.support import ROOT, assert_parity, fitted, history, make, run, today

# PySpark leaves sockets for the garbage collector, and warns of pandas releases newer than itself.
pytestmark = [pytest.mark.spark, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module", autouse=True)
def local_only():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        yield


@pytest.fixture(scope="module")
def spark():
    from pyspark.sql import SparkSession

    session = (
        SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate()
    )
    yield session
    session.stop()


@pytest.fixture
def events(tmp_path):
    rows = today().reset_index()
    rows.loc[3, ["amount", "country"]] = None
    rows.to_parquet(tmp_path / "events.parquet", coerce_timestamps="us")
    return rows, str(tmp_path / "events.parquet")


def test_a_spark_frame_gets_the_same_scores(spark, events, exported):
    rows, path = events
    scored = (
        score_spark(spark.read.parquet(path).repartition(5), exported())
        .toPandas()
        .sort_values("index")
    )
    assert list(scored) == [*rows, "score", "label"]
    assert_parity(scored["score"], fitted("CWAE").decision_function(rows))
    assert (scored["label"] == fitted("CWAE").predict(rows)).all()


def test_zoned_timestamps_are_read_in_the_sessions_zone(spark, events, exported):
    rows, path = events
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    frame = spark.read.parquet(path)
    frame = frame.withColumn("time", frame["time"].cast("timestamp"))
    with pytest.warns(UserWarning, match="'time' had no time zone in training.*Asia/Tokyo"):
        scored = score_spark(frame, exported())
    assert_parity([row.score for row in scored.collect()], fitted("CWAE").decision_function(rows))


@pytest.mark.parametrize("cure", ["session", "cast", "zoned model"])
def test_each_cure_for_a_zone_gives_the_scores_of_pandas(spark, cure, tmp_path):
    def in_utc(rows):
        return rows.assign(time=rows["time"].dt.tz_localize("UTC"))

    detector = make("CADI").fit(in_utc(history()) if cure == "zoned model" else history())
    detector.to_onnx(tmp_path / "model.onnx")
    in_utc(today()).to_parquet(tmp_path / "utc.parquet", coerce_timestamps="us", index=False)
    zone = "Etc/UTC" if cure == "session" else "America/Los_Angeles"
    spark.conf.set("spark.sql.session.timeZone", zone)
    frame = spark.read.parquet(str(tmp_path / "utc.parquet"))
    if cure == "cast":
        frame = spark.createDataFrame(today())
        frame = frame.withColumn("time", frame["time"].cast("timestamp_ntz"))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Column 'time'")
        scored = score_spark(frame, tmp_path / "model.onnx").select("score").toPandas()
    assert_parity(scored["score"], detector.decision_function(today()))


@pytest.mark.parametrize("time", [None, "at.utc"])
def test_dotted_names_and_intervals_pass_through(spark, time, tmp_path):
    train, rows = (t.rename(columns={"time": "at.utc"}) for t in (history(), today()))
    (detector := make("CADI", time=time).fit(train)).to_onnx(tmp_path / "model.onnx")
    rows.reset_index().to_parquet(tmp_path / "rows.parquet", coerce_timestamps="us")
    frame = spark.read.parquet(str(tmp_path / "rows.parquet"))
    frame = frame.selectExpr("INTERVAL 14 MONTHS AS term", "make_interval(1, 2, 3) AS gap", "*")
    scored = score_spark(frame, tmp_path / "model.onnx")
    assert scored.dtypes[:-2] == frame.dtypes
    found = scored.selectExpr("index", "score", "int(term) AS term", "string(gap) AS gap")
    found = found.toPandas().sort_values("index")
    assert_parity(found["score"], detector.decision_function(rows))
    assert {*zip(found["term"], found["gap"], strict=True)} == {(14, "1 years 2 months 21 days")}


def test_spark_connect_fits_and_scores(tmp_path):
    """In a process of its own, since one cannot have both kinds of session."""
    history().to_parquet(tmp_path / "rows.parquet", coerce_timestamps="us", index=False)
    script = """if True:
        from pyspark.sql import SparkSession
        from pyod_context import CADI, fit_spark, score_spark
        from pyod_context.model.large import sources

        sources.MAX_ROWS = 400
        frame = SparkSession.builder.remote("local[2]").getOrCreate().read.parquet("rows.parquet")
        fit_spark(CADI(context="user", time="time"), frame).to_onnx("model.onnx")
        score_spark(frame, "model.onnx").write.parquet("scored.parquet")
    """
    run(sys.executable, "-c", script, cwd=tmp_path)
    served = OnnxDetector(tmp_path / "model.onnx")
    assert served.context_thresholds_["n_rows"].sum() == len(history())
    scored = pd.read_parquet(tmp_path / "scored.parquet").sort_values("time")
    assert_parity(scored["score"], served.decision_function(scored))


@pytest.mark.parametrize(("context", "entities"), [("user", "terminal"), (None, None)])
def test_events_get_the_scores_of_one_machine(spark, context, entities, tmp_path):
    detector = timed(context=context, entities=entities, categorical="terminal").fit(past())
    detector.to_onnx(tmp_path / "model.onnx")
    log = awkward().sample(frac=1, random_state=0, ignore_index=True).reset_index()
    (tmp_path / "log").mkdir()
    log.to_parquet(tmp_path / "log" / "part.parquet", coerce_timestamps="us")
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 17)
    spark.conf.set("spark.sql.adaptive.enabled", False)
    spark.conf.set("spark.sql.shuffle.partitions", 5)
    frame = spark.read.parquet(str(tmp_path / "log"))
    frame = frame.repartitionByRange(4, "index").sortWithinPartitions("index")
    scored = score_spark(frame, tmp_path / "model.onnx").toPandas().sort_values("index")
    assert list(scored) == [*log, "score", "label"]
    assert_parity(scored["score"], detector.decision_function(log))
    assert scored["label"].tolist() == detector.predict(log).tolist()


def test_a_missing_column_is_named_on_the_driver(spark, events, exported):
    with pytest.raises(ValueError, match="'amount' is missing"):
        score_spark(spark.read.parquet(events[1]).drop("amount"), exported())


def test_the_kits_job(events, exported, tmp_path):
    rows, path = events
    job = ROOT / "export" / "spark_job.py"
    run(
        "spark-submit",
        "--master",
        "local[2]",
        "--conf",
        "spark.ui.enabled=false",
        job,
        exported(),
        path,
        tmp_path / "out",
        cwd=tmp_path,
    )
    flagged = pd.read_parquet(tmp_path / "out")["index"]
    assert set(flagged) == set(rows["index"][fitted("CWAE").predict(rows) == 1])


@pytest.mark.parametrize(("n_users", "time"), [(3_000, None), (200, "time")])
def test_a_fit_on_spark_is_as_good_as_a_local_one(spark, n_users, time, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_ROWS", 8_000)
    rows, is_fraud = make_payments(60_000, n_users=n_users, contamination=0.02, random_state=0)
    train, test = rows.index[:40_000], rows.index[40_000:]
    rows = rows.rename(columns={"shop": "shop.kind"})
    rows.loc[train].to_parquet(tmp_path / "rows.parquet", coerce_timestamps="us")
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 5_000)
    frame = spark.read.parquet(str(tmp_path / "rows.parquet")).repartition(5)
    local = make("CWAE", time=time).fit(rows.loc[train])
    merged = fit_spark(make("CWAE", time=time), frame)
    counts = merged.context_thresholds_.set_index("user")["n_rows"]
    assert counts.to_dict() == rows.loc[train, "user"].value_counts().to_dict()
    one, other = (
        roc_auc_score(is_fraud[test], detector.decision_function(rows.loc[test]))
        for detector in (local, merged)
    )
    assert other == pytest.approx(one, abs=0.01)
    assert 0.08 < merged.predict(rows.loc[test]).mean() < 0.12


def test_a_frame_without_rows_is_refused(spark, events):
    with pytest.raises(ValueError, match="too few rows"):
        fit_spark(make("CADI"), spark.read.parquet(events[1]).limit(0))


def test_readings_with_an_outage_get_the_scores_of_one_machine(spark, tmp_path):
    monitor().to_onnx(tmp_path / "model.onnx")
    log = two_days().drop([*range(30, 250), 253]).sample(frac=1, random_state=0).reset_index()
    log.to_parquet(tmp_path / "log.parquet", coerce_timestamps="us")
    scored = score_spark(spark.read.parquet(str(tmp_path / "log.parquet")), tmp_path / "model.onnx")
    found = scored.toPandas().set_index("index")["score"]
    assert_parity(found[log["index"]], monitor().decision_function(log))


@pytest.mark.parametrize("time", [None, "time"])
def test_messages(spark, time, tmp_path):
    messages.reader(time).to_onnx(path := tmp_path / "model.onnx")
    messages.later().to_parquet(tmp_path / "rows.parquet", coerce_timestamps="us")
    scored = score_spark(spark.read.parquet(str(tmp_path / "rows.parquet")), path)
    found = [row.score for row in scored.orderBy("time").collect()]
    assert_parity(found, messages.reader(time).decision_function(messages.later()))


@pytest.mark.parametrize(
    ("zone", "meant"), [("GMT+8", "Asia/Shanghai"), ("PST", "America/Los_Angeles"), ("Z", "UTC")]
)
def test_zones_that_only_java_knows(spark, zone, meant, exported, tmp_path):
    rows = today().assign(time=today()["time"].dt.tz_localize("UTC").dt.tz_convert(meant))
    rows.to_parquet(path := str(tmp_path / "rows.parquet"), coerce_timestamps="us", index=False)
    spark.conf.set("spark.sql.session.timeZone", zone)
    found = [row.score for row in score_spark(spark.read.parquet(path), exported()).collect()]
    assert_parity(found, fitted("CWAE").decision_function(rows))
    on_spark, local = fit_spark(make("CADI"), spark.read.parquet(path)), make("CADI").fit(rows)
    assert_parity(on_spark.decision_function(rows), local.decision_function(rows))


def test_equal_times_keep_the_order_of_a_folders_files(spark, tmp_path):
    (detector := timed().fit(past())).to_onnx(tmp_path / "model.onnx")
    log = burst(60, seconds=0).reset_index(drop=True).reset_index()
    (tmp_path / "log").mkdir()
    for name, part in {"a": log[:3], "b": log[3:15], "c": log[15:]}.items():
        part.to_parquet(tmp_path / "log" / f"{name}.parquet", coerce_timestamps="us", index=False)
    frame = spark.read.parquet(str(tmp_path / "log"))
    scored = score_spark(frame, tmp_path / "model.onnx").orderBy("index").collect()
    assert_parity([row.score for row in scored], detector.decision_function(log))
    joined = frame.join(frame.select("index"), "index")
    assert score_spark(joined, tmp_path / "model.onnx").count() == len(log)


def test_structs_and_ignored_intervals(spark, events, tmp_path):
    rows, path = events
    inner = "named_struct('id', user, 'geo', named_struct('country', country)) AS who"
    frame = spark.read.parquet(path).selectExpr(inner, "amount", "INTERVAL 14 MONTHS AS term")
    detector = fit_spark(make("CADI", "who.id", ignore="term"), frame)
    assert [*detector.columns_.index] == ["who.id", "who.geo.country", "amount", "term"]
    detector.to_onnx(tmp_path / "model.onnx")
    scored = score_spark(frame, tmp_path / "model.onnx")
    assert scored.dtypes[:-2] == frame.dtypes
    flat = rows.rename(columns={"user": "who.id", "country": "who.geo.country"})
    assert_parity(
        [row.score for row in scored.select("score").collect()], detector.decision_function(flat)
    )


@pytest.mark.parametrize(("context", "entities"), [("user", "terminal"), (None, None)])
def test_executors_remember_what_one_machine_does(spark, context, entities, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_ROWS", len(past()) // 3)
    past().to_parquet(path := tmp_path / "rows.parquet", coerce_timestamps="us", index=False)
    spark.conf.set("spark.sql.adaptive.enabled", False)
    spark.conf.set("spark.sql.shuffle.partitions", 3)
    detector = timed(context=context, entities=entities, categorical="terminal")
    state = fit_spark(detector, spark.read.parquet(str(path)))._state
    history, rows = state.history, state.schema.select(past())
    blank = replace(history, fading=replace(history.fading, end=-np.inf))
    memory = blank.memory(Snapshot.empty(history.layout.entry_widths))
    blank.scores(state.reviewer.events(rows), memory)
    for table, wanted in zip(history.remembered.tables, memory.settled().tables, strict=True):
        assert table.keys.tolist() == wanted.keys.tolist()
        assert_parity(table.entries[:, :2], wanted.entries[:, :2])  # Latest times, and counts.
    assert history.fading.end == past()["time"].max().timestamp()
    assert detector.predict(burst())[-1]
