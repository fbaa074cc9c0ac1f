"""An exported file as an MLflow model: log it with `loader_module="pyod_context.mlflow"`."""

from dataclasses import dataclass

import pandas as pd

from pyod_context.runtime.detector import OnnxDetector
from pyod_context.table.frames import Table


@dataclass(frozen=True)
class _Model:
    detector: OnnxDetector

    def predict(self, model_input: Table, params: object = None) -> pd.DataFrame:
        review = self.detector.reviewer.review(model_input)
        labels = (review.scores > self.detector.threshold_).astype(int)
        return pd.DataFrame({"score": review.scores, "label": labels}, review.frame.index)

    def get_raw_model(self) -> OnnxDetector:
        return self.detector


def _load_pyfunc(data_path: str) -> _Model:
    """MLflow calls this, by this name."""
    return _Model(OnnxDetector(data_path))
