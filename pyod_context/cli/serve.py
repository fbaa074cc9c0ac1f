"""Score events over HTTP as one stream, which follows the model's file through its updates.

Example: pyod-context serve model.onnx --state state.npz
"""

import logging
import socket
from argparse import Namespace
from contextlib import nullcontext, suppress

from pyod_context.cli.writing import check_outputs
from pyod_context.storage.files import locked

_SECONDS_TO_FINISH = 5
"""For open requests on the way out. Containers are killed after ten, and a save must fit too."""


def run(options: Namespace) -> None:
    try:
        import uvicorn

        from pyod_context.runtime.server import Server, Service
    except ModuleNotFoundError as error:
        raise ImportError(f"serve needs {error.name}: pip install 'pyod-context[serve]'") from None

    check_outputs([state := options.state], [options.model])
    logging.basicConfig(format="pyod-context: %(message)s")
    logging.getLogger("pyod_context").setLevel(logging.INFO)
    with locked(state) if state else nullcontext():
        service = Service(options.model, state, options.device)
        if not service.save():
            raise OSError(service.problems["save"])
        app = Server(service, options.max_bytes, options.save_every).app
        config = uvicorn.Config(
            app, lifespan="on", log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_FINISH
        )
        family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
        with socket.create_server((options.host, options.port), family=family) as listener:
            print(f"Listening on {options.host} port {listener.getsockname()[1]}", flush=True)
            # Uvicorn stops in good order on a signal, and then raises it again.
            with suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([listener])
    if "save" in service.problems:
        raise OSError(service.problems["save"])
