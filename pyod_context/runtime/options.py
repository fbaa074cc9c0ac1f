"""How every session of ONNX Runtime is set up."""

import onnxruntime as ort

CPU = "CPUExecutionProvider"

UNDOING = ["TransposeOptimizer", f"TransposeOptimizer_{CPU}"]
"""They save a transposition at any price, and so turn back what `export/layout.py` has turned."""

_ONLY_FATAL = 4
"""The Runtime's log level. Its lesser messages repeat the errors that it raises."""


def session_options() -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = _ONLY_FATAL
    # Callers run cache-sized chunks side by side, which beats splitting each small operator.
    options.intra_op_num_threads = 1
    return options


def open_on_cpu(content: bytes) -> ort.InferenceSession:
    try:
        return ort.InferenceSession(content, session_options(), [CPU], disabled_optimizers=UNDOING)
    except Exception as error:  # The Runtime's errors share no narrower class.
        raise RuntimeError(
            f"ONNX Runtime {ort.__version__} cannot open the graph: {error}"
        ) from None
