"""From a training table to one file: python train.py history.parquet user model.onnx"""

import sys

import pandas as pd

from pyod_context import CWAE

table, context, path = sys.argv[1:]
detector = CWAE(context=context, contamination=0.01, random_state=0).fit(pd.read_parquet(table))
detector.to_onnx(path)
print(f"Wrote {path}, with threshold {detector.threshold_:.3f}")
