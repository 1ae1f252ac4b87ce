"""Keep a record of each kernel on the gateway, and end those whose worker has died."""

import asyncio
import json
import logging
import uuid
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import quote

from websockets.exceptions import WebSocketException

from kernel_agent.config.settings import Settings
from kernel_agent.errors import KernelError
from kernel_agent.kernels import protocol
from kernel_agent.kernels.gateway import GatewayLink
from kernel_agent.kernels.gateway_api import GatewayApi
from kernel_agent.kernels.link import DisconnectMode
from kernel_agent.service.errors import StoreError
from kernel_agent.service.store import kernels
from kernel_agent.service.store.base import Row, RunStore

log = logging.getLogger(__name__)

_LABEL = "KERNEL_AGENT_LABEL"
_CLOCK_SKEW_SECONDS = 300
_LABEL_TIMEOUT = 30


class RecordedLink(GatewayLink):
    """A gateway link that records its kernel in the store, so that others can end it."""

    def __init__(self, settings: Settings, store: RunStore, worker: str) -> None:
        self._store, self._worker, self._record = store, worker, uuid.uuid4().hex
        env = settings.kernel.env | {_LABEL: self._record}
        super().__init__(settings.gateway, settings.kernel.model_copy(update={"env": env}))
        self._identified = False

    async def _find_or_start(self) -> None:
        if self.kernel_id is not None and await self._api.exists(self._path):
            return
        self.kernel_id, self._identified = None, False
        await self._store.do(kernels.record_start, self._record, self._worker, self.label)
        try:
            await super()._find_or_start()
        finally:
            if self.kernel_id is not None:
                await self._store.do(kernels.record_id, self._record, self.kernel_id)
                self._identified = True

    async def disconnect(self, how: DisconnectMode) -> None:
        await super().disconnect(how)
        if how == "close":
            is_gone = self._identified and self.kernel_id is None
            with suppress(StoreError):  # The record is cleared once this worker has gone.
                await self._store.do(kernels.forget if is_gone else kernels.disown, self._record)


class Orphans:
    """Ends the gateway's kernels that belong to dead workers."""

    def __init__(self, settings: Settings, store: RunStore) -> None:
        self._api, self._store = GatewayApi(settings.gateway), store
        self._start_timeout = settings.kernel.start_timeout
        self._labels: dict[str, str] = {}

    async def end(self, *, search: bool = False) -> None:
        """End the recorded orphans.

        With `search`, also look for kernels whose worker died before it learnt their ids.
        """
        orphans, recorded, now = await self._store.do(kernels.find_orphans, self._api.label)
        unnamed = [orphan for orphan in orphans if orphan["kernel"] is None]
        found = await self._search(unnamed, recorded) if unnamed and search else {}
        for orphan in orphans:
            if kernel_id := orphan["kernel"] or found.get(orphan["label"]):
                await self._api.request("DELETE", _path(kernel_id))
                if await self._api.exists(_path(kernel_id)):
                    continue
                log.info("Ended kernel %s, which had no worker", kernel_id)
            elif not search or now < orphan["asked"] + self._start_timeout:
                continue
            await self._store.do(kernels.forget, orphan["label"])

    async def _search(self, unnamed: list[Row], recorded: set[str]) -> dict[str, str]:
        """Kernel ids by label. Only a recent kernel that nobody is connected to is asked."""
        since = min(orphan["asked"] for orphan in unnamed) - _CLOCK_SKEW_SECONDS
        labels = {}
        with suppress(KernelError, ValueError, LookupError, TypeError):  # It may list none.
            for kernel in (await self._api.request("GET", "api/kernels")).json():
                is_recent = datetime.fromisoformat(kernel["last_activity"]).timestamp() >= since
                if is_recent and not kernel["connections"] and kernel["id"] not in recorded:
                    label = self._labels.get(kernel["id"]) or await self._label_of(kernel["id"])
                    labels[kernel["id"]] = label
        self._labels = labels
        return {label: kernel_id for kernel_id, label in labels.items()}

    async def _label_of(self, kernel_id: str) -> str:
        """Ask a kernel for the label in its environment. Returns "" if it does not answer."""
        request = protocol.execute_request("", {}, silent=True)
        asked = {"label": f"__import__('os').environ.get({_LABEL!r})"}
        request["content"]["user_expressions"] = asked
        channels = f"{_path(kernel_id)}/channels?session_id={uuid.uuid4().hex}"
        with suppress(KernelError, WebSocketException, TimeoutError, LookupError):
            async with (
                asyncio.timeout(_LABEL_TIMEOUT),
                await self._api.open_socket(channels, 60) as link,
            ):
                await link.send(json.dumps({**request, "channel": "shell"}))
                async for frame in link:
                    message: dict[str, Any] = json.loads(frame)
                    if message["header"]["msg_type"] == "execute_reply":
                        shown = message["content"]["user_expressions"]["label"]["data"]
                        return str(shown["text/plain"]).strip("'")
        return ""

    async def close(self) -> None:
        await self._api.aclose()


def _path(kernel_id: str) -> str:
    return f"api/kernels/{quote(kernel_id, safe='')}"
