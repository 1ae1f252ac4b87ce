"""List and download a Hugging Face repository's files, resuming where an earlier try stopped.

The hub's own client starts an interrupted download afresh, and cannot be cancelled.
"""

import asyncio
import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self
from urllib.parse import quote

import httpx

from kernel_agent.errors import ModelError

_ATTEMPTS = 4


class DownloadError(ModelError):
    """The hub gave no file. The message is the cause alone."""


class UnavailableError(DownloadError):
    """The hub answers, but not with this model, so trying again will not help."""


@dataclass(frozen=True)
class RemoteFile:
    """A file in a repository on the hub."""

    repository: str
    name: str
    size: int
    sha256: str | None

    def partial(self, folder: Path) -> Path:
        """Return the path of the unfinished download, which differs for each version."""
        version = hashlib.sha256(f"{self.size} {self.sha256}".encode()).hexdigest()[:12]
        return folder / f"{self.name}.{version}.part"

    def bytes_in(self, folder: Path) -> int:
        paths = (folder / self.name, self.partial(folder))
        return next((path.stat().st_size for path in paths if path.exists()), 0)


class Hub:
    """The hub that `HF_ENDPOINT`, `HF_TOKEN` and `HF_HUB_OFFLINE` describe."""

    def __init__(self) -> None:
        token = os.environ.get("HF_TOKEN", "").strip()
        self._client = httpx.AsyncClient(
            base_url=os.environ.get("HF_ENDPOINT") or "https://huggingface.co",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            follow_redirects=True,
            timeout=httpx.Timeout(float(os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT", 60)), connect=10),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def files(self, repository: str) -> list[RemoteFile]:
        """The files at the top of the repository."""
        if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
            raise DownloadError("HF_HUB_OFFLINE is set")
        try:
            response = await self._client.get(f"/api/models/{repository}/tree/main")
            self._check(response)
            return [
                RemoteFile(repository, row["path"], row["size"], row.get("lfs", {}).get("oid"))
                for row in response.json()
                if row["type"] == "file" and _is_plain_name(row["path"])
            ]
        except httpx.RequestError as error:
            raise self._unreachable(error) from error
        except (ValueError, KeyError, TypeError) as error:
            raise DownloadError(f"{self._client.base_url.host} sent no list of files") from error

    async def download(self, file: RemoteFile, folder: Path, report: Callable[[int], None]) -> None:
        """Put the whole, checked file in `folder`. `report` gets the bytes received so far."""
        if (folder / file.name).exists():
            return
        partial = file.partial(folder)
        partial.touch()
        failures = 0
        while (before := partial.stat().st_size) < file.size:
            try:
                await self._append(file, partial, report)
                failure = DownloadError(f"{file.name} ended early")
            except httpx.RequestError as error:
                failure = self._unreachable(error)
            if partial.stat().st_size <= before:
                if (failures := failures + 1) == _ATTEMPTS:
                    raise failure
                await asyncio.sleep(failures / 2)
        if before != file.size or (file.sha256 and await _sha256(partial) != file.sha256):
            partial.unlink()
            raise DownloadError(f"{file.name} arrived damaged")
        partial.replace(folder / file.name)

    async def _append(self, file: RemoteFile, partial: Path, report: Callable[[int], None]) -> None:
        url = f"/{file.repository}/resolve/main/{quote(file.name)}"
        headers = {"Accept-Encoding": "identity"}
        if start := partial.stat().st_size:
            headers["Range"] = f"bytes={start}-"
        async with self._client.stream("GET", url, headers=headers) as response:
            self._check(response)
            with partial.open("ab" if response.status_code == 206 else "wb") as target:
                async for data in response.aiter_bytes():
                    target.write(data)
                    report(target.tell())

    def _check(self, response: httpx.Response) -> None:
        if not response.is_success:
            kind = UnavailableError if response.status_code in (401, 403, 404) else DownloadError
            raise kind(f"{response.url.host} answered {response.status_code}")

    def _unreachable(self, error: httpx.RequestError) -> DownloadError:
        cause = str(error) or type(error).__name__
        return DownloadError(f"no connection to {self._client.base_url.host}: {cause}")


def _is_plain_name(name: str) -> bool:
    return PurePosixPath(name).name == name and not any(mark in name for mark in "\\:")


async def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as source:
        while data := await asyncio.to_thread(source.read, 2**24):
            digest.update(data)
    return digest.hexdigest()
