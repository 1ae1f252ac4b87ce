"""Replay the host's recorded replies, since a re-run has no model or user to ask."""

from typing import Any

from kernel_agent.export import record
from kernel_agent.notebook.cells import Cell
from kernel_agent.runtime.bridge import fingerprint


class Replies:
    """Answers a cell's calls to the host with what the host said in the session."""

    def __init__(self, cell: Cell) -> None:
        self._left = record.replies(cell)

    async def answer(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if name in ("submit", "log", "artifact"):  # These only tell the host something.
            return {"result": None}
        named = [reply for reply in self._left if reply.get("call") == name]
        exact = [reply for reply in named if reply.get("key") == fingerprint(arguments)]
        if not named:
            return {"error": f"The notebook has no recorded reply to {name}.", "type": "EOFError"}
        self._left.remove(reply := (exact or named)[0])
        return {"result": None} | {k: reply[k] for k in ("result", "error", "type") if k in reply}
