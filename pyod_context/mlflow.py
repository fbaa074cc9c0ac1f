"""Load an exported ONNX file as an MLflow model.

Log the file with ``mlflow.pyfunc.log_model(name="model", loader_module="pyod_context.mlflow",
data_path="model.onnx")``. The loaded model's ``predict`` takes a DataFrame, one record, a list of
records or a dict of columns. It returns a DataFrame with the columns ``score`` and ``label``.
``get_raw_model()`` returns the `OnnxDetector`.

A model that was fitted with ``time=`` keeps its event history in memory. Serve it with one worker,
and expect it to start again from the end of training after a restart.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from pyod_context.runtime.detector import OnnxDetector


class _Model:
    """An `OnnxDetector` wrapped for MLflow. It remembers events from one request to the next."""

    def __init__(self, detector: "OnnxDetector") -> None:
        self._detector = detector
        self._stream = detector.stream()

    def predict(self, model_input: Any, params: object = None) -> pd.DataFrame:
        """Return each row's `score` and `label`. MLflow passes `params`, which is unused."""
        rows = _as_rows(model_input) if isinstance(model_input, Mapping) else model_input
        scores = self._stream.decision_function(rows)
        labels = (scores > self._detector.threshold_).astype(int)
        index = rows.index if isinstance(rows, pd.DataFrame) else None
        return pd.DataFrame({"score": scores, "label": labels}, index)

    def get_raw_model(self) -> "OnnxDetector":
        return self._detector


def _as_rows(given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a list of records from either of MLflow's dict forms: one record, or columns."""
    cells = {
        n: x.tolist() if isinstance(x, np.ndarray | pd.Series) else x for n, x in given.items()
    }
    if not all(isinstance(column, list) for column in cells.values()):
        return [cells]
    if len({*map(len, cells.values())}) > 1:
        raise ValueError("The columns differ in length. Give each record all fields, null if none.")
    return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]


def _load_pyfunc(data_path: str) -> _Model:
    """Load the model. MLflow calls this function by name.

    The import is in here because MLflow infers a model's requirements from what this call imports.
    """
    from pyod_context.runtime.detector import OnnxDetector

    return _Model(OnnxDetector(data_path))
