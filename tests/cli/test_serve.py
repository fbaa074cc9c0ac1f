import gzip
import json
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest

from pyod_context import OnnxDetector
from pyod_context.cli.serve import _listen
from pyod_context.storage import files
from tests.history.logs import DAWN, burst, later, trained
from tests.support import assert_parity, fitted, today

MAIN = "import sys; from pyod_context.cli import main; sys.exit(main())"


def records(rows):
    return json.loads(rows.to_json(orient="records", date_format="iso"))


@dataclass
class Client:
    process: subprocess.Popen
    port: int

    def ask(self, path, body=None, **options):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, **options)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def score(self, events):
        status, text = self.ask("/score", json.dumps(events))
        assert status == 200, text
        return json.loads(text)

    def wait_for(self, path, text):
        for _ in range(600):
            if text in (answer := self.ask(path)[1]):
                return answer
            time.sleep(0.1)
        pytest.fail(f"{path} never said {text!r}")


@contextmanager
def serving(*flags):
    command = [sys.executable, "-c", MAIN, "serve", "model.onnx", "--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Listening on 127.0.0.1 port ")
            yield Client(process, int(line.split()[-1]))
        finally:
            process.terminate()


@pytest.fixture(autouse=True)
def model(in_tmp):
    trained().to_onnx("model.onnx")


def test_records_and_batches_share_a_stream_that_outlasts_a_stop_and_a_kill():
    events = records(burst())
    with serving("--state", "state") as server:
        answers = [*map(server.score, events[:10]), *server.score(events[10:20])]
    assert server.process.returncode == 0
    with serving("--state", "state", "--save-every", "0.1") as server:
        answers += server.score(events[20:30])
        while read_count() < 30:
            time.sleep(0.05)
        server.process.send_signal(signal.SIGKILL)
    with serving("--state", "state") as server:
        answers += [*server.score(events[25:39])[5:], server.score(events[39])]
        metrics = server.ask("/metrics")[1]
    assert_parity([answer["score"] for answer in answers], trained().decision_function(burst()))
    assert answers[0] | {"score": 0} == {"score": 0, "label": 0, "reasons": []}
    assert all(" events " in answer["reasons"][0] for answer in answers[-2:])
    assert "pyod_context_events_total 15.0" in metrics
    assert 'pyod_context_requests_total{status="200"} 2.0' in metrics
    assert sorted(path.name for path in Path().iterdir()) == ["model.onnx", "state"]


def read_count():
    with np.load("state") as state:
        return state["n_events"]


def test_bad_requests_count_nothing_and_a_slow_client_blocks_nobody(cli, monkeypatch):
    events = records(burst(3))
    bad = {
        "{": "not JSON",
        "[" * 3_000: "recursion",
        "[1]": "an array of them",
        b"\xff\xfe\xfd": "decode",
        "{}": "is missing",
        json.dumps([events[0], events[1] | {"bytes": "1,234"}]): "holds numbers",
    }
    with serving("--state", "state", "--max-bytes", "4000") as server:
        with socket.create_connection(("127.0.0.1", server.port)) as slow:
            slow.sendall(b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
            for body, message in bad.items():
                status, text = server.ask("/score", body)
                assert (status, message in json.loads(text)["error"]) == (400, True), text
            assert server.ask("/score", " " * 4_001)[0] == 413
            assert server.ask("/score", iter([b" " * 3_000] * 2))[0] == 413
            assert server.score([]) == []
            found = [answer["score"] for answer in server.score(events)]
        assert json.loads(server.ask("/health")[1])["status"] == "ok"
        monkeypatch.setattr(files, "_SECONDS_TO_WAIT", 0.1)
        later().to_csv("today.csv", index=False)
        assert "in use" in cli("score model.onnx today.csv --state state -o out.csv", fails=True)
    assert_parity(found, trained().decision_function(burst(3)))


def test_http_conventions_and_requests_from_web_pages():
    events = records(burst(6))
    first = json.dumps(events[0]).encode()
    zipped = {"Content-Encoding": "gzip"}
    refused = [
        (403, first, {"Origin": "https://shop.example"}),
        (403, first, {"Origin": "null"}),
        (403, first, {"Origin": "http://127.0.0.1:1"}),
        (403, first, {"Host": "shop.example", "Origin": "http://shop.example"}),
        (403, first, {"Host": "localhost.shop.example"}),
        (403, first, {"Host": "["}),
        (415, first, {"Content-Encoding": "br"}),
        (400, first, zipped),
        (400, gzip.compress(first)[:-9], zipped),
        (413, gzip.compress(b" " * 2**20 + first), zipped),
    ]
    accepted = [
        {},
        {"Host": "LOCALHOST:8080"},
        {"Host": "[::1]:8080"},
        {"Host": "gateway.example"},
        {"Origin": "https://gateway.example"},
    ]
    with serving("--allow-host", "Gateway.example") as server:
        metrics = server.ask("/metrics")[1]
        for chore in ("save", "reload"):
            assert f'chores_total{{chore="{chore}",outcome="failed"}} 0.0' in metrics
        for expected, body, headers in refused:
            assert f'requests_total{{status="{expected}"}} 0.0' in metrics
            status, text = server.ask("/score", body, headers=headers)
            assert (status, [*json.loads(text)]) == (expected, ["error"]), headers
        assert server.ask("/metrics", headers={"Host": "shop.example"})[0] == 403
        assert server.ask("/nowhere") == (404, '{"error": "Not Found"}')
        replies = [
            server.ask("/score", json.dumps(event), headers=headers)
            for event, headers in zip(events[:5], accepted, strict=True)
        ]
        last = gzip.compress(json.dumps(events[5]).encode())
        replies.append(server.ask("/score", last, headers=zipped))
    found = [json.loads(text)["score"] for _, text in replies]
    assert_parity(found, trained().decision_function(burst(6)))


def test_accepted_connections_send_without_delay():
    with (
        _listen("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as connection,
    ):
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_an_update_is_taken_up_under_load_and_a_bad_file_is_not():
    updated = deepcopy(trained()).partial_fit(later()[later()["time"] < DAWN])
    updated.to_onnx("updated.onnx")
    checksum = OnnxDetector("updated.onnx").metadata.entries["checksum"]
    events = records(burst(100_000, seconds=600)[::20])
    with serving("--state", "state") as server, ThreadPoolExecutor(1) as pool:
        answers = list(map(server.score, events[:40]))
        Path("updated.onnx").replace("model.onnx")
        switch = pool.submit(server.wait_for, "/health", checksum)
        while not switch.done():
            answers.append(server.score(events[len(answers)]))
        answers.append(server.score(events[len(answers)]))
        assert min(answer["score"] for answer in answers[40:]) > answers[39]["score"] / 2 > 5

        Path("model.onnx").write_bytes(b"half a file")
        server.wait_for("/health", "truncated or damaged")
        trained("CADI").to_onnx("model.onnx")
        assert checksum in server.wait_for("/health", "another fit")
        assert server.score(events[len(answers)])["label"]
    assert read_count() == len(answers) + 1


def test_a_model_without_time_needs_no_state():
    fitted("CWAE").to_onnx("model.onnx")
    with serving() as server:
        found = [answer["score"] for answer in server.score(records(today()))]
    assert_parity(found, fitted("CWAE").decision_function(today()))


def test_a_missing_extra_and_a_damaged_state_are_named(cli, monkeypatch):
    Path("state").write_text("oops")
    assert "state is not a saved stream" in cli("serve model.onnx --state state", fails=True)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install 'pyod-context[serve]'" in cli("serve model.onnx", fails=True)
