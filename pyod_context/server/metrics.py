"""What Prometheus scrapes."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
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
