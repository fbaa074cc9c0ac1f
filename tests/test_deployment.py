"""The kit in export/, and installs outside the checkout."""

import json
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2
from tritonclient.utils import triton_to_np_dtype

from pyod_context import OnnxDetector, to_onnx
from pyod_context.cli import main
from pyod_context.tables.schema import Schema
from tests.detectors import test_messages as messages
from tests.export.cases import MODELS, PLAIN, feeds, hard_rows, model_named, open_file
from tests.history.logs import awkward, burst, past, timed, trained
from tests.history.monitoring import monitor, two_days
from tests.history.test_sessions import detector, orders
from tests.released import write as released
from tests.support import ROOT, assert_parity, fitted, history, make, numbers, run, today
from tests.tables.test_derived import NETWORKS

KIT = ROOT / "export"


@pytest.fixture(autouse=True)
def outside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)


def check_server(*command, model):
    rows = today()
    rows.loc[800, ["amount", "country"]] = None
    rows.to_json("records.json", orient="records", date_format="iso")
    printed = json.loads(run(*command, model, "records.json"))
    assert_parity(printed["score"], fitted("CWAE").decision_function(rows))
    assert printed["label"] == fitted("CWAE").predict(rows).tolist()


def environment(folder):
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin" / "python"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the package as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(
        ROOT,
        folder,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns(".*", "cache", "build", "*.egg-info", "__pycache__"),
    )
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "-m", "test"]):
        run(*git, *command)
    return folder


def test_train_script():
    history().to_parquet("history.parquet")
    run(sys.executable, KIT / "train.py", "history.parquet", "user", "model.onnx")
    assert OnnxDetector("model.onnx").predict(today()[:5].assign(amount=1e6, country="XX")).all()


def test_plain_onnxruntime(exported):
    check_server(sys.executable, KIT / "serve.py", model=exported())


@pytest.mark.parametrize(("inputs", "device"), [("raw", "cpu"), ("encoded", "gpu")])
def test_the_triton_repository_meets_tritons_schema_and_the_graph(inputs, device):
    trained().to_onnx("events.onnx", inputs=inputs)
    for _ in range(2):
        run(sys.executable, KIT / "triton_repository.py", "events.onnx", "models", device)
    text = Path("models/events/config.pbtxt").read_text(encoding="utf-8")
    config = text_format.Parse(text, model_config_pb2.ModelConfig())
    assert ("use_tf32" in str(config.optimization)) == (device == "gpu")

    def three_rows(tensor):
        kind = model_config_pb2.DataType.Name(tensor.data_type).removeprefix("TYPE_")
        shape = tensor.reshape.shape if tensor.HasField("reshape") else tensor.dims
        return np.zeros((3, *shape), triton_to_np_dtype(kind.replace("STRING", "BYTES")))

    given = {tensor.name: three_rows(tensor) for tensor in config.input}
    found = open_file("models/events/2/model.onnx").run(None, given)
    wanted = map(three_rows, config.output)
    assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in wanted]


def test_triton_gets_an_update_as_a_version_but_no_refit_with_other_codes():
    def add(detector):
        detector.to_onnx("model.onnx", inputs="encoded")
        command = [sys.executable, KIT / "triton_repository.py", "model.onnx", "models"]
        return subprocess.run(command, capture_output=True, text=True).stderr

    assert not add(detector := make("CADI").fit(history()))
    assert not add(detector.partial_fit(today().replace({"user": {"u1": "new"}})))
    assert "other codes" in add(make("CADI").fit(history()[::-1]))
    assert sorted(path.name for path in Path("models/model").iterdir()) == [
        "1",
        "2",
        "config.pbtxt",
    ]


CASES = json.loads((KIT / "conformance.json").read_text(encoding="utf-8"))


def assert_conforms(found):
    """Given each column's cells: text or None for a category, and "error" for a refusal."""
    for group, cells in zip(CASES, found, strict=True):
        assert cells == [cell for _, cell in group["cases"]], group["column"]


@pytest.mark.filterwarnings("ignore:Column 'x' has values that are training's")
@pytest.mark.parametrize("reader", ["pyod_context", "serve.py"])
def test_conformance(reader):
    reader_of = runpy.run_path(KIT / "serve.py")["reader_of"]

    def cell(column, value):
        schema = Schema.from_json({"columns": [column], "names": ["x"], "is_array": False})
        try:
            if reader == "serve.py":
                found = reader_of(column)(value)
            else:
                codes, numbers = schema.encode_record({"x": value})
                [found] = codes + numbers
        except ValueError:
            return "error"
        if column["kind"] == "category":
            return [None, *column["vocabulary"]][found]
        return None if np.isnan(found) else "unreadable" if found == -np.inf else found

    assert_conforms([[cell(g["column"], value) for value, _ in g["cases"]] for g in CASES])


@pytest.mark.deploy
def test_conformance_in_node(node):
    script = """
        import { readFileSync } from "node:fs";
        import { parse, readerOf } from "./cells.mjs";
        function cell(column, value) {
          try {
            const found = readerOf(column)(value);
            if (found === -Infinity) return "unreadable";
            return column.vocabulary?.includes(found) === false ? null : found;
          } catch { return "error"; }
        }
        const groups = parse(readFileSync(process.argv[1], "utf8"));
        console.log(JSON.stringify(groups.map((g) => g.cases.map(([v]) => cell(g.column, v)))));
    """
    command = "node", "--input-type=module", "-e", script, KIT / "conformance.json"
    found = json.loads(run(*command, cwd=node[1].parent))
    assert_conforms(found)


@pytest.mark.parametrize("script", ["serve.py", pytest.param("node", marks=pytest.mark.deploy)])
def test_ordinary_json_scores_as_in_the_library(script, request):
    def lines(rows):
        ids = 1234567890123456789 + rows["user"].str[1:].astype(int)
        own = zip(ids, rows["time"], rows["amount"], rows["online"], rows["shop"], strict=True)
        return [
            {"who": {"id": id}, "at": f"{time:%FT%T}Z", "kb": kb, "ok": ok, "mcc": len(shop) * 1.0}
            | ({"kb": ""} if kb < 15 else {"note": "large"} if kb > 80 else {})
            for id, time, kb, ok, shop in own
        ]

    Path("log.jsonl").write_text("\n".join(map(json.dumps, lines(history()))))
    flags = "--context who.id --categorical mcc --epochs 3 -o model.onnx"
    assert not main(f"fit log.jsonl {flags}".split())
    Path("records.json").write_text(json.dumps(records := lines(today())))
    command = (
        request.getfixturevalue("node") if script == "node" else (sys.executable, KIT / script)
    )
    found = json.loads(run(*command, "model.onnx", "records.json"))
    assert_parity(found["score"], OnnxDetector("model.onnx").decision_function(records))
    assert np.mean(found["label"]) < 0.25


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kit") / "node"
    shutil.copytree(KIT / "node", folder, ignore=shutil.ignore_patterns("node_modules"))
    run("npm", "install", "--no-audit", "--no-fund", cwd=folder)
    return "node", folder / "serve.mjs"


@pytest.mark.deploy
def test_node(node, exported):
    check_server(*node, model=exported())


@pytest.mark.deploy
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_node_follows_the_update_rule(node, zone):
    def zoned(log):
        return log.assign(time=log["time"].dt.tz_localize(zone))

    timed().fit(zoned(past())).to_onnx("model.onnx")
    far = burst(1, start=pd.Timestamp("2200-01-01"))
    late = burst(5, seconds=1, bytes=900)
    log = zoned(pd.concat([awkward(), late, burst(3), far, burst(9)], ignore_index=True))
    log["time"] = [None if pd.isna(time) else time.isoformat() for time in log["time"]]
    log.to_json("records.json", orient="records")
    # A stream would also pass over repeats and strays. This is the bare rule, by NumPy.
    reviewer = OnnxDetector("model.onnx").reviewer
    events, memory = reviewer.events(reviewer.select(log)), reviewer.history.memory()
    wanted = [reviewer.history.scores(events.take([n]), memory)[0] for n in range(len(log))]
    assert_parity(json.loads(run(*node, "model.onnx", "records.json"))["score"], wanted)


@pytest.mark.deploy
@pytest.mark.filterwarnings("ignore:Most values of column 'order'")
@pytest.mark.parametrize("model", ["readings", "sessions"])
def test_node_needs_to_know_no_signal(node, model):
    fit, log = {
        "readings": (monitor, two_days().drop(range(60, 200))),
        "sessions": (detector, orders(1000, 20).sort_values("time")),
    }[model]
    fit().to_onnx("model.onnx")
    log.to_json("records.json", orient="records", date_format="iso")
    wanted = OnnxDetector("model.onnx").decision_function(log)
    assert_parity(json.loads(run(*node, "model.onnx", "records.json"))["score"], wanted)


@pytest.mark.deploy
@pytest.mark.parametrize("time", [None, "time"])
def test_node_follows_the_rule_for_messages(node, time):
    messages.reader(time).to_onnx("model.onnx")
    log = messages.later()
    log.loc[:3, "message"] = None, "Invalid user  from 1", "Query took -3.5 ms on /a", "😀 1" * 400
    log.to_json("records.json", orient="records", date_format="iso")
    wanted = messages.reader(time).decision_function(log)
    assert_parity(json.loads(run(*node, "model.onnx", "records.json"))["score"], wanted)


@pytest.mark.deploy
@pytest.mark.filterwarnings("ignore:Most values of column")
@pytest.mark.parametrize("name", ["7/cwae-derived", "7/cadi-messages", "5/cadi-messages"])
def test_node_derives_the_columns_of_a_stored_file(node, name):
    rows = released.rows_to_score(name).sort_values("time").replace({"amount": {"1x": "many"}})
    if "derived" in name:
        rows["address"] = rows["address"].mask(rows.index % 5 == 0, "::FFFF:192.0.1.7")
    rows.to_json("records.json", orient="records", date_format="iso")
    wanted = OnnxDetector(model := ROOT / f"tests/released/{name}.onnx").decision_function(rows)
    assert_parity(json.loads(run(*node, model, "records.json"))["score"], wanted)


@pytest.mark.deploy
def test_node_and_python_agree_on_templates_and_networks(node):
    script = """
        import { readerOf } from "./cells.mjs";
        const read = ([column, values]) => values.map(readerOf(column));
        console.log(JSON.stringify(JSON.parse(process.argv[1]).map(read)));
    """
    texts, templates = zip(*messages.WIDER, strict=True)
    cases = [
        [{"kind": "message", "rule": 2, "vocabulary": templates}, texts],
        [{"kind": "network", "vocabulary": []}, [*NETWORKS]],
    ]
    found = run("node", "--input-type=module", "-e", script, json.dumps(cases), cwd=node[1].parent)
    assert json.loads(found) == [[*templates], [*NETWORKS.values()]]


@pytest.mark.deploy
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_fits_exports_and_serves(origin, source, tmp_path):
    python = environment(tmp_path / "env")
    if origin == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", source)
    target = next(tmp_path.glob("*.whl")) if origin == "wheel" else f"git+{source.as_uri()}"
    run(python, "-m", "pip", "install", "--no-deps", target)
    packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    assert not {"benchmarks", "examples", "export", "tests"} & {
        path.name for path in packages.iterdir()
    }
    # The dependencies are borrowed, which saves installing torch again.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copy(ROOT / "examples" / "demo.py", ".")
    run(python, "demo.py")
    assert "CWAE" in run(python.with_name("pyod-context"), "inspect", "demo/model.onnx")
    code = "import pyod_context.datasets as d; print(d.__file__, len(d.list_datasets()))"
    assert run(python, "-c", code).split() == [
        str(packages / "pyod_context/datasets/__init__.py"),
        "116",
    ]


@pytest.mark.deploy
def test_the_serving_install_with_the_oldest_runtime(source, exported, tmp_path):
    python = environment(tmp_path / "env")
    # Runtime 1.18 has no wheels past Python 3.12, and predates NumPy 2.
    oldest = ["onnxruntime==1.18.0", "numpy<2", "pyarrow<20"] if sys.version_info < (3, 13) else []
    run(python, "-m", "pip", "install", "-r", KIT / "requirements-serving.txt", *oldest)
    run(python, "-m", "pip", "install", "--no-deps", source)
    assert not {"torch", "pyod"} & set(run(python, "-m", "pip", "list").split())
    today().to_csv("today.csv", index=False)
    for command, output in (("score", "out.parquet"), ("report", "out.html")):
        run(python.with_name("pyod-context"), command, exported(), "today.csv", "-o", output)

    cases = [(model_named(name), hard_rows()) for name in MODELS]
    cases += [(make().fit(numbers()), numbers(1, seed=1)) for make in PLAIN.values()]
    wanted = {}
    for place, (model, rows) in enumerate(cases):
        for form in ("raw", "encoded"):
            to_onnx(model, path := f"{place}{form}.onnx", inputs=form)
            given = feeds(open_file(path), rows)
            np.savez(path, **{k: v.astype(str) if k == "text" else v for k, v in given.items()})
            wanted[path] = model.decision_function(rows)
    code = """
import json, sys, numpy, onnxruntime
sessions = {path: onnxruntime.InferenceSession(path) for path in sys.argv[1:]}
scores = {p: s.run(["score"], dict(numpy.load(p + ".npz")))[0] for p, s in sessions.items()}
print(json.dumps(scores, default=list))
"""
    for path, scores in json.loads(run(python, "-c", code, *wanted)).items():
        assert_parity(scores, wanted[path])
