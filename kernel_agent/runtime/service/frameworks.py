"""Load another framework's agent in this kernel, and have it answer a run."""

from __future__ import annotations

import asyncio
import functools
import importlib
import inspect
import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from ..rt import host
from . import adapters


def expose() -> None:
    """Make `kernel_agent.runtime` import these modules, which are connected to the host.

    This works whether or not kernel-agent is installed in the kernel's environment.
    """
    try:
        package = importlib.import_module("kernel_agent.runtime")
    except ImportError:
        top, package = ModuleType("kernel_agent"), ModuleType("kernel_agent.runtime")
        top.__path__ = package.__path__ = []
        vars(top)["runtime"] = package
        sys.modules.update({top.__name__: top, package.__name__: package})
    for name in ("current_run", "frameworks"):
        module = importlib.import_module(f"..{name}", __package__)
        sys.modules[f"{package.__name__}.{name}"] = vars(package)[name] = module


class Agent:
    """Another framework's agent, with the adapter that runs it."""

    def __init__(self, adapter: Any, agent: Any) -> None:
        self._adapter, self._agent = adapter, agent

    def answer(self, input: Any, params: dict[str, Any]) -> None:
        """Run the agent, and submit its result as the run's answer."""
        with _outside_the_loop():
            result = self._adapter(self._agent, input, params)
            if inspect.isawaitable(result):
                result = asyncio.run(_awaited(result))
        host.submit("" if result is None else result)


@functools.cache
def load(
    runtime: str, entrypoint: str | None, adapter: str | None = None, path: tuple[str, ...] = ()
) -> Agent:
    """Import an agent and its adapter.

    The result is cached, so that a chat keeps its agent from one message to the next.
    """
    sys.path[:0] = [folder for folder in path if os.path.isdir(folder)]
    with _outside_the_loop():
        agent = entrypoint and _resolve(entrypoint, path)
        if adapter is None:
            return Agent(adapters.BUILT_IN[runtime], agent)
        found: Any = _resolve(adapter, path)
        found = found() if inspect.isclass(found) else found
    if not callable(run := getattr(found, "run", None)):
        raise TypeError(f"The adapter {adapter} needs a method run(agent, input, params).")
    return Agent(run, agent)


def _resolve(name: str, path: tuple[str, ...]) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except ModuleNotFoundError as error:
        places = " or ".join((*path, f"the environment of {sys.executable}"))
        raise ModuleNotFoundError(f"{error}, which {name} needs. Put it in {places}.") from error


async def _awaited(result: Any) -> Any:
    return await result


@contextmanager
def _outside_the_loop() -> Iterator[None]:
    """Hide the kernel's running event loop, so that code may call `asyncio.run`.

    A thread would do too, but an interrupt reaches only this one.
    """
    loop = asyncio._get_running_loop()
    task = None if loop is None else asyncio.current_task(loop)
    if loop is None or task is None:
        yield
        return
    asyncio.tasks._leave_task(loop, task)
    asyncio._set_running_loop(None)
    asyncio.set_event_loop(spare := asyncio.new_event_loop())
    try:
        yield
    finally:
        spare.close()
        asyncio.set_event_loop(loop)
        asyncio._set_running_loop(loop)
        asyncio.tasks._enter_task(loop, task)
