"""Contextual anomaly detection for PyOD, deployed as one ONNX file.

Fit a detector such as `CWAE` on a table, write it with `to_onnx`, and serve the file with
`OnnxDetector`. The names in `__all__` are the public interface, together with the modules
`datasets`, `evaluation`, `plots` and `mlflow`. Other modules and names may change.

The folders, in reading order:

- `detectors`: the public estimators.
- `tables`: read files, infer the kinds of columns, and encode cells.
- `model`: fit and compute the score of a row by itself.
- `history`: add to the score of an event from the past of its actors.
- `review`: reasons, cases, drift and the HTML report.
- `updating`: `partial_fit` and `feedback`.
- `export`: build, check and write the ONNX graph.
- `runtime`: serve an exported file, without torch or pyod.
- `storage`: save and load detectors and streams, including those of earlier releases.
- `cli`: the `pyod-context` command.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyod_context.adengine import register_detectors
    from pyod_context.detectors.cadi import CADI
    from pyod_context.detectors.cmdn import CMDN
    from pyod_context.detectors.cvae import CVAE
    from pyod_context.detectors.cwae import CWAE
    from pyod_context.detectors.npsae import NPSAE
    from pyod_context.detectors.spark import fit_spark
    from pyod_context.detectors.wrapper import ContextWrapper
    from pyod_context.export.converters import register_converter
    from pyod_context.export.writer import to_onnx
    from pyod_context.runtime.detector import OnnxDetector
    from pyod_context.runtime.spark import score_spark
    from pyod_context.storage.detectors import load
    from pyod_context.tables.reading.data import read_table

__version__ = "0.3.0.dev0"
__all__ = [
    "CADI",
    "CMDN",
    "CVAE",
    "CWAE",
    "NPSAE",
    "ContextWrapper",
    "OnnxDetector",
    "fit_spark",
    "load",
    "read_table",
    "register_converter",
    "register_detectors",
    "score_spark",
    "to_onnx",
]

# The module of each public name. It is imported on first use, so that serving imports neither
# torch nor pyod.
_MODULES = {
    "CADI": "detectors.cadi",
    "CMDN": "detectors.cmdn",
    "CVAE": "detectors.cvae",
    "CWAE": "detectors.cwae",
    "NPSAE": "detectors.npsae",
    "ContextWrapper": "detectors.wrapper",
    "OnnxDetector": "runtime.detector",
    "fit_spark": "detectors.spark",
    "load": "storage.detectors",
    "read_table": "tables.reading.data",
    "register_converter": "export.converters",
    "register_detectors": "adengine",
    "score_spark": "runtime.spark",
    "to_onnx": "export.writer",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
