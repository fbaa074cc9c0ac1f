"""Serve a model over HTTP.

Routes:
  POST /score   Takes a JSON object, or an array of them. For each, returns its
                score, its label, and up to three reasons if it is flagged.
                POST / does the same.
  GET /health   Returns the status, any problems, and the model's detector,
                threshold and checksum. The status is "degraded" while the
                last save or reload has failed.
  GET /metrics  Returns metrics for Prometheus.

A body may be compressed with gzip. A bad request gets status 400, one that is
too large 413, one in another encoding 415, and one whose body takes over 30
seconds 408. A request from another site's web page gets 403. None of them
changes the event history.

A model that was fitted with --time scores all requests as one stream, so send
each actor's events in order. When the model file is replaced by an update, the
server loads it within about a second and keeps its event history. It does not
load a damaged file, or one from another fit if that would lose the history.

There is no authentication or TLS, so put your own gateway in front. The
command needs an extra: pip install 'pyod-context[serve]'

Example:
  pyod-context serve model.onnx --state state.npz
"""

import ipaddress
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

_IDLE_SECONDS = 620
"""How long an idle connection stays open.

Load balancers reuse one for up to ten minutes, and a request fails if the server closes it first.
"""


def run(options: Namespace) -> None:
    """Serve the model until a signal stops the process, and then save the state."""
    try:
        import uvicorn

        from pyod_context.runtime.server import Server
        from pyod_context.runtime.service import Service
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
        with _listen(options.host, options.port) as listener:
            hosts = _allowed_hosts(options, listener)
            config = uvicorn.Config(
                Server(service, options.max_bytes, options.save_every, hosts).app,
                lifespan="on",
                log_level="warning",
                access_log=False,
                proxy_headers=False,
                timeout_keep_alive=_IDLE_SECONDS,
                timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            )
            print(f"Listening on {options.host} port {listener.getsockname()[1]}", flush=True)
            # Uvicorn shuts down gracefully on a signal, and then raises the signal again.
            with suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([listener])
    if "save" in service.problems:
        raise OSError(service.problems["save"])


def _listen(host: str, port: int) -> socket.socket:
    """Return a listening socket whose connections send each write at once.

    Uvicorn writes a response's head and body apart. Under Nagle's algorithm the body would wait
    about 40 ms for the client to acknowledge the head.
    """
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _allowed_hosts(options: Namespace, listener: socket.socket) -> list[str] | None:
    """Return the names that a request may have as its `Host`, or None for any.

    A server that other machines can reach does not know its own names unless it is told them.
    """
    names: list[str] = options.allow_host or []
    is_loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    if not (names or is_loopback):
        return None
    try:
        ipaddress.ip_address(options.host)
    except ValueError:
        return names if options.host == "localhost" else [*names, options.host]
    return names
