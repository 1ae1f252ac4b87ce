"""A model with no session and no kernel, for the texts that exports and replays have it write."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace

from kernel_agent.config.secrets import Secrets
from kernel_agent.config.settings import Settings
from kernel_agent.events import Emit, Event
from kernel_agent.export.rewriting import Writer
from kernel_agent.messages import Message, Request, UserMessage
from kernel_agent.session.models import Models


@dataclass(frozen=True)
class _Owner:
    settings: Settings
    secrets: Secrets
    listener: Emit

    def emit(self, event: Event) -> None:
        self.listener(event)


@asynccontextmanager
async def open_writer(settings: Settings, emit: Emit) -> AsyncIterator[Writer]:
    """Give a function that asks the configured model. A model that is not set up fails at once."""
    secrets = Secrets(settings)
    async with aclosing(Models(_Owner(settings, secrets, emit))) as models:
        models.endpoint()

        async def write(system: str, messages: Sequence[Message]) -> str:
            masked = [
                replace(each, text=secrets.mask(each.text))
                if isinstance(each, UserMessage)
                else each
                for each in messages
            ]
            reply = await models.reply(Request(system, masked, "rewrite"), None, lambda _: None)
            return secrets.mask(reply.message.text)

        yield write
