"""What Prometheus scrapes.

What a server does, apart from HTTP: score events, save its state, and follow its file.

The routes of a server, and its timers. docs/deployment.md describes them.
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

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class ServerMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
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
            buckets=_SECONDS,
            registry=registry,
        )


logger = logging.getLogger("pyod_context.server")

Answer = dict[str, Any]


class Service:
    """A stream of the model in a file. Its methods may run on several threads at once.

    Attributes
    ----------
    problems
        Why the last "save" or "reload" failed, until one succeeds.
    """

    def __init__(self, model: Path, state: Path | None, device: str) -> None:
        self._model, self._state, self._device = model, state, device
        self._version, self.problems = self._version_on_disk(), dict[str, str]()
        self.detector = self._opened()
        self._stream = self.detector.stream(state if state and state.exists() else None)

    def score_record(self, record: dict[str, Any]) -> Answer:
        scored = self._stream.score_record(record)
        reasons = scored._review().phrases(top=3)[0] if scored.label else []
        return {"score": scored.score, "label": scored.label, "reasons": reasons}

    def score_batch(self, records: list[dict[str, Any]]) -> list[Answer]:
        review, threshold = self._stream._review(records)
        scores, reasons = review.scores, [list[str]() for _ in records]
        flagged = (scores > threshold).nonzero()[0]
        for row, phrases in zip(flagged, review.take(flagged).phrases(top=3), strict=True):
            reasons[row] = phrases
        both = zip(scores.tolist(), reasons, strict=True)
        return [{"score": s, "label": int(s > threshold), "reasons": own} for s, own in both]

    def save(self) -> bool:
        state = self._state
        return not state or self._attempt("save", lambda: self._stream.save(state))

    def reload(self) -> bool | None:
        """Switch to the file if it has changed. If that fails, the old model goes on."""
        if (version := self._version_on_disk()) == self._version:
            return None
        self._version = version
        return self._attempt("reload", self._switch)

    def _switch(self) -> None:
        self._stream._switch_to(detector := self._opened())
        self.detector = detector
        logger.info("Now serving the updated %s", self._model)

    def _opened(self) -> OnnxDetector:
        """With all that a first event would wait for."""
        detector = OnnxDetector(self._model, self._device)
        _ = detector.reviewer, detector.engine_
        return detector

    def _attempt(self, task: str, work: Callable[[], None]) -> bool:
        try:
            work()
        except (MemoryError, OSError, RuntimeError, ValueError) as error:
            self.problems[task] = str(error) or type(error).__name__
            logger.error("Could not %s: %s", task, self.problems[task])
            return False
        self.problems.pop(task, None)
        return True

    def _version_on_disk(self) -> tuple[int, ...]:
        try:
            status = self._model.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_mtime_ns, status.st_size


_SECONDS_FOR_A_BODY = 30
"""A slow client holds up nobody, but it does hold a connection."""

_SECONDS_BETWEEN_LOOKS = 1
"""At the model's file. A look is one `stat`."""


class Server:
    """One thread scores, in the order that requests are complete. The event loop never does."""

    def __init__(self, service: Service, max_bytes: int, save_every: float) -> None:
        self._service, self._max_bytes, self._save_every = service, max_bytes, save_every
        self._metrics, self._scorer = ServerMetrics(), ThreadPoolExecutor(1, "scorer")
        self._metrics.threshold.set_function(lambda: service.detector.threshold_)
        routes = [
            *(Route(path, self._score, methods=["POST"]) for path in ("/score", "/")),
            Route("/health", self._health),
            Route("/metrics", self._scrape),
        ]
        self.app = Starlette(routes=routes, lifespan=self._running)

    async def _score(self, request: Request) -> Response:
        metrics = self._metrics
        with metrics.seconds.time():
            try:
                body = await self._body(request)
                answer = await asyncio.get_running_loop().run_in_executor(
                    self._scorer, self._answer, body
                )
                status = 200
            except HTTPException as error:
                status, answer = error.status_code, json.dumps({"error": error.detail})
        metrics.requests.labels(status).inc()
        return Response(answer, status, media_type="application/json")

    async def _body(self, request: Request) -> bytearray:
        body, declared = bytearray(), int(request.headers.get("content-length", 0))
        too_large = HTTPException(413, f"Send at most {self._max_bytes:,} bytes in one request.")
        if declared > self._max_bytes:
            raise too_large
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_BODY):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > self._max_bytes:
                        raise too_large
        except (ClientDisconnect, TimeoutError):
            raise HTTPException(408, "The request was not complete in time.") from None
        return body

    def _answer(self, body: bytearray) -> str:
        """A request that is refused counts nothing."""
        answer: Answer | list[Answer]
        try:
            match json.loads(body):
                case dict(record):
                    answers = [answer := self._service.score_record(record)]
                case list(records) if all(isinstance(record, dict) for record in records):
                    answers = answer = self._service.score_batch(records)
                case _:
                    raise ValueError("Send one event as a JSON object, or an array of them.")
        except json.JSONDecodeError as error:
            raise HTTPException(400, f"The body is not JSON: {error}") from None
        except (OverflowError, RecursionError, TypeError, ValueError) as error:
            raise HTTPException(400, str(error)) from None
        self._metrics.events.inc(len(answers))
        self._metrics.flagged.inc(sum(own["label"] for own in answers))
        return json.dumps(answer)

    async def _health(self, _: Request) -> Response:
        """It still scores after a failed save or reload, which a restart would not mend."""
        detector, problems = self._service.detector, dict(self._service.problems)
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
    async def _running(self, _: Starlette) -> AsyncIterator[None]:
        """The last save comes after the last answer."""
        chores = (
            (self._service.save, self._save_every),
            (self._service.reload, _SECONDS_BETWEEN_LOOKS),
        )
        timers = [asyncio.create_task(self._repeat(*chore)) for chore in chores]
        try:
            yield
        finally:
            for timer in timers:
                timer.cancel()
            self._scorer.shutdown()
            self._service.save()

    async def _repeat(self, chore: Callable[[], bool | None], seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            if (is_done := await asyncio.to_thread(chore)) is not None:
                self._metrics.chores.labels(chore.__name__, "done" if is_done else "failed").inc()
