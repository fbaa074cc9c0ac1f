"""What a server does, apart from HTTP: score events, save its state, and follow its file."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyod_context.runtime.detector import OnnxDetector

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
