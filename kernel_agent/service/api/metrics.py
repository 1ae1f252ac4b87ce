"""Prometheus metrics: the whole service's from the store, and this process's requests."""

import time

from prometheus_client import CollectorRegistry, Gauge, Histogram, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kernel_agent.service.store import leases, runs
from kernel_agent.service.store.base import Transaction

_METHODS = ("GET", "POST", "DELETE")


class Metrics:
    """The registry that /metrics shows."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._runs = Gauge("kernel_agent_runs", "Runs in the store.", ["status"], registry=registry)
        self._workers = Gauge("kernel_agent_workers", "Workers with a lease.", registry=registry)
        self._queued = Gauge(
            "kernel_agent_oldest_queued_seconds", "Age of the oldest queued run.", registry=registry
        )
        self.requests = Histogram(
            "kernel_agent_request_seconds",
            "Time until a response began.",
            ["method", "route", "status"],
            registry=registry,
        )

    def render(self, tx: Transaction) -> bytes:
        for status, count in runs.counts(tx).items():
            self._runs.labels(status).set(count)
        self._workers.set(len(leases.live_workers(tx)))
        oldest = runs.queued_since(tx)
        self._queued.set(0 if oldest is None else time.time() - oldest)
        return generate_latest(self._registry)


class Timing:
    """Middleware that measures how long each response takes to begin."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                # Labels come from fixed sets, so that no client can make them grow.
                method = scope["method"] if scope["method"] in _METHODS else "other"
                labels = method, getattr(scope.get("route"), "path", "other"), message["status"]
                self._metrics.requests.labels(*labels).observe(time.monotonic() - started)
            await send(message)

        await self._app(scope, receive, timed)
