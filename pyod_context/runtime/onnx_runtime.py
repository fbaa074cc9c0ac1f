"""Open graphs in ONNX Runtime, with the settings that every session of this package has."""

from collections.abc import Sequence

import numpy as np
import onnxruntime as ort

CPU = "CPUExecutionProvider"

DISABLED_OPTIMIZERS = ["TransposeOptimizer", f"TransposeOptimizer_{CPU}"]
"""The graph optimisers that are turned off in ONNX Runtime.

They remove transposes at any cost, and so would undo the work of `export/layout.py`.
"""

_LOG_LEVEL_FATAL = 4
"""ONNX Runtime's log level for fatal errors. Lesser messages only repeat what it raises."""


def session_options() -> ort.SessionOptions:
    """Return the options for every ONNX Runtime session: quiet, and with one thread."""
    options = ort.SessionOptions()
    options.log_severity_level = _LOG_LEVEL_FATAL
    # Callers run cache-sized chunks side by side, which beats splitting each small operator.
    options.intra_op_num_threads = 1
    return options


def open_on_cpu(content: bytes) -> ort.InferenceSession:
    """Open a serialised model in ONNX Runtime on the CPU, or raise `RuntimeError`."""
    try:
        return ort.InferenceSession(
            content, session_options(), [CPU], disabled_optimizers=DISABLED_OPTIMIZERS
        )
    except Exception as error:  # The Runtime's errors share no narrower class.
        raise RuntimeError(
            f"ONNX Runtime {ort.__version__} cannot open the graph: {error}"
        ) from None


def side_by_side(outputs: Sequence[np.ndarray]) -> np.ndarray:
    """Join a graph's outputs column-wise into one matrix."""
    if len(outputs) == 1 and outputs[0].ndim == 2:
        return outputs[0]
    return np.column_stack(outputs)
