"""A Starlette route that only echoes a request's JSON: the floor for `benchmarks.serving`."""

import socket

import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route


async def echo(request: Request) -> Response:
    try:
        return JSONResponse(await request.json())
    except ClientDisconnect:
        return Response(status_code=408)


def main() -> None:
    """Listen on a free loopback port, with the same Uvicorn settings as `pyod-context serve`."""
    app = Starlette(routes=[Route("/score", echo, methods=["POST"])])
    config = uvicorn.Config(app, log_level="warning", access_log=False, proxy_headers=False)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(listener.getsockname()[1], flush=True)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
