"""Keep the model's instructions current: rules, skills, the goal and the like.

An epoch's system prompt holds them as they then are. Changes and removals are appended.
"""

import hashlib
from typing import Any

from kernel_agent.context import views
from kernel_agent.session.state import SessionState

MAX_LENGTH = 24_000
"""The most characters that one part may have."""


async def _gather(state: SessionState) -> dict[str, str]:
    parts: dict[str, str] = {}
    for hook in state.hooks:
        parts |= await hook.instructions()
    return {name: views.clip(state.secrets.mask(text), MAX_LENGTH) for name, text in parts.items()}


def _digests(parts: dict[str, str]) -> dict[str, str]:
    return {
        name: hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
        for name, text in parts.items()
    }


async def new_epoch(state: SessionState) -> dict[str, Any]:
    """The metadata of a cell that opens an epoch."""
    parts = await _gather(state)
    system = "\n\n".join([state.system_prompt(), *parts.values()])
    return {"system": system, "told": _digests(parts)}


def told(state: SessionState) -> dict[str, str]:
    """A digest of each part, as the model knows it."""
    for cell in reversed(state.notebook.cells):
        if (found := cell.meta.told) is not None:
            return found
    return {}


async def update(state: SessionState) -> None:
    """Tell the model which parts are new, changed or gone since it was last told."""
    parts, known = await _gather(state), told(state)
    current = _digests(parts)
    changes = [
        f"Update, in place of the earlier `{name}`:\n{text}" if name in known else text
        for name, text in parts.items()
        if known.get(name) != current[name]
    ]
    changes += [
        f"Update: `{name}` is gone, and no longer applies." for name in known.keys() - parts
    ]
    if changes:
        state.tell("\n\n".join(changes), told=current)
