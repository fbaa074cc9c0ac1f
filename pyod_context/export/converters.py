"""The registry of converters. A converter records a fitted detector's scores on a `Tensor`.

`subjects.py` calls `convert` for a plain PyOD model, and the base detector of a `ContextWrapper`
reaches it while the wrapper is recorded. Classes must match exactly, since a subclass may score
differently from its parent.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from pyod_context.export import pyod_models
from pyod_context.export.interface import encode_array
from pyod_context.export.operations import records
from pyod_context.export.tensor import Tensor
from pyod_context.model.relative import Estimator

Converter: TypeAlias = Callable[[Any, Tensor], Tensor]

# Keyed by name, since importing PyOD's detectors would load torch and pyplot.
_PYOD_CONVERTERS: dict[str, Callable[[Any, Any], Any]] = {
    "auto_encoder.AutoEncoder": pyod_models.convert_autoencoder,
    "copod.COPOD": pyod_models.convert_tail_detector,
    "ecod.ECOD": pyod_models.convert_tail_detector,
    "gmm.GMM": pyod_models.convert_gmm,
    "hbos.HBOS": pyod_models.convert_hbos,
    "iforest.IForest": pyod_models.convert_iforest,
    "knn.KNN": pyod_models.convert_knn,
    "loda.LODA": pyod_models.convert_loda,
    "lof.LOF": pyod_models.convert_lof,
    "mcd.MCD": pyod_models.convert_mcd,
    "ocsvm.OCSVM": pyod_models.convert_ocsvm,
    "pca.PCA": pyod_models.convert_pca,
}
_CONVERTERS: dict[type, Converter] = {}
"""The converters that users have registered. They take precedence over the built-in ones."""


def register_converter(kind: type, converter: Converter | type) -> None:
    """Make a PyOD detector class exportable by `to_onnx`, alone or inside `ContextWrapper`.

    Parameters
    ----------
    kind : type
        The detector's class. It must match exactly: a subclass needs its own registration.
    converter : callable or type
        A function `converter(model, x)`. It takes the fitted model and a `Tensor` of shape
        (rows, features), and returns a tensor of shape (rows,) that equals
        `model.decision_function(x)`. For a subclass that scores as its parent does, pass the
        parent class instead.

    Returns
    -------
    None
        The converter is registered for this process. It replaces any earlier one for `kind`, even
        a built-in one.

    Raises
    ------
    TypeError
        If `converter` is a class that has no converter itself.

    Notes
    -----
    Write the converter as NumPy code. Operators and the common NumPy functions add nodes to the
    graph, and `x.op(name, ...)` adds any ONNX operator; see `pyod_context.export.Tensor` for the
    list. A tensor has no truth value, so use `np.where` in place of `if`.

    `x` is float64, except that it is float32 with `inputs="float32"`. One export may call the
    converter several times. `to_onnx` checks the result against `decision_function`, and writes
    nothing if they differ. Serving the file does not need the converter.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import numpy as np
    >>> from pyod.models.base import BaseDetector
    >>> from pyod_context import OnnxDetector, register_converter, to_onnx
    >>> class Radius(BaseDetector):
    ...     def __init__(self, contamination=0.1):
    ...         super().__init__(contamination)
    ...
    ...     def fit(self, X, y=None):
    ...         self.centre_ = X.mean(axis=0)
    ...         self.decision_scores_ = self.decision_function(X)
    ...         return self._process_decision_scores()
    ...
    ...     def decision_function(self, X):
    ...         return np.abs(X - self.centre_).sum(axis=1)
    >>> register_converter(Radius, lambda model, x: np.abs(x - model.centre_).sum(axis=1))
    >>> rows = np.random.default_rng(0).normal(size=(100, 3))
    >>> model = Radius().fit(rows)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "radius.onnx")
    ...     to_onnx(model, path, sample=rows)
    ...     scores = OnnxDetector(path, device="cpu").decision_function(rows)
    >>> np.allclose(scores, model.decision_scores_)
    True
    """
    _CONVERTERS[kind] = converter_for(converter) if isinstance(converter, type) else converter


def converter_for(kind: type) -> Converter:
    """Return the converter for a detector's class, or raise a `TypeError` that gives advice."""
    if converter := _find(kind):
        return converter
    if parent := next(filter(_find, kind.__mro__), None):
        call = f"register_converter({kind.__name__}, {parent.__name__})"
        advice = f"If it scores as {parent.__name__} does, call {call}."
    else:
        names = [path.partition(".")[2] for path in _PYOD_CONVERTERS]
        known = ", ".join(sorted(names + [other.__name__ for other in _CONVERTERS]))
        advice = f"There are converters for our own, {known}; register_converter adds others."
    raise TypeError(f"Cannot export {kind.__name__}. {advice}")


def convert(model: object, x: Tensor) -> Tensor:
    """Record a fitted detector's scores for the rows `x`, in the type of `x`."""
    return converter_for(type(model))(model, x).astype(x.dtype)


def has_fitted_state(model: object) -> bool:
    """Return whether a detector, or its class, is one of this package's."""
    return hasattr(model, "_fitted_state")


def _find(kind: type) -> Converter | None:
    if kind in _CONVERTERS:
        return _CONVERTERS[kind]
    if kind.__module__.startswith("pyod_context.") and has_fitted_state(kind):
        return _convert_ours
    return _PYOD_CONVERTERS.get(f"{kind.__module__}.{kind.__name__}".removeprefix("pyod.models."))


def _convert_ours(detector: Any, x: Tensor) -> Tensor:
    """Record one of this package's detectors on a numeric array, as a wrapper's base detector."""
    state = detector._fitted_state()
    if state.history:
        raise TypeError("Cannot export a base detector with time=. Give it to the wrapper instead.")
    return state.scorer(encode_array(state.schema, x)).scores


@records(Estimator.__call__)
def _convert_member(member: Estimator, x: Tensor) -> Tensor:
    return convert(member.detector, x)
