"""The interface between a session and the model that answers it."""

from typing import Protocol

from kernel_agent.events import Emit
from kernel_agent.messages import Reply, Request


class Model(Protocol):
    """Answers requests. It may be remote or embedded."""

    async def prepare(self, emit: Emit) -> None:
        """Do the slow one-time work, such as imports or a download. Later calls do nothing."""

    async def reply(self, request: Request, emit: Emit) -> Reply:
        """Stream one whole reply, retrying as needed, or raise `ModelError`."""

    async def aclose(self) -> None: ...
