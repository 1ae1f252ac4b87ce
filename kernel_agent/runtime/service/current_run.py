"""What an agent that the service runs can ask of its run. `runtime.current_run` exports it.

Outside the service these print and read the terminal, so the agent still works by itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import bridge
from ..rt import host
from ..rt.host import artifact, log
from .call_logging import patch

__all__ = ["artifact", "ask", "info", "log", "patch"]


def ask(question: str, choices: Sequence[str] = ()) -> str:
    """Wait for a person's answer."""
    if bridge.has_host() or bridge.is_playing_back():
        return host.ask(question, choices)
    return input(f"{question} ")


def info() -> dict[str, Any]:
    """The run's `id` and `params`, and for a chat its `chat_id` and earlier `messages`."""
    if not bridge.has_host():
        return {"id": None, "chat_id": None, "params": {}, "messages": []}
    return dict(bridge.call("current_run"))
