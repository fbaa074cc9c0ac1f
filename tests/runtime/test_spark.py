import os
import sys
from pathlib import Path

import pandas as pd
import pytest

from pyod_context import score_spark
from tests.history.logs import awkward, past, timed
from tests.support import ROOT, assert_parity, fitted, run, today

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
    scored = score_spark(frame.withColumn("time", frame["time"].cast("timestamp")), exported())
    assert_parity([row.score for row in scored.collect()], fitted("CWAE").decision_function(rows))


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
