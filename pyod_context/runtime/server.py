"""The HTTP server that `pyod-context serve` runs.

`Service` holds the stream: it scores events, saves their state, and reloads the model when its file
changes. `Server` wraps it in a Starlette application with these routes:

- `POST /score` or `/`: score a JSON object, or an array of them.
- `GET /health`: the model in use, and whether the last save or reload failed.
- `GET /metrics`: the `ServerMetrics`, for Prometheus.
"""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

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
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from pyod_context.runtime.detector import OnnxDetector

logger = logging.getLogger("pyod_context.server")

Answer = dict[str, Any]
"""The JSON result for one event: its `score`, its `label` and its `reasons`."""

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
"""The upper bounds, in seconds, of the histogram of request times."""

_MAX_BODY_SECONDS = 30
"""The time limit for a request's body. A slow client delays no other, but holds a connection."""

_RELOAD_CHECK_SECONDS = 1
"""The time between checks for a new model file. It can be short, since a check is one `stat`."""


class Service:
    """Scores events with a `Stream`, saves its state and reloads its model, without any HTTP.

    Its methods may run on several threads at once.

    Attributes
    ----------
    detector
        The model in use.
    problems
        The error of the last "save" or "reload", under that key, until the next one succeeds.
    """

    def __init__(self, model: Path, state: Path | None, device: str) -> None:
        self._model = model
        self._state = state
        self._device = device
        self._version = self._version_on_disk()
        self.problems: dict[str, str] = {}
        self.detector = self._open_model()
        self._stream = self.detector.stream(state if state and state.exists() else None)

    def score_record(self, record: dict[str, Any]) -> Answer:
        """Score one event and add it to the history. It gets reasons only if it is flagged."""
        scored = self._stream.score_record(record)
        reasons = scored._review().phrases(top=3)[0] if scored.label else []
        return {"score": scored.score, "label": scored.label, "reasons": reasons}

    def score_batch(self, records: list[dict[str, Any]]) -> list[Answer]:
        """Score several events and add them to the history. Only the flagged ones get reasons."""
        review, threshold = self._stream._review(records)
        scores = review.scores
        reasons: list[list[str]] = [[] for _ in records]
        flagged = (scores > threshold).nonzero()[0]
        for row, phrases in zip(flagged, review.take(flagged).phrases(top=3), strict=True):
            reasons[row] = phrases
        return [
            {"score": score, "label": int(score > threshold), "reasons": phrases}
            for score, phrases in zip(scores.tolist(), reasons, strict=True)
        ]

    def save(self) -> bool:
        """Save the stream, if there is a state file. Return False if that fails."""
        state = self._state
        return not state or self._attempt("save", lambda: self._stream.save(state))

    def reload(self) -> bool | None:
        """Reload the model if its file has changed.

        Return None if it is unchanged, and otherwise whether the switch succeeded. After a failure,
        the old model stays in use until the file changes again.
        """
        version = self._version_on_disk()
        if version == self._version:
            return None
        self._version = version
        return self._attempt("reload", self._switch)

    def _switch(self) -> None:
        detector = self._open_model()
        self._stream._switch_to(detector)
        self.detector = detector
        logger.info("Now serving the updated %s", self._model)

    def _open_model(self) -> OnnxDetector:
        """Open the model's file and compile it, so that the first event does not wait for that."""
        detector = OnnxDetector(self._model, self._device)
        _ = detector.reviewer, detector.engine_
        return detector

    def _attempt(self, task: str, work: Callable[[], None]) -> bool:
        """Run `work`, and return whether it succeeded. Log a failure, and note it in `problems`."""
        try:
            work()
        except (MemoryError, OSError, RuntimeError, ValueError) as error:
            self.problems[task] = str(error) or type(error).__name__
            logger.error("Could not %s: %s", task, self.problems[task])
            return False
        self.problems.pop(task, None)
        return True

    def _version_on_disk(self) -> tuple[int, ...]:
        """Return a value that changes when the model's file does, or () if it is missing."""
        try:
            status = self._model.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_mtime_ns, status.st_size


class ServerMetrics:
    """The Prometheus metrics of one server, in a registry of their own."""

    def __init__(self) -> None:
        registry = CollectorRegistry()
        self.registry = registry
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"pyod_context_{name}", text, labels, registry=registry)

        self.requests = counter("requests", "Requests to score, by HTTP status.", "status")
        self.events = counter("events", "Events scored.")
        self.flagged = counter("flagged", "Events that scored above the threshold.")
        self.chores = counter("chores", "Saves and reloads, by outcome.", "chore", "outcome")
        self.threshold = Gauge("pyod_context_threshold", "That of the model.", registry=registry)
        self.seconds = Histogram(
            "pyod_context_request_seconds",
            "From a request's first byte to its answer.",
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )


class Server:
    """The routes and timers around a `Service`. `app` is the ASGI application.

    One thread scores the requests, in the order in which their bodies are complete. The event loop
    never scores, so it can always accept requests and answer health checks. A body may have
    `max_bytes`, and the state is saved every `save_every` seconds.
    """

    def __init__(self, service: Service, max_bytes: int, save_every: float) -> None:
        self._service = service
        self._max_bytes = max_bytes
        self._save_every = save_every
        self._metrics = ServerMetrics()
        self._scorer = ThreadPoolExecutor(1, "scorer")
        self._metrics.threshold.set_function(lambda: service.detector.threshold_)
        routes = [
            Route("/score", self._score, methods=["POST"]),
            Route("/", self._score, methods=["POST"]),
            Route("/health", self._health),
            Route("/metrics", self._scrape),
        ]
        self.app = Starlette(routes=routes, lifespan=self._lifespan)

    async def _score(self, request: Request) -> Response:
        metrics = self._metrics
        with metrics.seconds.time():
            try:
                body = await self._read_body(request)
                answer = await asyncio.get_running_loop().run_in_executor(
                    self._scorer, self._answer, body
                )
                status = 200
            except HTTPException as error:
                status = error.status_code
                answer = json.dumps({"error": error.detail})
        metrics.requests.labels(status).inc()
        return Response(answer, status, media_type="application/json")

    async def _read_body(self, request: Request) -> bytearray:
        """Read a request's body. Raise 413 if it is too large, and 408 if it is too slow."""
        body = bytearray()
        declared = int(request.headers.get("content-length", 0))
        too_large = HTTPException(413, f"Send at most {self._max_bytes:,} bytes in one request.")
        if declared > self._max_bytes:
            raise too_large
        try:
            async with asyncio.timeout(_MAX_BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > self._max_bytes:
                        raise too_large
        except (ClientDisconnect, TimeoutError):
            raise HTTPException(408, "The request was not complete in time.") from None
        return body

    def _answer(self, body: bytearray) -> str:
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
        except json.JSONDecodeError as error:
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
