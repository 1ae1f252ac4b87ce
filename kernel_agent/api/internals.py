"""The one way from a public object to the session's inner state.

The terminal, the panel, the ACP agent and the external agents need more of a session than its
public methods give. Nothing that they reach through here is promised to other programs.
"""

from typing import Protocol

from kernel_agent.session.state import SessionState


class _HasState(Protocol):
    _state: SessionState


def state_of(owner: _HasState) -> SessionState:
    """The state behind an `AsyncSession`, or behind a plugin's `Host`."""
    return owner._state
