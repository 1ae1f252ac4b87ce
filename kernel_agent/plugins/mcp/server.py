"""What can be asked of one server. It is started, and started again, as needed."""

import asyncio
import difflib
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from mcp import Client, MCPError, types
from pydantic import ValidationError

from kernel_agent import KernelAgentError
from kernel_agent.plugin import Host
from kernel_agent.plugins.mcp import content
from kernel_agent.plugins.mcp.connection import Connection, LostError
from kernel_agent.plugins.mcp.entries import Entry

T = TypeVar("T")
_FRESH = 5
"""Seconds for which a list of tools holds. Listing again also finds a stale connection, while it
is still safe to make another."""
_PROBE = 3


class Server:
    def __init__(self, name: str, entry: Entry, host: Host) -> None:
        self.name, self.entry, self._host = name, entry, host
        self._connection: Connection | None = None
        self._tools: dict[str, types.Tool] = {}
        self._listed: tuple[Connection | None, int, float] = (None, 0, 0.0)
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def is_running(self) -> bool:
        return self._connection is not None and self._connection.is_alive

    def _connect(self) -> Connection:
        if self._connection is None or not self._connection.is_alive:
            if self._connection is not None:
                self._closing.add(task := asyncio.create_task(self._connection.close()))
                task.add_done_callback(self._closing.discard)
            self._connection = Connection(self.name, self.entry, self._host)
        return self._connection

    async def stop(self) -> None:
        await asyncio.gather(*self._closing, *[c.close() for c in [self._connection] if c])

    async def _send(self, what: str, request: Callable[[Client], Awaitable[T]]) -> T:
        connection, about = self._connect(), f"The MCP server `{self.name}`"
        await connection.opened()
        limit = self.entry.call_timeout or self._host.settings.call_timeout
        try:
            async with asyncio.timeout(limit):
                return await connection.send(request)
        except TimeoutError:
            fate = "" if await self._answers(connection) else " It hung, so it was stopped."
            raise TimeoutError(
                f"{about} did not answer {what} in {limit:g} s (`call_timeout`). The request was "
                f"cancelled, and may be partly done.{fate}"
            ) from None
        except MCPError as error:
            said = f"{about} refused {what}: {error.message.rstrip('.')}. {connection.refusal}"
            raise KernelAgentError(said.strip()) from None
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            said = f"{about} gave a malformed answer to {what}: {place}: {fault['msg']}."
            raise KernelAgentError(said) from None

    async def _answers(self, connection: Connection) -> bool:
        """A server that is only slow keeps its state."""
        try:
            await asyncio.wait_for(connection.send(lambda client: client.list_tools()), _PROBE)
        except (TimeoutError, LostError):
            await connection.close()
            return False
        except (MCPError, ValidationError):
            pass
        return True

    async def _fetch(self, what: str, request: Callable[[Client], Awaitable[T]]) -> T:
        """For a request that changes nothing, and so may be repeated on a new connection."""
        was_running = self.is_running
        try:
            return await self._send(what, request)
        except LostError:
            if not was_running:
                raise
        return await self._send(what, request)

    async def _list(self, kind: str) -> list[Any]:
        async def pages(client: Client) -> list[Any]:
            items: list[Any] = []
            cursor: str | None = None
            seen: set[str | None] = set()
            while cursor not in seen:
                seen.add(cursor)
                try:
                    page = await getattr(client, f"list_{kind}")(cursor=cursor)
                except MCPError as error:
                    if error.code == types.METHOD_NOT_FOUND and cursor is None:
                        return []
                    raise
                items += getattr(page, kind)
                cursor = page.next_cursor or None
            return items

        return await self._fetch(f"a request for its {kind.replace('_', ' ')}", pages)

    async def _list_tools(self) -> None:
        self._tools = {tool.name: tool for tool in await self._list("tools")}
        assert self._connection is not None
        self._listed = (self._connection, self._connection.changes, time.monotonic())

    async def _find(self, name: str) -> types.Tool:
        connection, changes, when = self._listed
        holds = connection is not None and connection.is_alive and connection.changes == changes
        if not (holds and name in self._tools and time.monotonic() - when < _FRESH):
            await self._list_tools()
        if name not in self._tools:
            close = difflib.get_close_matches(name, self._tools) or list(self._tools)[:50]
            known = ", ".join(close) or "none"
            raise LookupError(
                f"The MCP server `{self.name}` has no tool {name!r}. It has: {known}."
            )
        return self._tools[name]

    async def tools(self) -> list[dict[str, Any]]:
        await self._list_tools()
        if instructions := (await self._connect().opened()).instructions:
            self._host.show({"text/plain": f"The server says: {instructions[:4000]}"})
        return [content.in_brief(tool) for tool in self._tools.values()]

    async def tool(self, name: str) -> dict[str, Any]:
        return content.as_data(await self._find(str(name)))

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        hints = (await self._find(name)).annotations or types.ToolAnnotations()
        await self._host.permit(
            f"{self.name}.{name}",
            f"call the tool {name!r} of the MCP server `{self.name}`",
            read_only=hints.read_only_hint is True,
            risky=hints.destructive_hint is True,
        )
        send = self._fetch if hints.read_only_hint else self._send
        try:
            result = await send(repr(name), lambda client: client.call_tool(name, arguments))
        except LostError as error:
            unsure = f"It is not known whether {name!r} ran. The next use connects again."
            raise LostError(f"{error}\n{unsure}") from None
        if result.is_error:
            said = content.text_of(result.content, lambda bundle: None) or result.structured_content
            raise KernelAgentError(f"The tool {name!r} of `{self.name}` failed: {said}")
        return self._deliver(content.of_tool, result)

    async def resources(self) -> list[dict[str, Any]]:
        found = [*await self._list("resources"), *await self._list("resource_templates")]
        return [content.as_data(resource) for resource in found]

    async def read(self, uri: str) -> Any:
        result = await self._fetch(repr(uri), lambda client: client.read_resource(uri))
        return self._deliver(content.of_resource, result)

    async def prompts(self) -> list[dict[str, Any]]:
        return [content.as_data(prompt) for prompt in await self._list("prompts")]

    async def prompt(self, name: str, arguments: dict[str, Any]) -> str:
        texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in arguments.items()}
        result = await self._fetch(repr(name), lambda client: client.get_prompt(name, texts))
        return self._deliver(content.of_prompt, result)

    def _deliver(self, convert: Callable[[Any, content.Show], T], result: Any) -> T:
        shown: list[dict[str, Any]] = []
        value = convert(result, shown.append)
        if (size := len(json.dumps([value, shown]))) > (most := self._host.settings.max_bytes):
            raise ValueError(
                f"The MCP server `{self.name}` did its work, but its answer has {size:,} bytes, "
                f"past the {most:,} of plugins.mcp.max_bytes. Ask for less."
            )
        for bundle in shown:
            self._host.show(bundle)
        return value
