"""Which converter serves which model. Types match exactly: a subclass may score differently."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from pyod.models.auto_encoder import AutoEncoder
from pyod.models.copod import COPOD
from pyod.models.ecod import ECOD
from pyod.models.gmm import GMM
from pyod.models.hbos import HBOS
from pyod.models.iforest import IForest
from pyod.models.knn import KNN
from pyod.models.loda import LODA
from pyod.models.lof import LOF
from pyod.models.mcd import MCD
from pyod.models.ocsvm import OCSVM
from pyod.models.pca import PCA

from pyod_context.calibration.pipeline import Pipeline
from pyod_context.detectors.base import Detector
from pyod_context.detectors.cadi import CADI, MassForest
from pyod_context.detectors.cmdn import CMDN
from pyod_context.detectors.cvae import CVAE
from pyod_context.detectors.cwae import CWAE
from pyod_context.detectors.npsae import NPSAE, ErrorModel
from pyod_context.detectors.wrapper import ContextWrapper, RelativeModel
from pyod_context.export.calibration import calibrate
from pyod_context.export.graph import Tensor
from pyod_context.export.inputs import EncodedTensors, encode_array
from pyod_context.export.layout import RowTensors, ScoredTensors, convert_layout
from pyod_context.export.npsae import convert_errors
from pyod_context.export.plain import autoencoder, forests, gaussian, histograms, neighbours, svm
from pyod_context.export.relative import convert_relative
from pyod_context.export.views import convert_views
from pyod_context.features.tails import Tails
from pyod_context.networks.views import ViewModel

Converter: TypeAlias = Callable[[Any, Tensor], Tensor]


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
    if kind in _CONVERTERS:
        return _CONVERTERS[kind]
    parent = next((base for base in kind.__mro__ if base in _CONVERTERS), None)
    if parent:
        call = f"register_converter({kind.__name__}, {parent.__name__})"
        advice = f"If it scores as {parent.__name__} does, call {call}."
    else:
        known = ", ".join(sorted(k.__name__ for k in _CONVERTERS if hasattr(k, "predict")))
        advice = f"There are converters for {known}; register_converter adds others."
    raise TypeError(f"Cannot export {kind.__name__}. {advice}")


def convert(model: object, x: Tensor) -> Tensor:
    """A fitted model's scores for a float64 array."""
    return converter_for(type(model))(model, x).cast(x.dtype)


def convert_pipeline(pipeline: Pipeline, encoded: EncodedTensors) -> ScoredTensors:
    rows = convert_layout(pipeline.layout, encoded)
    return calibrate(pipeline, rows, _MODELS[type(pipeline.model)](pipeline.model, rows))


def _convert_detector(detector: Detector, x: Tensor) -> Tensor:
    """One of our own detectors, as the base of a wrapper."""
    pipeline = detector._fitted()
    return convert_pipeline(pipeline, encode_array(pipeline.layout.schema, x)).raw


_MODELS: dict[type, Callable[[Any, RowTensors], ScoredTensors]] = {
    ErrorModel: convert_errors,
    RelativeModel: partial(convert_relative, convert_member=convert),
    ViewModel: convert_views,
}
_CONVERTERS: dict[type, Converter] = {
    **dict.fromkeys((CADI, CMDN, CVAE, CWAE, NPSAE, ContextWrapper), _convert_detector),
    AutoEncoder: autoencoder.convert_autoencoder,
    COPOD: histograms.convert_tail_detector,
    ECOD: histograms.convert_tail_detector,
    GMM: gaussian.convert_gmm,
    HBOS: histograms.convert_hbos,
    IForest: forests.convert_iforest,
    KNN: neighbours.convert_knn,
    LODA: histograms.convert_loda,
    LOF: neighbours.convert_lof,
    MassForest: forests.convert_mass_forest,
    MCD: gaussian.convert_mcd,
    OCSVM: svm.convert_ocsvm,
    PCA: gaussian.convert_pca,
    Tails: histograms.convert_tails,
}
