"""Which converter serves which detector. Types match exactly: a subclass may score differently."""

from collections.abc import Callable
from typing import Any, TypeAlias

from pyod_context.export import pyod_models
from pyod_context.export.interface import encode_array
from pyod_context.export.operations import records
from pyod_context.export.tensor import Tensor
from pyod_context.model.relative import Estimator

Converter: TypeAlias = Callable[[Any, Tensor], Tensor]

# By name, since importing PyOD's detectors would load torch and pyplot.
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
"""Those that users registered."""


def register_converter(kind: type, converter: Converter | type) -> None:
    """Teach `to_onnx` a PyOD detector of your own, alone or inside `ContextWrapper`.

    Parameters
    ----------
    kind : type
        The detector's exact class.
    converter : function or type
        `converter(model, x)` takes the fitted model and a float64 `Tensor` (rows, features), and
        returns the tensor (rows,) that equals `model.decision_function(x)`. For a subclass that
        scores as its parent does, pass the parent.
    """
    _CONVERTERS[kind] = converter_for(converter) if isinstance(converter, type) else converter


def converter_for(kind: type) -> Converter:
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
    """A fitted detector's scores for a float64 array."""
    return converter_for(type(model))(model, x).astype(x.dtype)


def has_fitted_state(model: object) -> bool:
    """Whether a detector, or a class of them, is one of ours."""
    return hasattr(model, "_fitted_state")


def _find(kind: type) -> Converter | None:
    if kind in _CONVERTERS:
        return _CONVERTERS[kind]
    if kind.__module__.startswith("pyod_context.") and has_fitted_state(kind):
        return _convert_ours
    return _PYOD_CONVERTERS.get(f"{kind.__module__}.{kind.__name__}".removeprefix("pyod.models."))


def _convert_ours(detector: Any, x: Tensor) -> Tensor:
    state = detector._fitted_state()
    if state.history:
        raise TypeError("Cannot export a base detector with time=. Give it to the wrapper instead.")
    return state.scorer(encode_array(state.schema, x)).scores


@records(Estimator.__call__)
def _convert_member(member: Estimator, x: Tensor) -> Tensor:
    return convert(member.detector, x)
