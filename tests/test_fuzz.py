"""Bad input gets a clear error, and never a traceback or a hang: `make fuzz`."""

import contextlib
import csv
import io
import json
import os
from functools import cached_property
from unittest import mock

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pyod_context import OnnxDetector, read_table
from pyod_context.cli import main
from pyod_context.cli.writing import write
from pyod_context.runtime.compiler.plan import UnsupportedError
from pyod_context.runtime.compiler.targets import Kernel
from pyod_context.runtime.engines import probe_file
from pyod_context.runtime.format import Metadata
from pyod_context.runtime.pruning import prune
from pyod_context.tables.columns import Category, Datetime, Number
from pyod_context.tables.messages import Figures, Message
from pyod_context.tables.phrases import show
from pyod_context.tables.reading.files import Options
from pyod_context.tables.reading.logs import Apache, Syslog
from pyod_context.tables.timeline import Instant
from tests.history.logs import later, trained
from tests.tables.reading.logs import LOGS, events

pytestmark = [pytest.mark.fuzz, pytest.mark.filterwarnings("ignore")]

fuzzed = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 1_000)),
    deadline=10_000,
    database=None,
    suppress_health_check=list(HealthCheck),
)

PIECES = [*"01-/.,:TZ+ePS%²٣", *("12", "31", "2026", "9999", "0000", "Jan", "days", "PM", "UTC")]
TEXT = st.text() | st.lists(st.sampled_from([*PIECES, " "]), max_size=16).map("".join)
TIMES = st.from_regex(
    r"(?a)(20\d\d|\d{1,4})[-/.](0?\d|Jan)[-/.](20|[01])?\d\d?"
    r"([ T:][012]\d:[0-6]\d(:[0-6]\d(\.\d+)?)?( PM)? ?(Z|[+-][01]\d[03]0)?)?",
    fullmatch=True,
)
CELLS = st.one_of(
    *(TEXT, TIMES, st.integers(), st.floats(), st.binary(), st.decimals()),
    *(st.datetimes(), st.dates(), st.timedeltas(), st.times(), st.lists(st.none(), max_size=2)),
)
COLUMNS = [
    Number("x"),
    Category("x", ("a", "1")),
    Instant("x", "Europe/Berlin"),
    *(Datetime("x", zone, f) for zone in (None, "UTC") for f in (None, "dmy", "ms", "2026 %b %d")),
]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    trained().to_onnx(folder / "model.onnx")
    trained().save(folder / "detector.npz")
    later()[:8].to_csv(folder / "rows.csv", index=False)
    later()[:8].to_json(folder / "rows.jsonl", orient="records", lines=True, date_format="iso")
    later()[:8].to_parquet(folder / "rows.parquet")
    run("score", folder / "model.onnx", folder / "rows.csv", "--state", folder / "state.npz")
    for name, log in LOGS.items():
        log.write(folder / name, events(4))
    return folder


def run(*arguments):
    """A command's own errors are one line. Anything else comes through."""
    output = ["-o", arguments[1].with_name("out.csv")] * (arguments[0] != "inspect")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert main([*map(str, (*arguments, *output))]) in (0, 1)


def damaged(data, content):
    for _ in range(data.draw(st.integers(1, 3))):
        start, cut = data.draw(st.integers(0, len(content))), data.draw(st.integers(0, 4))
        new = data.draw(st.binary(max_size=4) | st.sampled_from([*map(str.encode, '"\n\r,{ \\')]))
        content = content[:start] + new + content[start + cut :]
    return content


def mutated(data, tree):
    """With one part replaced or removed."""
    if not tree or not isinstance(tree, list | dict) or not data.draw(st.integers(0, 6)):
        return data.draw(JSON)
    key = data.draw(st.sampled_from(range(len(tree)) if isinstance(tree, list) else [*tree]))
    tree[key] = mutated(data, tree[key])
    if not data.draw(st.integers(0, 9)):
        del tree[key]
    return tree


@settings(fuzzed, max_examples=20 * fuzzed.max_examples)
@given(st.sampled_from(COLUMNS), CELLS)
def test_cells(column, cell):
    try:
        column.encode_one(cell)
    except ValueError as error:
        message = str(error)
    else:
        message = f"'x' {show(cell, column)}"
    assert "'x'" in message


@fuzzed
@given(st.sampled_from(["rows.csv", "rows.jsonl", "rows.parquet"]), st.data())
def test_tables(files, name, data):
    (path := files / f"bad {name}").write_bytes(damaged(data, (files / name).read_bytes()))
    run("score", files / "model.onnx", path, "--top", 8)


@fuzzed
@given(st.sampled_from([*LOGS]), st.data())
def test_logs(files, name, data):
    (path := files / f"bad {name}").write_bytes(damaged(data, (files / name).read_bytes()))
    try:
        read_table(path, **LOGS[name].options)
    except ValueError as error:
        assert name in str(error) or "more than once" in str(error)  # noqa: PT017


@fuzzed
@given(st.sampled_from(["access.log", "auth.log", "conn.log", "iis.log", "app.log"]), st.data())
def test_a_cut_line_leaves_the_other_events(files, name, data):
    LOGS[name].write(path := files / f"cut {name}", events(40))
    lines = path.read_text().splitlines()
    lines[-9] = lines[-9][: data.draw(st.integers(1, len(lines[-9])))]
    path.write_text("\n".join(lines))
    assert len(read_table(path, **LOGS[name].options)) == 40


@fuzzed
@given(st.sampled_from(["", ' "-" "a b"', ' "-" "a" "10.0.0.1, 10.0.0.2"']), st.data())
def test_apache_lines_are_split_as_the_pattern_matches_them(ending, data):
    line = f'::1 - eve [09/Feb/2026:08:00:00 +0100] "GET /a HTTP/2.0" 200 5{ending}'
    changed = damaged(data, line.encode()).decode(errors="replace").replace("\n", " ")
    lines = pa.array([line, changed, line])
    reader = Apache(None, Options())
    assert reader._match(lines).to_pylist() == reader._match_each(lines).to_pylist()


@fuzzed
@given(
    st.sampled_from(["Feb  9 08:00:00", "Feb 19 08:00:00", "2026-02-09T08:00:00.5+01:00"]),
    st.sampled_from(["sshd[12]: a b", "kernel:  [1.5] a: b", "postfix/smtp[7]: \ufeffa"]),
    st.data(),
)
def test_syslog_lines_are_split_as_the_pattern_matches_them(time, ending, data):
    line = f"{time} host.example {ending}"
    changed = damaged(data, line.encode()).decode(errors="replace").replace("\n", " ")
    lines = pa.array([line, changed, line])
    reader = Syslog(None, Options())
    assert reader._match(lines).to_pylist() == reader._match_each(lines).to_pylist()


@fuzzed
@given(st.lists(st.dictionaries(st.sampled_from("abc"), JSON), min_size=1, max_size=3))
def test_json_lines_are_read_as_the_same_records_in_a_document(files, records):
    records = [{"n": n, **record} for record in records for n in range(3)]
    (files / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    (files / "a.json").write_text(json.dumps(records))
    with mock.patch("pyod_context.tables.reading.json_files._SAMPLE_BYTES", 1):
        found = read_table(files / "a.jsonl")
    pd.testing.assert_frame_equal(found, read_table(files / "a.json", records="."))


@fuzzed
@given(st.lists(st.tuples(TEXT, st.floats()), min_size=1, max_size=5), st.sampled_from(",;\t."))
def test_written_cells_are_read_back(files, rows, sep):
    texts, numbers = zip(*rows, strict=True)
    table = pa.table({"text": [f"a{text}" for text in texts], "number": numbers})
    write([table], files / "out.csv", Options(sep=sep))
    with (files / "out.csv").open(newline="", encoding="utf-8") as file:
        found = [*csv.reader(file, delimiter=sep)][1:]
    wanted = [[f"a{text}", "" if np.isnan(number) else repr(number)] for text, number in rows]
    assert found == wanted


@fuzzed
@given(st.lists(TEXT | st.floats().map(repr) | st.integers().map(str), min_size=1, max_size=3))
def test_numbers_are_alike_by_the_column_and_alone(texts):
    column = Number("x", decimal=".")
    cells = pd.Series(texts * 300, dtype="string[pyarrow]")
    np.testing.assert_array_equal(column.encode(cells), [*map(column.encode_one, texts)] * 300)


@fuzzed
@given(st.lists(TEXT, min_size=1, max_size=12))
def test_messages(texts):
    cells = pd.Series(texts * 10, dtype=object)
    assert Message("x", ()).extended(cells).encode(cells).all()
    assert np.isfinite(Figures.of("x", cells).encode(cells)).all()


@fuzzed
@given(st.lists(TIMES, min_size=1, max_size=3), st.sampled_from([None, "dmy", "mdy"]))
def test_times_are_alike_by_the_column_and_alone(texts, format):
    column = Datetime("x", None, format)
    cells = texts * 50
    wanted = [*map(column.encode_one, cells)]
    np.testing.assert_allclose(column.encode(pd.Series(cells, dtype=object)), wanted, atol=1e-5)


@fuzzed
@given(st.data())
def test_a_files_bytes(files, data):
    (path := files / "bad.onnx").write_bytes(damaged(data, (files / "model.onnx").read_bytes()))
    run("score", path, files / "rows.csv")


@fuzzed
@given(st.data())
def test_metadata_that_another_program_has_signed(files, data):
    """The checksum refuses any other change. Behind it, each entry is read or refused."""
    model = onnx.load(files / "model.onnx")
    entries = {entry.key: entry.value for entry in model.metadata_props}
    key = data.draw(st.sampled_from(sorted({*entries} - {"checksum", "detector"})))
    entries[key] = json.dumps(mutated(data, json.loads(entries[key])))
    Metadata(entries).attach(model)
    onnx.save(model, path := files / "bad.onnx")
    for name, entry in vars(Metadata).items():
        with contextlib.suppress(ValueError):
            isinstance(entry, cached_property) and getattr(OnnxDetector(path, "cpu").metadata, name)


@settings(fuzzed, max_examples=fuzzed.max_examples // 5)
@given(st.data())
def test_a_damaged_graph_is_compiled_safely_or_not_at_all(files, data):
    """Reading out of bounds would, sooner or later, end the process."""
    model = prune(onnx.load(files / "model.onnx"), ["alone"], ["codes", "measures"])
    tensor = data.draw(st.sampled_from([t for t in model.graph.initializer if t.dims]))
    array = onnx.numpy_helper.to_array(tensor)
    others = [array[:-1], array.T, array.ravel(), array[None], array * 2, array + 1, array * -1]
    tensor.CopyFrom(onnx.numpy_helper.from_array(data.draw(st.sampled_from(others)), tensor.name))
    feeds = probe_file(OnnxDetector(files / "model.onnx", "cpu").metadata, 40)
    feeds = {value.name: feeds[value.name] for value in model.graph.input}
    with contextlib.suppress(UnsupportedError):
        kernel = Kernel(model.graph, for_batches=data.draw(st.booleans()))
        # Memory outside the kernel's tables would differ from one call to the next.
        first, again = kernel(*feeds.values()), kernel(*(x.copy() for x in feeds.values()))
        np.testing.assert_array_equal(first, again)


@fuzzed
@given(st.sampled_from(["state.npz", "detector.npz"]), st.booleans(), st.data())
def test_saved_state(files, name, is_an_archive, data):
    path = files / "bad.npz"
    path.write_bytes(damaged(data, (files / name).read_bytes()))
    if is_an_archive:
        with np.load(files / name) as archive:
            arrays = dict(archive)
        array = arrays.pop(key := data.draw(st.sampled_from(sorted(arrays)[::-1])))
        others = [{}, {key: array.ravel()[:-1]}, {key: array[None]}, {key: np.array("x")}]
        np.savez(path, **arrays | data.draw(st.sampled_from(others)))
    if name == "state.npz":
        run("score", files / "model.onnx", files / "rows.csv", "--state", path)
    else:
        run("update", path, files / "rows.csv")
