"""One plugin at work. Each call into it has a time limit, and each fault is reported."""

import asyncio
import inspect
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib.metadata import EntryPoint
from typing import Any

from pydantic import PositiveFloat, ValidationError

from kernel_agent.config.section import Section
from kernel_agent.errors import ConfigError, KernelAgentError
from kernel_agent.events import Event
from kernel_agent.plugin_host.base import Mark, Plugin, marked
from kernel_agent.plugin_host.host import Host
from kernel_agent.plugin_host.registry import Action
from kernel_agent.plugin_host.thread import PluginThread, run_on

_HOOK_TIMEOUT = 10
"""Seconds for the calls that hold up a whole session: loading, `context`, `stop` and the like."""
_MAX_FAULTS = 3
_MAX_QUEUED_EVENTS = 10_000


class Switches(Section):
    """The keys that every plugin's table has."""

    enabled: bool = True
    timeout: PositiveFloat = 60
    """Seconds for one call of a helper or a command."""


class PluginError(KernelAgentError):
    """A plugin hung, or is switched off."""


def checked(name: str, model: Any, table: Mapping[str, Any]) -> Any:
    """Validate a plugin's table of settings. Raises ConfigError, which names the bad key."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(["plugins", name, *map(str, fault["loc"])])
        keys = ", ".join({**Switches.model_fields, **model.model_fields})
        why = f"the keys there are {keys}" if fault["type"] == "extra_forbidden" else fault["msg"]
        raise ConfigError(f"Bad setting `{key}`: {why}.") from None


class RunningPlugin:
    """A loaded plugin, with the thread that it runs on and its count of faults."""

    def __init__(self, entry: EntryPoint, host: Host, timeout: float) -> None:
        self.name, self.host = entry.name, host
        self.plugin = Plugin(host)
        self.marks: list[tuple[Mark, str, Callable[..., Any]]] = []
        self.fault = ""
        """Why it is switched off, if it is."""
        self._checks_cells = False
        self._entry, self._timeout = entry, timeout
        self._thread = PluginThread(entry.name, shared=entry.module.startswith("kernel_agent."))
        self._faults = 0
        self._events: deque[Event] = deque(maxlen=_MAX_QUEUED_EVENTS)
        self._delivery: asyncio.Task[None] | None = None
        self._ending: set[asyncio.Task[Any]] = set()
        """Calls that were cancelled and are cleaning up. Their callers may have left."""

    async def load(self, table: Mapping[str, Any]) -> None:
        def make() -> Any:
            kind = self._entry.load()
            if not (isinstance(kind, type) and issubclass(kind, Plugin)):
                raise TypeError(f"{self._entry.value} is no subclass of kernel_agent.plugin.Plugin")
            self._checks_cells = kind.before_cell is not Plugin.before_cell
            own = kind.Settings
            self.host.settings = dict(table) if own is None else checked(self.name, own, table)
            self.plugin = kind(self.host)
            self.marks = list(marked(self.plugin))
            return self.plugin.start()

        try:
            await self.call("loading", make, min(_HOOK_TIMEOUT, self._timeout))
        except Exception as error:
            self._switch_off(self.describe("loading", error))

    def overrides(self, method: str) -> bool:
        """Whether the plugin is working and defines this method of `Plugin`."""
        return not self.fault and getattr(type(self.plugin), method) is not getattr(Plugin, method)

    async def refusal(self, code: str) -> str | None:
        """Why the plugin refuses a cell, if it does. A check that can't be made refuses it too."""
        if not self._checks_cells:
            return None
        try:
            work = partial(self.plugin.before_cell, code)
            reason = await self.call("before_cell", work, self._timeout)
        except Exception as error:
            why = self.describe("before_cell", error)
            text = f"The plugin `{self.name}` could not check a cell, so it did not run. {why}"
            self.host.notify(text, warning=True)
            return text
        return f"The plugin `{self.name}` refuses it: {reason}" if reason else None

    async def use(self, mark: Mark, name: str, work: Callable[[], Any]) -> Any:
        """Call a helper, a command or an action. What it raises is for the caller."""
        return await self.call(name, work, None if mark.slow else self._timeout)

    def actions(self) -> dict[str, Action]:
        """The plugin's actions by `PLUGIN.METHOD`, or none if it is switched off."""
        actions: dict[str, Action] = {}
        for mark, name, method in self.marks:
            if mark.kind == "action" and not self.fault:
                full_name = f"{self.name}.{name}"
                actions[full_name] = partial(self._run_action, mark, full_name, method)
        return actions

    async def _run_action(
        self, mark: Mark, name: str, method: Callable[..., Any], arguments: Mapping[str, Any]
    ) -> Any:
        return await self.use(mark, name, partial(method, **arguments))

    async def call(
        self, what: str, work: Callable[[], Any], limit: float | None, grace: float | None = 30
    ) -> Any:
        """Run `work` on the plugin's thread, for at most `limit` seconds.

        Work that is cancelled or late gets `grace` seconds to clean up. None means no limit.
        """
        if self.fault:
            raise PluginError(f"The plugin `{self.name}` is switched off. {self.fault}")
        began, task = time.monotonic(), asyncio.ensure_future(run_on(self._thread.loop, work))
        try:
            while not task.done():
                left = None if limit is None else limit - self.host._idle_seconds(began)
                if left is not None and left <= 0:
                    break
                await asyncio.wait([task], timeout=left)
            else:
                if task.cancelled():
                    raise PluginError(f"`{what}` of the plugin `{self.name}` was cancelled.")
                return task.result()
        finally:
            if task.cancel():  # Give it the time to end what it started.
                if grace is not None:
                    self._ending.add(task)
                    task.add_done_callback(self._ending.discard)
                await asyncio.wait([task], timeout=grace)
        late = f"`{what}` took more than {limit:g} s."
        self.host.log.error(late)
        if await self._thread.is_stuck():
            self._switch_off(late)
        raise PluginError(
            f"The plugin `{self.name}` did not answer: {late} "
            f"plugins.{self.name}.timeout sets the limit."
        )

    async def consult(self, method: str, read: Callable[[Any], Any] = lambda answer: answer) -> Any:
        """Call one of `Plugin`'s own methods. A fault is reported, and gives None."""
        return await self._call_reporting_faults(method, getattr(self.plugin, method), read)

    async def _call_reporting_faults(
        self, what: str, work: Callable[[], Any], read: Callable[[Any], Any]
    ) -> Any:
        async def call() -> Any:
            answer = work()
            return read(await answer if inspect.isawaitable(answer) else answer)

        try:
            return await self.call(what, call, min(_HOOK_TIMEOUT, self._timeout))
        except Exception as error:
            self.report(what, error)
            return None

    def report(self, what: str, error: Exception) -> None:
        """Count a fault. The first is shown, and the third switches the plugin off."""
        if self.fault:
            return
        self._faults += 1
        text = self.describe(what, error)
        if self._faults >= _MAX_FAULTS:
            self._switch_off(text)
        elif self._faults == 1:
            self.host.notify(f"A fault in the plugin `{self.name}`. {text}", warning=True)

    def describe(self, what: str, error: Exception) -> str:
        """Log an error, and return a sentence about it for the person."""
        self.host.log.error("%s failed", what, exc_info=error)
        if isinstance(error, KernelAgentError):
            return str(error)
        return f"`{what}` raised {type(error).__name__}: {error}. See {self.host._log_file}."

    def _switch_off(self, why: str) -> None:
        if not self.fault:
            self.fault = why
            self.host.notify(f"The plugin `{self.name}` is switched off. {why}", warning=True)

    def on_event(self, event: Event) -> None:
        self._events.append(event)
        if self._delivery is None or self._delivery.done():
            self._delivery = asyncio.create_task(self._deliver())

    async def _deliver(self) -> None:
        while self._events and not self.fault:
            work = partial(self.plugin.on_event, self._events.popleft())
            await self._call_reporting_faults("on_event", work, lambda answer: None)

    async def close(self) -> None:
        if self._delivery is not None:
            await asyncio.wait([self._delivery], timeout=2)
            self._delivery.cancel()
        if self._ending:
            await asyncio.wait(self._ending, timeout=_HOOK_TIMEOUT)
        if self.overrides("stop"):
            await self.consult("stop")
        for task in self._ending:
            task.cancel()
        self.fault = self.fault or "Its session has closed."
        self._thread.close()
        if "log" in vars(self.host):  # Reading the property would create the logger.
            for handler in self.host.log.handlers:
                with suppress(OSError):  # A full disk must not hide the error that it caused.
                    handler.close()
