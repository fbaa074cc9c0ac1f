"""The HTTP server that `pyod-context serve` runs.

`Server` wraps a `Service`, which holds the stream, in a Starlette application with these routes:

- `POST /score` or `/`: score a JSON object, or an array of them.
- `GET /health`: the model in use, and whether the last save or reload failed.
- `GET /metrics`: the `ServerMetrics`, for Prometheus.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from time import perf_counter

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from pyod_context.runtime.http_requests import RefuseWebPages, error_response, read_body
from pyod_context.runtime.service import Answer, Service

_LATENCY_BUCKETS = (
    0.00025,
    0.0005,
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1,
    2.5,
    10,
)
"""The upper bounds, in seconds, of the histogram of request times."""

_STATUSES = (200, 400, 403, 408, 413, 415, 500)
"""The HTTP statuses that a request to score can get."""

_MAX_INLINE_BYTES = 2**14
"""The largest single event that is scored on the event loop. A larger one could delay the loop."""

_RELOAD_CHECK_SECONDS = 1
"""The time between checks for a new model file. It can be short, since a check is one `stat`."""


class ServerMetrics:
    """The Prometheus metrics of one server, in a registry of their own.

    Every series starts at 0, since Prometheus sees no increase in one that first appears at 1.
    """

    def __init__(self) -> None:
        registry = CollectorRegistry()
        self.registry = registry
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"pyod_context_{name}", text, labels, registry=registry)

        requests = counter("requests", "Requests, by HTTP status.", "status")
        self.requests = {status: requests.labels(status) for status in _STATUSES}
        self.events = counter("events", "Events scored.")
        self.flagged = counter("flagged", "Events that scored above the threshold.")
        self.chores = counter("chores", "Saves and reloads, by outcome.", "chore", "outcome")
        for chore in ("save", "reload"):
            for outcome in ("done", "failed"):
                self.chores.labels(chore, outcome)
        self.threshold = Gauge(
            "pyod_context_threshold", "The score above which events are flagged.", registry=registry
        )
        self.seconds = Histogram(
            "pyod_context_request_seconds",
            "From a request's first byte to its answer.",
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )


class Server:
    """The routes and timers around a `Service`. `app` is the ASGI application.

    Requests are scored one at a time, in the order in which their bodies are complete. A single
    event is scored on the event loop, because handing it to a thread takes longer than scoring it.
    A batch is scored on a thread, so that the loop can accept requests and answer health checks.

    A body may have `max_bytes`, and the state is saved every `save_every` seconds. `hosts` is as
    for `RefuseWebPages`.
    """

    def __init__(
        self, service: Service, max_bytes: int, save_every: float, hosts: Collection[str] | None
    ) -> None:
        self._service = service
        self._max_bytes = max_bytes
        self._save_every = save_every
        self._metrics = ServerMetrics()
        self._scorer = ThreadPoolExecutor(1, "scorer")
        self._turn = asyncio.Lock()
        self._metrics.threshold.set_function(lambda: service.detector.threshold_)
        routes = [
            Route("/score", self._score, methods=["POST"]),
            Route("/", self._score, methods=["POST"]),
            Route("/health", self._health),
            Route("/metrics", self._scrape),
        ]
        guard = Middleware(RefuseWebPages, hosts, self._metrics.requests[403].inc)
        self.app = Starlette(
            routes=routes,
            middleware=[guard],
            exception_handlers={HTTPException: _handle_routing_error},
            lifespan=self._lifespan,
        )

    async def _score(self, request: Request) -> Response:
        start = perf_counter()
        status = 500
        try:
            body = await read_body(request, self._max_bytes)
            answer = await self._answer_in_turn(body)
            status = 200
            return Response(answer, media_type="application/json")
        except HTTPException as error:
            status = error.status_code
            return error_response(error)
        finally:
            self._metrics.requests[status].inc()
            self._metrics.seconds.observe(perf_counter() - start)

    async def _answer_in_turn(self, body: bytes) -> str:
        """Wait for the earlier requests, and then run `_answer` here or on the scoring thread."""
        is_small_event = len(body) <= _MAX_INLINE_BYTES and body.lstrip().startswith(b"{")
        async with self._turn:
            if is_small_event and not self._service.is_busy:
                return self._answer(body)
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._scorer, self._answer, body)

    def _answer(self, body: bytes) -> str:
        """Score a request's events, and return JSON. A bad body raises 400, and changes nothing."""
        answer: Answer | list[Answer]
        try:
            match json.loads(body):
                case dict(record):
                    answer = self._service.score_record(record)
                case list(records) if all(isinstance(record, dict) for record in records):
                    answer = self._service.score_batch(records)
                case _:
                    raise ValueError("Send one event as a JSON object, or an array of them.")
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise HTTPException(400, f"The body is not JSON: {error}") from None
        except (OverflowError, RecursionError, TypeError, ValueError) as error:
            raise HTTPException(400, str(error)) from None
        answers = answer if isinstance(answer, list) else [answer]
        self._metrics.events.inc(len(answers))
        self._metrics.flagged.inc(sum(result["label"] for result in answers))
        return json.dumps(answer)

    async def _health(self, _: Request) -> Response:
        """Report the model in use, and any failed save or reload.

        The HTTP status is 200 even then, since scoring still works and a restart would not help.
        """
        detector = self._service.detector
        problems = dict(self._service.problems)
        return JSONResponse(
            {
                "status": "degraded" if problems else "ok",
                "problems": problems,
                "detector": detector.metadata.detector,
                "threshold": detector.threshold_,
                "checksum": detector.metadata.entries["checksum"],
            }
        )

    async def _scrape(self, _: Request) -> Response:
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        """Run the timers while the application lives, and save once more after its last answer."""
        timers = [
            asyncio.create_task(self._repeat(self._service.save, self._save_every)),
            asyncio.create_task(self._repeat(self._service.reload, _RELOAD_CHECK_SECONDS)),
        ]
        try:
            yield
        finally:
            for timer in timers:
                timer.cancel()
            self._scorer.shutdown()
            self._service.save()

    async def _repeat(self, task: Callable[[], bool | None], seconds: float) -> None:
        """Run `task` on a thread at intervals, and count its outcomes under its name.

        `task` returns whether it succeeded, or None if there was nothing to do.
        """
        while True:
            await asyncio.sleep(seconds)
            succeeded = await asyncio.to_thread(task)
            if succeeded is not None:
                self._metrics.chores.labels(task.__name__, "done" if succeeded else "failed").inc()


async def _handle_routing_error(_: Request, error: Exception) -> Response:
    """Answer an unknown path or method in the same JSON form as any other refusal."""
    assert isinstance(error, HTTPException)
    return error_response(error)
