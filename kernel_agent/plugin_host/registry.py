"""What a session's plugins share: their data in the notebook, their actions and their prompts."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

from kernel_agent.errors import KernelAgentError
from kernel_agent.events import Notice
from kernel_agent.session.state import SessionState

Action = Callable[[Mapping[str, Any]], Awaitable[Any]]
"""Runs a plugin's action, given its arguments by name."""


class ActionSource(Protocol):
    """A loaded plugin, as the registry sees it."""

    def actions(self) -> Mapping[str, Action]: ...


class Registry:
    """`Plugins` fills it and saves its data. Each plugin uses it through its `Host`."""

    def __init__(self, state: SessionState) -> None:
        self._state = state
        self._sources: list[ActionSource] = []
        self.data: dict[str, Any] = {}
        """What each plugin keeps in the notebook, by the plugin's name."""
        self.has_unsaved_data = False
        self._prompts: deque[str] = deque()
        self._submitting: asyncio.Task[None] | None = None
        self._accepts_prompts = True

    def read_data(self) -> None:
        """Load the data from the notebook, unless that would lose a change."""
        if not self.has_unsaved_data:
            self.data = dict(self._state.notebook.meta.plugins or {})

    def mark_data_changed(self) -> None:
        self.has_unsaved_data = True

    def write_data(self) -> bool:
        """Put changed data into the notebook's metadata. Returns whether there was a change."""
        if not self.has_unsaved_data:
            return False
        self.has_unsaved_data = False
        kept = {name: value for name, value in self.data.items() if value is not None}
        self._state.notebook.note(plugins=kept or None)
        return True

    def add(self, source: ActionSource) -> None:
        self._sources.append(source)

    def actions(self) -> dict[str, Action]:
        """The actions of all working plugins, by `PLUGIN.METHOD`."""
        return {name: run for source in self._sources for name, run in source.actions().items()}

    async def act(self, action: str, arguments: Mapping[str, Any]) -> Any:
        actions = self.actions()
        if action not in actions:
            known = ", ".join(actions) or "none"
            raise LookupError(f"There is no action `{action}`. The plugins have: {known}.")
        return await actions[action](arguments)

    def submit(self, prompt: str) -> None:
        """Queue a turn. Queued turns run one after another, once the session is free."""
        if not self._accepts_prompts:
            return
        self._prompts.append(prompt)
        if self._submitting is None or self._submitting.done():
            self._submitting = asyncio.create_task(self._take_turns())

    async def _take_turns(self) -> None:
        while self._prompts:
            try:
                await self._state.take_turn(self._prompts.popleft())
            except KernelAgentError as error:
                self._state.emit(Notice(f"A plugin's turn failed. {error}", "warning"))

    async def stop_turns(self) -> None:
        """Cancel the running turn, and drop those that are queued or submitted later."""
        self._accepts_prompts = False
        self._prompts.clear()
        if self._submitting is not None:
            self._submitting.cancel()
            await asyncio.wait([self._submitting])
