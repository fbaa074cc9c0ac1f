"""Score Parquet files on Spark: spark-submit spark_job.py model.onnx events/ flagged/"""

import sys

from pyspark.sql import SparkSession

from pyod_context import score_spark

model, source, target = sys.argv[1:]
spark = SparkSession.builder.appName("pyod-context").getOrCreate()
scored = score_spark(spark.read.parquet(source), model)
scored.where("label = 1").write.parquet(target)
