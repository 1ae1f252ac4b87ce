"""Make the sessions that plugins ask for."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

# Every use of the package loads this module, so the heavy imports wait until they are needed.
if TYPE_CHECKING:
    from kernel_agent.api.asynchronous import AsyncSession
    from kernel_agent.session.state import SessionState


class Sessions:
    """The plugin host's `SessionFactory`."""

    def open(
        self, like: "SessionState", path: Path | None, options: Mapping[str, Any]
    ) -> "AsyncSession":
        from kernel_agent.api.asynchronous import AsyncSession
        from kernel_agent.api.opening import inherited

        return AsyncSession(path, **{**inherited(like), **options})

    def child(
        self,
        parent: "SessionState",
        parent_loop: asyncio.AbstractEventLoop,
        name: str,
        path: Path | None,
        cwd: str | Path | None,
        level: str | None,
    ) -> Any:
        from kernel_agent.api.children import ChildSession

        return ChildSession(parent, parent_loop, name, path, cwd, level)
