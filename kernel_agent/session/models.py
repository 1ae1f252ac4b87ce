"""The models that a session talks to: its own, and those of other levels."""

from dataclasses import replace
from typing import TYPE_CHECKING

from kernel_agent.config.endpoints import resolve
from kernel_agent.config.models import Endpoint, Price
from kernel_agent.events import Emit
from kernel_agent.messages import Reply, Request, Usage
from kernel_agent.models import open_model
from kernel_agent.models.base import Model

if TYPE_CHECKING:
    from kernel_agent.session.state import SessionState


class Models:
    """Each is opened on first use. A level of None means the session's own model."""

    def __init__(self, state: "SessionState") -> None:
        self._state = state
        self._endpoints: dict[str | None, Endpoint] = {}
        self._open: list[tuple[Endpoint, Model]] = []

    def endpoint(self, level: str | None = None) -> Endpoint:
        if level not in self._endpoints:
            self._endpoints[level] = resolve(self._state.settings, level)
        return self._endpoints[level]

    def forget_choice(self) -> None:
        """The settings have changed."""
        self._endpoints.clear()

    async def prepare(self, level: str | None = None) -> Model:
        endpoint = self.endpoint(level)
        model = next((m for e, m in self._open if e is endpoint or e == endpoint), None)
        if model is None:
            model = open_model(endpoint)
            self._open.append((endpoint, model))
        await model.prepare(self._state.emit)
        return model

    async def reply(self, request: Request, level: str | None, emit: Emit) -> Reply:
        reply = await (await self.prepare(level)).reply(request, emit)
        price = self.endpoint(level).price
        if price is None:
            return reply
        return replace(reply, usage=replace(reply.usage, cost=_cost(reply.usage, price)))

    async def aclose(self) -> None:
        while self._open:
            await self._open.pop()[1].aclose()


def _cost(usage: Usage, price: Price) -> float:
    fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
    parts = (
        (fresh, price.input),
        (usage.cached_tokens, price.cached),
        (usage.cache_write_tokens, price.cache_write),
        (usage.output_tokens, price.output),
    )
    return sum(tokens * (price.input if rate is None else rate) for tokens, rate in parts) / 1e6
