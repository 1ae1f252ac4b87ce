"""A sub-agent's session: its own kernel and notebook, within its parent's budget and mode."""

import asyncio
import inspect
import keyword
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kernel_agent.api.asynchronous import AsyncSession
from kernel_agent.api.opening import assemble
from kernel_agent.config.load import Loaded
from kernel_agent.errors import ConfigError, KernelAgentError
from kernel_agent.events import CellResult, CellStatus, Question
from kernel_agent.features.permissions.hook import Guard
from kernel_agent.features.titles import slug
from kernel_agent.kernels import calls
from kernel_agent.notebook import setup
from kernel_agent.notebook.cells import new_id
from kernel_agent.notebook.store import Notebook
from kernel_agent.plugin_host.thread import run_on
from kernel_agent.session.cells import run_own_cell
from kernel_agent.session.hooks import CellRun, Hook, HostCall
from kernel_agent.session.state import SessionState

FOLDER = "sub-agents"


class ChildSession(AsyncSession):
    """The session of a sub-agent, as `Host.child` makes it."""

    def __init__(
        self,
        parent: SessionState,
        parent_loop: asyncio.AbstractEventLoop,
        name: str,
        path: Path | None,
        cwd: str | Path | None,
        level: str | None,
    ) -> None:
        if parent.depth >= (max_depth := parent.settings.session.max_depth):
            raise PermissionError(
                f"Sub-agents may be {max_depth} deep (session.max_depth), so do this work yourself."
            )
        here = parent.cwd if parent.kernel.link.remote else Path(parent.kernel_cwd)
        if not here.is_relative_to(parent.cwd):
            here = parent.cwd
        folder = (here / (cwd or "")).resolve()
        if not (folder.is_dir() and folder.is_relative_to(parent.cwd)):
            raise ConfigError(f"A sub-agent works in a folder under {parent.cwd}, unlike {folder}.")
        beside = parent.notebook.path.parent
        if parent.depth == 0:  # A sub-agent's own notebook is in that folder already.
            beside /= FOLDER
        # We write outside the sandbox, so a link that a cell made could lead us anywhere.
        if path is None and beside.is_symlink():
            raise ConfigError(f"{beside} is a link. Remove it, so that sub-agents can be saved.")
        notebook = Notebook(path or beside / f"{slug(name, 6)}-{new_id()}.ipynb", missing_ok=True)
        state = assemble(_child_settings(parent, level), folder, notebook, named=True)
        if level:
            state.models.endpoint()  # A wrong level shows before a kernel starts.
        state.parent, state.depth = parent, parent.depth + 1
        state.on_spend = lambda usage: parent_loop.call_soon_threadsafe(parent.spend, usage)
        state.secrets.merge(parent.secrets)
        ours, theirs = state.feature(Guard).approvals, parent.feature(Guard).approvals
        ours.allowed, ours.denied = theirs.allowed, theirs.denied
        state.hooks.append(given := _ParentLink(state))
        for hook in parent.hooks:
            hook.on_child(state)
        self._adopt(state)
        self._parent, self._parent_loop, self._name, self._given = parent, parent_loop, name, given
        if parent.responder is not None:
            state.responder = self._ask_parent

    @property
    def cwd(self) -> Path:
        return self._state.cwd

    @property
    def link(self) -> dict[str, str]:
        """For `host.show`: a link from the parent's notebook to this one."""
        target = setup.relative(self.path, self._parent.notebook.path)
        return {
            "text/markdown": f"Sub-agent: [{slug(self._name)}]({quote(target)})",
            "text/plain": f"Sub-agent: {os.path.relpath(self.path, self._parent.cwd)}",
        }

    async def attempt(self, code: str, *, timeout: float | None = None) -> CellResult:
        """Like `run`, for code that is not the person's own: the mode and the policy apply."""
        return await self._do(lambda: run_own_cell(self._state, code, timeout, "agent"))

    async def put(self, values: Mapping[str, Any]) -> None:
        """Bind these names in the child's kernel, in a cell that a re-run repeats."""
        for name in values:
            if not name.isidentifier() or keyword.iskeyword(name):
                raise ValueError(f"`{name}` can't be a variable's name.")
        if values:
            self._given.values = dict(values)
            result = await self.run("\n".join(f"{name} = rt.given({name!r})" for name in values))
            if result.status is not CellStatus.OK:
                raise KernelAgentError(f"The sub-agent could not take its values.\n{result.text}")

    async def get(self, name: str) -> Any:
        """A variable of the child's kernel, in the form that a `typed` helper passes on."""
        await self._state.kernel_started()
        if found := await self._state.kernel.call(calls.export_value, name=name):
            return found[0]
        raise LookupError(f"The sub-agent left no variable `{name}`. See {self.path}.")

    async def _ask_parent(self, question: Question) -> str | None:
        parent = self._parent
        asked = replace(question, text=f"A sub-agent ({slug(self._name)}) asks. {question.text}")

        async def ask() -> str | None:
            async with parent.question_lock:
                if parent.responder is None:
                    return None
                parent.emit(asked)
                answer = parent.responder(asked)
                return await answer if inspect.isawaitable(answer) else answer

        answer: str | None = await run_on(self._parent_loop, ask)
        return answer


class _ParentLink(Hook):
    """Answers `rt.given` in a sub-agent, and records its parent's id in its notebook."""

    values: dict[str, Any] = {}

    def host_calls(self) -> Mapping[str, HostCall]:
        return {"given": HostCall(self._given)}

    async def _given(self, run: CellRun, name: str) -> Any:
        if name not in self.values:
            raise LookupError(f"No value named `{name}` was given.")
        return self.values[name]

    async def before_turn(self, prompt: str) -> None:
        if (parent := self.state.parent) is not None:
            self.state.notebook.note(parent=parent.notebook.meta.id)


def _child_settings(parent: SessionState, level: str | None) -> Loaded:
    """The parent's current settings, without a borrowed kernel, titles, checkpoints or undo."""
    settings = parent.settings
    changes: dict[str, Any] = {
        "kernel": settings.kernel.model_copy(update={"existing": None}),
        "gateway": settings.gateway.model_copy(update={"kernel_id": None}),
        "session": settings.session.model_copy(update={"titles": False}),
        "checkpoint": settings.checkpoint.model_copy(update={"enabled": False}),
        "undo": settings.undo.model_copy(update={"enabled": False}),
    }
    options = dict(parent.options)
    if level:
        options["level"] = changes["level"] = level
    return Loaded(settings.model_copy(update=changes), (), (), parent.config_file, options)
