"""Serve a stream over HTTP, on this machine alone: python server.py model.onnx state.npz 8080

POST one event as a JSON object, and get its score, label and reasons. The state is saved every
minute and on the way out, and the next start carries on from it. Put your own gateway in front.
"""

import json
import signal
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from pyod_context import OnnxDetector

SECONDS_BETWEEN_SAVES = 60
MOST_BYTES = 2**20

model, state, port = sys.argv[1:]
try:
    stream = OnnxDetector(model).stream(state if Path(state).exists() else None)
    stream.save(state)  # A state that cannot be written should fail now, and not in a minute.
except (OSError, ValueError) as error:
    sys.exit(f"error: {error}")


class Server(ThreadingHTTPServer):
    request_queue_size = 1024
    daemon_threads = False  # Every answered event is in the last save.
    timeout = 0.5


class Events(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self):
        try:
            status, answer = 200, self.score()
        except (RecursionError, TypeError, ValueError) as error:
            status, answer = 400, {"error": str(error)}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def score(self):
        size = int(self.headers.get("Content-Length", 0))
        if not 0 < size <= MOST_BYTES:
            raise ValueError(f"Send one event of at most {MOST_BYTES:,} bytes.")
        if not isinstance(event := json.loads(self.rfile.read(size)), dict):
            raise ValueError("Send one event, as a JSON object.")
        scored = stream.score_record(event)
        reasons = scored.reasons().drop(columns="row").to_dict("records") if scored.label else []
        # JSON has no number for an infinite or a missing value.
        reasons = json.loads(json.dumps(reasons, default=str), parse_constant=str)
        return {"score": scored.score, "label": scored.label, "reasons": reasons}


# A signal only asks to stop, so that it never lands in the middle of an event.
stops = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: stops.append(True))
with Server(("127.0.0.1", int(port)), Events) as server:
    print(f"Listening on port {server.server_port}", flush=True)
    while not stops:
        next_save = time.monotonic() + SECONDS_BETWEEN_SAVES
        while not stops and time.monotonic() < next_save:
            server.handle_request()
        stream.save(state)
stream.save(state)
