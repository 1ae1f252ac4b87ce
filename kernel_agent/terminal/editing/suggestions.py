"""Completions for `/`, `@` and `@@`. Lists load in the background, so typing never waits."""

import asyncio
import os
import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from kernel_agent.api.blocking import in_thread
from kernel_agent.errors import KernelAgentError
from kernel_agent.features import catalog
from kernel_agent.kernels import calls
from kernel_agent.session.dispatch import registry
from kernel_agent.terminal.conversation import Conversation
from kernel_agent.terminal.messages import mention

_TRIGGER = re.compile(r'(?<![A-Za-z0-9_.@])(@@?)(?:"([^"\n]*)|([^\s"@]*))$')
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*$")
_SKIPPED = ("node_modules", "__pycache__", "site-packages")
_MAX_FILES, _MAX_SESSIONS, _MAX_ROWS = 20_000, 100, 200


@dataclass(frozen=True)
class Row:
    """One line of a menu."""

    value: str
    label: str
    detail: str = ""


def matching(rows: Iterable[Row], typed: str) -> list[Row]:
    """The rows whose label has each typed word: an exact match first, then prefix matches."""
    typed = typed.casefold().strip()
    words = typed.split()
    found = [(row.label.casefold(), row) for row in rows]
    found = [pair for pair in found if all(word in pair[0] for word in words)]
    found.sort(key=lambda pair: (pair[0] != typed, not pair[0].startswith(typed)))
    return [row for _, row in found[:_MAX_ROWS]]


class Suggestions:
    """Finds the menu's rows for the text before the cursor."""

    def __init__(self, conversation: Conversation, on_loaded: Callable[[], None]) -> None:
        self._conversation, self._on_loaded = conversation, on_loaded
        self._lists: dict[str, list[Row]] = {}
        self._fetches: dict[str, tuple[int, asyncio.Task[None]]] = {}

    def at(self, before: str, *, asked: bool) -> tuple[int, list[Row]]:
        """How many characters before the cursor a row replaces, and the rows."""
        if re.fullmatch(r"/[\w:-]*", before):
            commands = registry(self._conversation.state).values()
            rows = [Row(f"/{c.name} ", c.name, c.help) for c in commands]
            rows = matching(rows, before[1:])
            return len(before), [Row(r.value, f"/{r.label}", r.detail) for r in rows]
        line = before[-500:]
        if before.startswith(">>>"):  # Here `@` is an operator, so only Tab completes.
            name = _NAME.search(line)
            variables = self._list("variables", self._variables)
            if not (asked and name):
                return 0, []
            found = [row for row in variables if row.label.startswith(name[0])]
            return len(name[0]), [Row(row.label, row.label, row.detail) for row in found]
        if not (trigger := _TRIGGER.search(line)):
            return 0, []
        typed = trigger[2] or trigger[3] or ""
        if trigger[1] == "@@":
            rows = self._list("sessions", self._sessions)
        elif typed.startswith(("/", "~", ".")):
            folder = typed[: typed.rfind("/") + 1]
            rows = _file_rows(_entries(self._conversation.state.cwd, folder))
        else:
            rows = self._list("variables", self._variables) + self._list("files", self._files)
        return len(trigger[0]), matching(rows, typed)

    def _list(self, name: str, fetch: Callable[[], Awaitable[list[Row]]]) -> list[Row]:
        """Return a cached list at once, and start to reload it if it may be out of date."""

        async def refill() -> None:
            with suppress(KernelAgentError):
                self._lists[name] = await fetch()
                self._on_loaded()

        revision = self._conversation.revision
        seen, task = self._fetches.get(name, (None, None))
        if seen != revision and (task is None or task.done()):
            self._fetches[name] = revision, asyncio.create_task(refill())
        return self._lists.get(name, [])

    async def _variables(self) -> list[Row]:
        kernel = self._conversation.state.kernel
        if not kernel.alive or not kernel.token:
            return []
        found = await kernel.call(calls.list_variables, limit=_MAX_ROWS)
        return [Row(f"@{v['name']} ", v["name"], f"{v['type']} {v['shape']}") for v in found[::-1]]

    async def _files(self) -> list[Row]:
        return await in_thread(lambda: _file_rows(_walk(self._conversation.state.cwd)))

    async def _sessions(self) -> list[Row]:
        state = self._conversation.state

        def rows() -> list[Row]:
            found = []
            for entry in islice(catalog.sessions(state.settings, state.cwd), _MAX_SESSIONS):
                if not entry.error and entry.path != state.notebook.path:
                    name = mention(os.path.relpath(entry.path, state.cwd))
                    label = f"{entry.title} ({entry.path.stem})"
                    found.append(Row(f"@@{name} ", label, f"{entry.modified:%Y-%m-%d %H:%M}"))
            return found

        return await in_thread(rows)


def _file_rows(names: Iterable[str]) -> list[Row]:
    # After a folder the person goes on typing, so neither a space nor a closing quote follows it.
    return [
        Row("@" + (mention(name).rstrip('"') if name.endswith("/") else f"{mention(name)} "), name)
        for name in names
    ]


def _entries(cwd: Path, folder: str) -> list[str]:
    try:
        with os.scandir(cwd / os.path.expanduser(folder)) as entries:
            names = [f"{e.name}/" if e.is_dir() else e.name for e in islice(entries, _MAX_FILES)]
            return sorted(folder + name for name in names)
    except (OSError, ValueError):
        return []


def _walk(cwd: Path) -> list[str]:
    """List the paths under `cwd` breadth first, without hidden files and tools' folders."""
    found: list[str] = []
    folders = deque([""])
    while folders and len(found) < _MAX_FILES:
        for path in _entries(cwd, folders.popleft()):
            name = os.path.basename(path.rstrip("/"))
            if not name.startswith(".") and name not in _SKIPPED:
                found.append(path)
                if path.endswith("/") and not os.path.islink(cwd / path):
                    folders.append(path)
    return found
