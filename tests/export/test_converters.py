"""Each graph against the Python model that it came from, in plain ONNX Runtime."""

from functools import cache, partial

import numpy as np
import onnx
import pytest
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
from pythresh.thresholds.iqr import IQR

from pyod_context import to_onnx
from tests.export.cases import MODELS, PLAIN, hard_rows, model_named, run_file
from tests.export.cuda_operators import nodes_off_cuda
from tests.support import MAKERS, assert_parity, make, numbers

forms = pytest.mark.parametrize("inputs", ["raw", "encoded"])
TRAIN = numbers() * [1, 10, 0.1, 1] + [0, 5, 0, 1000]
ROWS = np.r_[TRAIN[:20], 2 * numbers(40, seed=1) * [1, 10, 0.1, 1] + [0, 5, 0, 1000]]

VARIANTS = [
    IForest(max_features=0.5, max_samples=50, bootstrap=True, random_state=0),
    IForest(max_samples=1, random_state=0),
    KNN(method="mean", n_neighbors=1),
    KNN(method="median", n_neighbors=4, metric="manhattan"),
    KNN(p=3),
    KNN(contamination=IQR()),
    LOF(n_neighbors=7, metric="chebyshev"),
    PCA(n_components=3, n_selected_components=2, standardization=False, weighted=False),
    HBOS(n_bins=4, alpha=0.3, tol=0.9),
    HBOS(n_bins="auto"),
    *(
        GMM(3, covariance_type=kind, random_state=0)
        for kind in ("full", "tied", "diag", "spherical")
    ),
    MCD(store_precision=False, support_fraction=0.9, random_state=0),
    OCSVM(gamma="scale", nu=0.1),
    OCSVM(kernel="linear", max_iter=50_000),
    *(OCSVM(kernel=kernel, gamma=1e-6, coef0=0.5, degree=2) for kernel in ("poly", "sigmoid")),
    LODA(n_bins="auto", n_random_cuts=5, random_state=0),
    *(
        AutoEncoder(
            hidden_activation_name=name,
            hidden_neuron_list=[8, 4, 2],
            batch_norm=False,
            epoch_num=1,
            verbose=0,
        )
        for name in ("elu", "identity", "leaky_relu", "sigmoid", "softplus", "tanh")
    ),
]


@cache
def plain(name):
    return PLAIN[name]().fit(TRAIN)


def check_plain(model, inputs, path):
    to_onnx(model, path, inputs=inputs)
    score, label = run_file(path, ROWS)
    alone = isinstance(model, ECOD | COPOD)
    assert_parity(
        score,
        [model.decision_function(row[None])[0] for row in ROWS]
        if alone
        else model.decision_function(ROWS),
    )
    assert_parity(run_file(path, ROWS[:1])[0], score[:1])
    assert inputs == "raw" or not nodes_off_cuda(path)
    return score, label


@forms
@pytest.mark.parametrize("name", PLAIN)
def test_plain_models(name, inputs, tmp_path):
    if name in ("ECOD", "COPOD"):  # Skewed, or one far row would turn the skew that PyOD sees.
        model = PLAIN[name]().fit(np.r_[TRAIN, TRAIN[:9] + np.array([50, -500, 5, 50])])
    else:
        model = plain(name)
    score, label = check_plain(model, inputs, tmp_path / "model.onnx")
    assert (label == (score > model.threshold_)).all()
    assert 0 < label.mean() < 1


@forms
@pytest.mark.parametrize("model", VARIANTS, ids=lambda model: type(model).__name__)
def test_plain_models_with_other_parameters(model, inputs, tmp_path):
    check_plain(model.fit(TRAIN), inputs, tmp_path / "model.onnx")


def test_a_pythresh_threshold_keeps_its_labels(serve):
    model = PCA(contamination=IQR()).fit(TRAIN)
    assert model.labels_.any()
    assert (serve(model).predict(TRAIN) == model.labels_).all()


@forms
def test_rows_at_tree_splits_and_with_missing_values(inputs, serve):
    model, rows = plain("IForest"), []
    for tree in model.detector_.estimators_:
        feature, cut = tree.tree_.feature[0], tree.tree_.threshold[0]
        near = np.float32(cut)
        for value in (cut, near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf), np.nan):
            rows.append(np.where(np.arange(4) == feature, value, TRAIN[0]))
    wanted = -model.detector_.decision_function(rows)
    with pytest.warns(UserWarning, match="missing, which PyOD's IForest refuses"):
        found = serve(model, inputs=inputs).decision_function(np.array(rows))
    np.testing.assert_allclose(found, wanted, atol=1e-6)


DISCRETE = {
    "binary": np.random.default_rng(0).integers(2, size=(600, 4)),
    "ratings": np.random.default_rng(1).integers(1, 6, size=(600, 2)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("table", DISCRETE)
@pytest.mark.parametrize("name", sorted({*PLAIN} - {"KNN", "LOF"}))
def test_rows_that_tie_at_the_threshold_keep_their_labels(name, table, serve):
    model = PLAIN[name]().fit(rows := DISCRETE[table].astype(float))
    assert serve(model).predict(rows).tolist() == model.labels_.tolist()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("table", DISCRETE)
@pytest.mark.parametrize("make_model", [partial(KNN, n_neighbors=40), partial(make, "NPSAE")])
def test_so_do_those_of_models_that_leave_each_row_out(make_model, table, serve):
    model = make_model().fit(rows := DISCRETE[table])
    assert serve(model).predict(rows).tolist() == model.predict(rows).tolist()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "cause"), [("GMM", "on integers"), ("LOF", "distances tie")])
def test_labels_that_no_graph_could_match_are_refused(name, cause, serve):
    if name == "GMM":
        pytest.importorskip("sklearn", "1.7")  # Before that, it did not round.
    with pytest.raises(ValueError, match=cause):
        serve(PLAIN[name]().fit(np.random.default_rng(0).integers(1, 6, size=(600, 4))))


@pytest.mark.parametrize("kind", [KNN, LOF, MCD, GMM, HBOS, LODA])
def test_large_offsets_and_repeated_rows(kind, serve):
    train = 1.7e9 + np.r_[numbers(200), np.zeros((30, 4))]
    model = (kind(random_state=0) if kind in (MCD, GMM, LODA) else kind()).fit(train)
    rows = np.r_[train[:50], train[-1:]]
    assert_parity(serve(model, sample=rows).decision_function(rows), model.decision_function(rows))


def test_a_plain_model_gives_no_score_to_a_row_that_pyod_refuses(serve, tmp_path):
    rows = np.r_[ROWS[:1], [[np.nan, 0, 0, 0], [np.inf, 0, 0, 0]]]
    with pytest.raises(ValueError, match="Row 1 has a missing or infinite value"):
        serve(plain("KNN")).predict(rows)
    score, label = run_file(tmp_path / "model.onnx", rows)
    assert np.isnan(score).tolist() == [False, True, True]
    assert label[1:].all()


@forms
@pytest.mark.parametrize("name", MODELS)
def test_our_detectors(name, inputs, serve, tmp_path):
    model, rows = model_named(name), hard_rows()
    served, wanted = serve(model, inputs=inputs), model.decision_function(rows)
    score, label = run_file(tmp_path / "model.onnx", rows)
    assert_parity(score, wanted)
    assert (label == model.predict(rows)).all()
    assert_parity(run_file(tmp_path / "model.onnx", rows[:1])[0], wanted[:1])
    assert_parity(served.decision_function(rows), wanted)
    assert_parity(served.explain(rows), model.explain(rows))
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    assert inputs == "raw" or not nodes_off_cuda(tmp_path / "model.onnx")


def test_the_operator_list_catches_what_cuda_lacks(tmp_path):
    to_onnx(model_named("CADI"), tmp_path / "raw.onnx")
    assert {"LabelEncoder", "TreeEnsembleRegressor"} <= {
        op for op, _ in nodes_off_cuda(tmp_path / "raw.onnx")
    }


@forms
def test_a_row_at_the_threshold_is_normal(inputs, tmp_path):
    model, path = KNN().fit(TRAIN), tmp_path / "model.onnx"
    to_onnx(model, path, inputs=inputs)
    score = run_file(path, ROWS[:1])[0].item()
    for model.threshold_, label in ((score, 0), (np.nextafter(score, 0), 1)):
        to_onnx(model, path, inputs=inputs)
        assert run_file(path, ROWS[:1])[1] == label


@pytest.mark.parametrize("name", MAKERS)
def test_a_detector_fitted_on_an_array_takes_that_array(name, tmp_path):
    train = np.c_[np.arange(300) % 5 / 3, numbers()]
    train[::9, 0] = np.nan
    model = make(name, 0, categorical=0, ignore=2).fit(train)
    rows = np.r_[train[:20], [[7, 0, 0, np.nan, 0]]]
    model.to_onnx(path := tmp_path / "model.onnx")
    assert [value.name for value in onnx.load(path).graph.input] == ["numbers"]
    assert_parity(run_file(path, rows)[0], model.decision_function(rows))
