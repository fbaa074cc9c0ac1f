"""The compiler, against ONNX Runtime and NumPy."""

import operator
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import numpy_helper

from pyod_context import OnnxDetector, to_onnx
from pyod_context.export import arrays
from pyod_context.export.graph import Graph
from pyod_context.export.layout import row_shapes, transpose_narrow_tensors
from pyod_context.runtime import sessions
from pyod_context.runtime.compiler import lanes, targets
from pyod_context.runtime.compiler.plan import UnsupportedError
from pyod_context.runtime.compiler.targets import Kernel
from pyod_context.runtime.format import Metadata
from pyod_context.runtime.onnx_runtime import open_on_cpu
from tests.export.cases import MODELS, PLAIN, hard_rows, model_named
from tests.history.logs import awkward, trained
from tests.released.write import burst, rows_to_score
from tests.support import ROOT, assert_parity, fitted, numbers, today

LEFT_TO_THE_RUNTIME = "KNN", "LOF", "own models", "wrapper-own"
"""They sort, or choose rows."""


@pytest.fixture
def at_once(monkeypatch):
    """Compile for the first batch."""
    monkeypatch.setattr(sessions, "ROWS_TO_COMPILE", 1)


def graph_of(formula, width, dtype=np.float64):
    graph = Graph(portable=False)
    graph.output("y", formula(graph.input("x", dtype, width)), width)
    return graph.model().graph


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [np.exp, np.log])
def test_exp_and_log_are_right_to_the_last_digits(function, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    powers = rng.uniform(np.log(info.smallest_subnormal), np.log(info.max), 5_000)
    ends = [0, -0.0, 1, -1, np.nan, np.inf, -np.inf, info.max, info.min]
    x = np.r_[powers, np.exp(powers), rng.normal(1, 1e-3, 999), ends].astype(dtype)[:, None]
    with np.errstate(all="ignore"):
        wanted = function(x.astype(np.longdouble)).astype(dtype)
    found = Kernel(graph_of(function, 1, dtype), for_batches=True)(x)
    np.testing.assert_allclose(found, wanted, rtol=4 * info.eps, atol=2 * info.smallest_normal)


def random_model(seed):
    """Tensors come with their widths, and stay within about 1 to 100 so that rounding is small."""
    rng, graph = np.random.default_rng(seed), Graph(portable=bool(seed % 2))
    pool = [(graph.input("x", np.float64, 7), 7)]

    def codes(x, n):
        return np.floor(np.where(np.isnan(x), 0, x).clip(-n, n - 1)).astype(np.int64)

    def step(x, width):
        y, n = pool[rng.integers(len(pool))]
        size, filled = int(rng.integers(1, 80)), np.where(np.isnan(x), 0.5, x)
        z = [y.columns(rng.integers(n, size=width)), y[:, :1], rng.normal(size=width)][
            rng.integers(3)
        ]
        binary = operator.add, operator.sub, operator.mul, lambda a, b: a / (abs(b) + 1)
        unary = abs, np.sign, np.negative, np.exp, arrays.softplus, lambda a: np.log(a * a + 0.1)
        tests = operator.lt, operator.le, operator.gt, lambda a, b: ~(a < b) | (a > 1) & (a == a)
        cube = filled.reshape(width, 1) * rng.normal(size=(width, 3))
        options = [
            lambda: (rng.choice(binary)(x, z), width),
            lambda: (rng.choice(unary)(filled.clip(-3, 3)), width),
            lambda: (np.where(rng.choice(tests)(x, z), x, z), width),
            lambda: (np.minimum(np.maximum(filled, 0), rng.random(width)), width),
            lambda: (np.hstack([x, y]), width + n),
            lambda: (x[:, width // 2 : width], width - width // 2),
            lambda: (x.columns(rng.integers(width, size=size)), size),
            lambda: (arrays.dense(x, rng.normal(size=(width, size)) / width, np.ones(size)), size),
            lambda: ((x.astype(np.float32) @ np.eye(width, size)).astype(np.float64), size),
            lambda: (cube.reduce(rng.choice(["Sum", "Max", "Min"]), 2), width),
            lambda: (cube.sum(axis=1), 3),
            lambda: (filled.argmax(1).astype(np.float64).reshape(1), 1),
            lambda: (filled.op("LogSoftmax", axis=1), width),
            lambda: (arrays.look_up(rng.normal(size=5), codes(x, 5)), width),
            lambda: (arrays.look_up(rng.normal(size=(5, size)), codes(x, 5)[:, 0]), size),
            lambda: (np.take_along_axis(y, codes(x, n), axis=1), width),
        ]
        return options[rng.integers(len(options))]()

    for _ in range(20):
        pool.append(step(*pool[-rng.integers(1, min(len(pool), 3) + 1)]))
    for number, (x, width) in enumerate(pool[-3:]):
        graph.output(f"y{number}", x, width)
    model = graph.model()
    if seed % 3:
        transpose_narrow_tensors(model.graph, row_shapes(model))
    return model


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.slow) for n in range(8, 100))]
)
def test_random_graphs(seed):
    model, rng = random_model(seed), np.random.default_rng(seed)
    x = np.where(rng.random((45, 7)) < 0.02, np.nan, rng.normal(size=(45, 7)) * 2)
    wanted = np.hstack(open_on_cpu(model.SerializeToString()).run(None, {"x": x}))
    for for_batches in (False, True):
        np.testing.assert_allclose(
            Kernel(model.graph, for_batches=for_batches)(x), wanted, 1e-6, 1e-6
        )


def assert_alike(path, rows, is_compiled=True):
    ours, theirs = (OnnxDetector(path, "cpu", compile=wanted) for wanted in (True, False))
    for score in (
        lambda served: served.decision_function(rows),
        lambda served: [*map(score_of(served.stream()), rows.to_dict("records"))],
    ):
        assert_parity(score(ours), score(theirs))
    assert theirs.engine_ == theirs.batch_engine_ == "onnxruntime"
    assert (ours.batch_engine_ == "compiled") == is_compiled
    is_old = ours.metadata.history and not ours.metadata.has_history_step
    assert (ours.engine_ == "compiled") == (is_compiled and not is_old)


def score_of(stream):
    return lambda record: stream.score_record(record).score


@pytest.mark.filterwarnings("ignore:Most values of column")
@pytest.mark.usefixtures("at_once")
@pytest.mark.parametrize("form", ["raw", pytest.param("encoded", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "name",
    [
        name if name in ("CWAE", "CADI") else pytest.param(name, marks=pytest.mark.slow)
        for name in MODELS
    ],
)
def test_every_detector(name, form, tmp_path):
    model_named(name).to_onnx(path := tmp_path / "model.onnx", inputs=form)
    assert_alike(path, hard_rows(), not name.endswith(LEFT_TO_THE_RUNTIME))


@pytest.mark.slow
@pytest.mark.usefixtures("at_once")
@pytest.mark.parametrize("name", PLAIN)
def test_every_plain_model(name, tmp_path):
    to_onnx(PLAIN[name]().fit(numbers()), path := tmp_path / "model.onnx")
    assert_alike(path, pd.DataFrame(numbers(50, seed=1)), name not in LEFT_TO_THE_RUNTIME)


@pytest.mark.usefixtures("at_once")
def test_a_forest_with_nothing_to_split_on(tmp_path):
    to_onnx(PLAIN["IForest"]().fit(np.ones((50, 4))), path := tmp_path / "model.onnx")
    assert_alike(path, pd.DataFrame(numbers(50)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("at_once")
@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("tests/released/*/*.onnx")), ids=lambda p: f"{p.parent.name}/{p.name}"
)
def test_every_stored_file(path):
    rows = pd.concat([rows_to_score(path.name)[:20], burst()[:10]], ignore_index=True)
    sorts = {"TopK", "Compress"} & {node.op_type for node in onnx.load(path).graph.node}
    assert_alike(path, rows.assign(time=rows["time"].astype(str)), not sorts)


@pytest.mark.filterwarnings("ignore:.*events have come after later ones")
@pytest.mark.usefixtures("at_once")
def test_events(tmp_path):
    trained().to_onnx(path := tmp_path / "model.onnx")
    assert_alike(path, awkward())


def test_batches_are_compiled_once_that_would_have_paid(exported):
    served, wanted = (
        OnnxDetector(exported(), "cpu", n_jobs=2),
        fitted("CWAE").decision_function(today()),
    )
    assert_parity(served.decision_function(today()), wanted)
    assert served.batch_engine_ == "onnxruntime"
    many = np.arange(2**19) % len(today())
    assert_parity(served.decision_function(today().iloc[many]), wanted[many])
    assert served.batch_engine_ == "compiled"
    assert len(served.decision_function(today()[:0])) == 0


def test_threads_score_records_side_by_side(exported):
    served = pickle.loads(pickle.dumps(OnnxDetector(exported(), "cpu")))
    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(served.score_record, today().to_dict("records") * 20)]
    assert served.engine_ == "compiled"
    assert_parity([r.score for r in found], np.tile(fitted("CWAE").decision_function(today()), 20))


@pytest.mark.parametrize("fault", ["no llvmlite", "a wrong kernel"])
def test_the_runtime_stands_in(fault, exported, monkeypatch):
    if fault == "no llvmlite":
        monkeypatch.setitem(sys.modules, "llvmlite", None)
        monkeypatch.setattr(targets, "_llvm_for_host", targets._llvm_for_host.__wrapped__)
        targets.compile_for_host.cache_clear()
    else:
        monkeypatch.setitem(lanes.FORMULAS, "Sub", operator.add)
    served = OnnxDetector(exported(), "cpu")
    found = served.score_record(today().iloc[0].to_dict()).score
    assert_parity([found], fitted("CWAE").decision_function(today()[:1]))
    assert served.engine_ == "onnxruntime"


@pytest.mark.parametrize("for_batches", [False, True])
def test_no_index_leaves_its_table(for_batches):
    def both(x):
        places = x.astype(np.int64)
        return arrays.look_up(np.arange(2.0), places) + np.take_along_axis(x * 10, places, axis=1)

    run = Kernel(graph_of(both, 2), for_batches=for_batches)
    assert run(np.array([[1.0, -2.0]])).tolist() == [[-19, 10]]
    for place in (2, -3, 2.0**32, 2.0**62, -(2.0**63), 1e300, -np.inf):
        assert run(np.array([[0, 0], [0, place]], float)) is None
    for wrong in (np.zeros((1, 3)), np.zeros((1, 2), np.float32)):
        with pytest.raises(ValueError, match="unlike the graph's"):
            run(wrong)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x.columns([5, 0]),
        lambda x: x.sum(axis=0, keepdims=True) + x,
        lambda x: x.op("Transpose") * x,
        lambda x: x @ np.ones((3, 2)),
        lambda x: x.op("Concat", x.astype(np.float32), axis=1),
        lambda x: x.astype(np.int64).op("Div", 0),
        lambda x: (x.reshape(2, 1, 1) * np.ones((2**10, 1)) * np.ones(2**10)).sum(axis=1),
        lambda x: x.op("Gemm", np.ones((2, 2)), transB=1),
    ],
)
def test_a_graph_that_is_unsound_huge_or_unknown_is_refused(formula):
    with pytest.raises(UnsupportedError):
        Kernel(graph_of(formula, 2), for_batches=True)


def test_a_file_with_tables_cut_short_fails_as_it_does_in_the_runtime(exported, tmp_path):
    model = onnx.load(exported())
    looked_up = {node.input[0] for node in model.graph.node if node.op_type == "Gather"}
    for tensor in (tensor for tensor in model.graph.initializer if tensor.name in looked_up):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor)[:1], tensor.name))
    Metadata({entry.key: entry.value for entry in model.metadata_props}).attach(model)
    onnx.save(model, path := tmp_path / "model.onnx")
    with pytest.raises(Exception, match="out of data bounds"):
        OnnxDetector(path, "cpu").score_record(today().iloc[0].to_dict())


def test_a_narrow_model_is_not_compiled_for_as_few_rows_as_a_wide_one(exported):
    served = OnnxDetector(exported(), "cpu")
    served.reviewer.expect(sessions.ROWS_TO_COMPILE)
    assert served.batch_engine_ == "onnxruntime"
