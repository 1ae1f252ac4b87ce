"""Describe the folder's data and the databases, and answer the cells' calls about them."""

import asyncio
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from kernel_agent.databases import calls as database_calls
from kernel_agent.databases.calls import Caller, DatabaseCalls
from kernel_agent.events import Notice
from kernel_agent.features.permissions.hook import Guard
from kernel_agent.kernels import calls
from kernel_agent.kernels.calls import Watcher
from kernel_agent.runtime.policy import Act, sql
from kernel_agent.session.hooks import CellRun, Hook, HostCall
from kernel_agent.session.state import SessionState

log = logging.getLogger(__name__)

_DATABASES_LENGTH = 3_000
_DATABASE_SECONDS = 5.0
"""How long the first request waits for a list of tables."""


class Data(Hook):
    """Describes the data for the first notice, and runs `rt.sql` on the host."""

    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self._databases = DatabaseCalls(lambda: state.settings, state.cwd, state.emit)
        self._early: list[asyncio.Task[str]] = []
        """The descriptions of the folder and of the databases, begun while the kernel starts."""
        self._written: set[str] = set()

    async def on_open(self) -> None:
        if self.state.is_starting_kernel:
            self._early = [asyncio.create_task(self._tables())]
            if not self.state.kernel.link.remote:  # This fills a cache.
                self._early.append(asyncio.create_task(self._folder(str(self.state.cwd))))

    async def description(self, prompt: str = "") -> str:
        """The data files and the databases' tables, in at most about 7,000 characters."""
        early, self._early = self._early, []
        tables, *_ = await asyncio.gather(*early or [asyncio.create_task(self._tables())])
        folder = await self._folder(self.state.kernel_cwd, prompt)
        # The text goes within tags of ours, which a name or a value must not seem to close.
        text = "\n".join(filter(None, (folder, tables))).replace("</", "<\\/")
        return self.state.secrets.mask(text)

    async def _folder(self, root: str, prompt: str = "") -> str:
        state, settings = self.state, self.state.settings
        arguments: dict[str, Any] = {
            "root": root,
            "values": settings.data.values,
            "forbidden": settings.safety.all_forbidden,
            "prompt": prompt[:10_000],
            "workspace": None if state.kernel.link.remote else str(state.cwd),
        }
        if state.kernel.link.remote:
            return await state.kernel.call(calls.describe_folder, **arguments)
        from kernel_agent.runtime.data import folder

        return await asyncio.to_thread(partial(folder.describe, **arguments))

    async def _tables(self) -> str:
        if not (names := list(self.state.settings.databases)):
            return ""
        length = _DATABASES_LENGTH // len(names)
        parts = await asyncio.gather(*(self._tables_of(name, length) for name in names))
        usage = (
            f"Query with rt.sql(query, db={names[0]!r}, params={{...}}), and :name for each value."
        )
        return "\n".join([*parts, usage])

    async def _tables_of(self, name: str, length: int) -> str:
        try:
            return await self._databases.listing(name, _DATABASE_SECONDS, length)
        except TimeoutError:
            return f"The database {name!r} is slow to list its tables. Use rt.tables(find)."
        except Exception as error:  # The session may have no need of this database.
            log.debug("The tables of %s could not be listed", name, exc_info=True)
            self.state.emit(Notice(self.state.secrets.mask(str(error)), "warning"))
            return f"The tables of the database {name!r} could not be listed. {error}"[:length]

    def host_calls(self) -> Mapping[str, HostCall]:
        # A replay asks the databases again, so no reply is recorded.
        return {n: HostCall(partial(self._call, n), recorded=False) for n in database_calls.NAMES}

    async def _call(self, name: str, run: CellRun, **arguments: Any) -> Any:
        run.used_database = True
        caller = Caller(run.timeout, partial(self._before_write, run))
        return await getattr(self._databases, name)(caller, **arguments)

    async def _before_write(self, run: CellRun, name: str, query: str) -> None:
        change = Act("change", "SQL", f"change the database {name}")
        acts = sql.acts(query, run.code, is_configured=True)
        await self.state.feature(Guard).permit_acts(run, [change, *acts])
        self._written.add(name)

    async def after_cell(self, run: CellRun) -> None:
        self._databases.forget_results()
        written, self._written = self._written, set()
        if written and (effects := run.report.get(Watcher.EFFECTS)) is not None:
            entries = [database_calls.WRITTEN + name for name in sorted(written)]
            effects["connections"] = [*effects.get("connections", ()), *entries]

    async def on_close(self) -> None:
        for task in self._early:
            task.cancel()
        await asyncio.gather(*self._early, return_exceptions=True)
