"""How a plugin opens other sessions.

Sessions contain plugins, and plugins open sessions. So that imports still point one way, the `api`
package registers its factory here when it is imported, and `Plugins` hands it to each `Host`.
"""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from kernel_agent.session.state import SessionState

    class SubAgent(Any):  # type: ignore[misc]
        """Stands for `ChildSession`, which this layer can't name. Its methods go unchecked."""

        cwd: Path
        path: Path
        link: dict[str, str]


class SessionFactory(Protocol):
    """Makes the sessions that `Host.open` and `Host.child` return."""

    def open(self, like: "SessionState", path: Path | None, options: Mapping[str, Any]) -> Any:
        """An independent `AsyncSession` with the folder and settings of `like`."""

    def child(
        self,
        parent: "SessionState",
        parent_loop: asyncio.AbstractEventLoop,
        name: str,
        path: Path | None,
        cwd: str | Path | None,
        level: str | None,
    ) -> "SubAgent":
        """A sub-agent's `ChildSession`."""


_factory: SessionFactory | None = None


def register_factory(factory: SessionFactory) -> None:
    global _factory
    _factory = factory


def registered_factory() -> SessionFactory:
    assert _factory is not None, "Import kernel_agent.api first."
    return _factory
