"""An exported file as an MLflow model: log it with `loader_module="pyod_context.mlflow"`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from pyod_context.runtime.detector import OnnxDetector


class _Model:
    """Each loaded model is one stream, so a request's events see those of earlier ones."""

    def __init__(self, detector: "OnnxDetector") -> None:
        self._detector, self._stream = detector, detector.stream()

    def predict(self, model_input: Any, params: object = None) -> pd.DataFrame:
        rows = _as_rows(model_input) if isinstance(model_input, Mapping) else model_input
        scores = self._stream.decision_function(rows)
        labels = (scores > self._detector.threshold_).astype(int)
        index = rows.index if isinstance(rows, pd.DataFrame) else None
        return pd.DataFrame({"score": scores, "label": labels}, index)

    def get_raw_model(self) -> "OnnxDetector":
        return self._detector


def _as_rows(given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One record, or a sequence for each column, as the REST forms come."""
    cells = {
        n: x.tolist() if isinstance(x, np.ndarray | pd.Series) else x for n, x in given.items()
    }
    if not all(isinstance(column, list) for column in cells.values()):
        return [cells]
    if len({*map(len, cells.values())}) > 1:
        raise ValueError("The columns differ in length. Give each record all fields, null if none.")
    return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]


def _load_pyfunc(data_path: str) -> _Model:
    """MLflow calls this, by this name. It takes a model's requirements from what that imports."""
    from pyod_context.runtime.detector import OnnxDetector

    return _Model(OnnxDetector(data_path))
