"""Serve a model over HTTP.

Routes:
  POST /score   Takes a JSON object, or an array of them. For each, returns its
                score, its label, and up to three reasons if it is flagged.
                POST / does the same.
  GET /health   Returns the status, any problems, and the model's detector,
                threshold and checksum. The status is "degraded" while the
                last save or reload has failed.
  GET /metrics  Returns metrics for Prometheus.

A bad request gets status 400, one that is too large 413, and one whose body
takes over 30 seconds 408. None of them changes the event history.

A model that was fitted with --time scores all requests as one stream, so send
each actor's events in order. When the model file is replaced by an update, the
server loads it within about a second and keeps its event history. It does not
load a damaged file, or one from another fit if that would lose the history.

There is no authentication or TLS, so put your own gateway in front. The
command needs an extra: pip install 'pyod-context[serve]'

Example:
  pyod-context serve model.onnx --state state.npz
"""

import logging
import socket
from argparse import Namespace
from contextlib import nullcontext, suppress

from pyod_context.cli.writing import check_outputs
from pyod_context.storage.files import locked

_SHUTDOWN_SECONDS = 5
"""How long open requests may take at shutdown.

Containers are killed after ten seconds, and saving the state must fit in that time too.
"""


def run(options: Namespace) -> None:
    try:
        import uvicorn

        from pyod_context.runtime.server import Server, Service
    except ModuleNotFoundError as error:
        raise ImportError(f"serve needs {error.name}: pip install 'pyod-context[serve]'") from None

    state = options.state
    check_outputs([state], [options.model])
    logging.basicConfig(format="pyod-context: %(message)s")
    logging.getLogger("pyod_context").setLevel(logging.INFO)
    with locked(state) if state else nullcontext():
        service = Service(options.model, state, options.device)
        if not service.save():
            raise OSError(service.problems["save"])
        app = Server(service, options.max_bytes, options.save_every).app
        config = uvicorn.Config(
            app, lifespan="on", log_level="warning", timeout_graceful_shutdown=_SHUTDOWN_SECONDS
        )
        family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
        with socket.create_server((options.host, options.port), family=family) as listener:
            print(f"Listening on {options.host} port {listener.getsockname()[1]}", flush=True)
            # Uvicorn shuts down gracefully on a signal, and then raises the signal again.
            with suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([listener])
    if "save" in service.problems:
        raise OSError(service.problems["save"])
