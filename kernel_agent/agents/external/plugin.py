"""`rt.agents`. Every session loads this file, so all else is imported on use, off the loop."""

import asyncio
import importlib
from typing import Any

from kernel_agent.config import folders
from kernel_agent.plugin import Plugin, helper


class Agents(Plugin):
    """rt.agents.run(agent, prompt) hands a task to another maker's agent. rt.agents.list()

    They work in your folder, outside the sandbox and on the person's own subscriptions, so use one
    only when asked to. It sees nothing of this conversation, so say all that it needs.
    """

    _is_running = False

    def is_useful(self) -> bool:
        return any((folders.config_dir() / "agents").glob("*.json"))

    @helper(risky=True, slow=True)
    async def run(
        self,
        agent: str,
        prompt: str,
        session: str | None = None,
        transport: str | None = None,
        failover: list[str] | None = None,
    ) -> dict[str, Any]:
        """Run an agent, or one account as "agent:account". Returns {output, agent, session}.

        Pass `session` back to go on with that conversation, with any agent. At a usage limit the
        next account takes over, or those in `failover`. `transport` is structured, acp or pty.
        """
        if self._is_running:
            raise RuntimeError("An external agent is at work in this session. Wait for it.")
        self._is_running = True
        try:
            work = (await _import_from_cells()).run(
                self.host, agent, prompt, session, transport, failover
            )
            reply: dict[str, Any] = await work
        finally:
            self._is_running = False
        return reply

    @helper(read_only=True)
    async def list(self) -> dict[str, Any]:
        """Each agent that the person has added, with its accounts and capabilities."""
        return dict(await asyncio.to_thread((await _import_from_cells()).listing, self.host))


async def _import_from_cells() -> Any:
    return await asyncio.to_thread(importlib.import_module, f"{__package__}.from_cells")
