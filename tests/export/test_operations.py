"""Each part of the array interface, recorded and run by ONNX Runtime, against NumPy itself."""

import numpy as np
import onnxruntime
import pytest

from pyod_context.export import arrays
from pyod_context.export.graph import Graph
from pyod_context.export.layout import row_shapes, transpose_narrow_tensors
from tests.export.cuda_operators import nodes_off_cuda

X = np.array([[0.5, -2.0, 3.0], [1.0, 1.0, 0.0], [-1.5, 2.0, 2.0]])
CODES = np.array([[0, 2], [1, 1], [2, 0]])
ROW, TABLE = np.array([1.0, 1.0, 2.0]), np.array([10.5, 20.5, 30.5])


def in_place(x, codes):
    y = x * 1.0
    y += 2
    return x + y


FORMULAS = {
    "arithmetic": lambda x, c: (2 - x) * ROW / 4 + 1 / (x**2 + 1) - (-x) + np.abs(x) ** 1.5,
    "neutral numbers": lambda x, c: (0 + x - 0) * 1 / 1 + (0 - x) * 3 + 1 / (x + 9),
    "a neutral row still broadcasts": lambda x, c: x[:, :1] * np.ones(3) + np.zeros(3),
    "in place": in_place,
    "equal": lambda x, c: x == ROW,
    "not equal": lambda x, c: x != ROW,
    "at least": lambda x, c: x >= ROW,
    "reflected": lambda x, c: np.hstack([x <= ROW, x > ROW, x == ROW, x >= ROW, x < ROW]),
    "logic": lambda x, c: (x > 0) & ~(x > 2) | (x < -1.7),
    "functions": lambda x, c: np.log1p(np.expm1(x)) + np.sqrt(np.square(x)) + np.tanh(x),
    "steps": lambda x, c: np.floor(x) + np.sign(x) + x.clip(-1, 1),
    "extremes": lambda x, c: np.maximum(x, 0) + np.maximum(ROW, x) + np.minimum(x, 0.7),
    "where": lambda x, c: np.where(x > 0, 1.5, 2) + np.where(ROW > 1, x, 0) + np.where(x < 1, 7, x),
    "integers meet fractions": lambda x, c: c * 0.5 + c / 2 + x[:, :2] * c + (1 - (c > 0)),
    "reductions": lambda x, c: x.sum(axis=1) + x.max(axis=-1) + x.argmax(axis=1),
    "kept axes": lambda x, c: (
        x - x.min(axis=1, keepdims=True) + (x * ROW)[:, :2].sum(1, keepdims=True)
    ),
    "three axes": lambda x, c: (arrays.look_up(X, c) * ROW - X[:2]).max(axis=-1) + c,
    "a large table": lambda x, c: arrays.look_up(np.arange(1e5), c * [7, 900]) * [1, 2],
    "squares": lambda x, c: arrays.sum_of_squares(x) - (x * x).sum(axis=1) / 2,
    "columns": lambda x, c: np.hstack([x[:, [2, 0]], x[:, 1:3], x[:, [-2, -1]], x[:, 0:3:2]]),
    "no columns": lambda x, c: np.hstack([np.exp(x[:, :0]) * 2, x, c[:, []]]),
    "along rows": lambda x, c: np.take_along_axis(x, c, axis=1),
    "dense": lambda x, c: arrays.dense(x, X, ROW) + arrays.dense(x, X.T, x) + x @ X,
    "reshape": lambda x, c: arrays.reshape_rows(arrays.look_up(X, c), 6),
    "a cast table": lambda x, c: arrays.look_up(TABLE, c).astype(np.int64).astype(np.float64),
    "search": lambda x, c: arrays.search_each([np.ones(2), TABLE[:0], ROW], x, "left"),
    "routes": lambda x, c: arrays.score_by_route(
        [lambda x: x[:, 0], lambda x: x[:, 1], lambda x: -x[:, 2], lambda x: x[:, 0]], c[:, 1], x
    ),
}


def recorded(formula, path, x=X, codes=CODES, *, turned=False):
    graph = Graph(portable=True)
    result = formula(graph.input("x", np.float64, 3), graph.input("codes", np.int64, 2))
    graph.output("result", result)
    model = graph.model()
    model.graph.output[0].type.tensor_type.ClearField("shape")
    if turned:
        transpose_narrow_tensors(model.graph, row_shapes(model))
    path.write_bytes(model.SerializeToString())
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {"x": x, "codes": codes})[0]


@pytest.mark.parametrize("n_rows", [0, 1, 3, 7])
@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_recorded_formula_gives_what_numpy_computes(name, turned, n_rows, tmp_path):
    """On three rows of three, a mistaken axis raises no error."""
    if not n_rows and onnxruntime.__version__.startswith("1.18."):
        pytest.skip("It crashes on a reduction over no rows, which OnnxDetector never asks of it.")
    rows = X[np.arange(n_rows) % 3], CODES[np.arange(n_rows) % 3]
    found = recorded(FORMULAS[name], path := tmp_path / "f.onnx", *rows, turned=turned)
    wanted = FORMULAS[name](*rows)
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    np.testing.assert_allclose(found, wanted, rtol=1e-9)
    assert not nodes_off_cuda(path)


@pytest.mark.parametrize("width", [3, 10**6], ids=["stored whole", "searched"])
def test_sparse_tables_by_hand(width, tmp_path):
    keys, values = np.array([0, 2, width + 1, 3 * width]), np.array([1.0, 2.0, 3.0, 4.0])
    codes = np.array([[0, 0], [0, 1], [0, 2], [1, 1], [2, 0], [3, 0], [3, 1], [9, 2]])

    def formula(_, codes):
        return arrays.look_up_sparse(keys, values, codes[:, 0], width, codes[:, 1])

    for found in (formula(X, codes), recorded(formula, tmp_path / "f.onnx", X[[0] * 8], codes)):
        assert found.tolist() == [1, 0, 2, 3, 0, 4, 0, 0]


def test_each_column_has_a_table_of_its_own(tmp_path):
    def formula(_, codes):
        return arrays.look_up_each([TABLE, -TABLE], codes)

    for found in (formula(X, CODES), recorded(formula, tmp_path / "f.onnx")):
        assert found.tolist() == [[10.5, -30.5], [20.5, -20.5], [30.5, -10.5]]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: 1 if x > 0 else 0, "no truth value"),
        (lambda x: x and x, "no truth value"),
        (lambda x: x in [1.0], "no truth value"),
        (lambda x: np.sort(x), "sort cannot be recorded"),
        (lambda x: np.add.reduce(x), "plain call of add"),
        (lambda x: np.asarray(x), "holds no values"),
        (lambda x: x[0], "no other index"),
        (lambda x: x[:, :-1], "no other index"),
        (lambda x: x[:, ROW > 1], "no other index"),
        (lambda x: list(x), "no other index"),
    ],
)
def test_what_cannot_be_recorded_raises(formula, message):
    with pytest.raises(TypeError, match=message):
        formula(Graph(portable=True).input("x", np.float64, 3))


def test_softplus_overflows_in_neither_back_end(tmp_path):
    x = np.array([[-1e30, -1000, -2], [0, 0.5, 30], [100, 1000, 1e30]])
    graphs = recorded(lambda x, c: arrays.softplus(x), tmp_path / "graph.onnx", x)
    for found in (arrays.softplus(x), graphs):
        np.testing.assert_allclose(found, np.logaddexp(0, x), rtol=1e-6, atol=1e-30)
