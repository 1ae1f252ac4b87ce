"""Paths as the browser names them, which never lead out of the server's root."""

from pathlib import Path, PurePosixPath
from typing import Any

from kernel_agent.errors import ConfigError


class ServerRoot:
    """Converts between the browser's paths and files under the server's root folder."""

    def __init__(self, contents: Any, fallback: str) -> None:
        self.path = Path(getattr(contents, "root_dir", None) or fallback).resolve()
        self._contents = contents

    def _join(self, name: str) -> Path:
        parts = PurePosixPath(name.strip("/")).parts
        hidden = any(part.startswith(".") for part in parts) and not self._contents.allow_hidden
        if hidden or ".." in parts or "\0" in name:
            raise self._refusal(name)
        return self.path.joinpath(*parts).resolve()

    def _refusal(self, name: str) -> ConfigError:
        return ConfigError(f"{name!r} is not among this server's files. Choose one that is.")

    def file(self, name: str) -> Path:
        path = self._join(name)
        if not self.contains(path) or not path.is_file():
            raise self._refusal(name)
        return path

    def folder(self, name: str) -> Path:
        """The named folder, or the root if that is missing or is a link to a place outside."""
        path = self._join(name)
        return path if self.contains(path) and path.is_dir() else self.path

    def contains(self, path: Path) -> bool:
        """Whether the browser can reach the path."""
        path = path.resolve()
        if not path.is_relative_to(self.path):
            return False
        parts = path.relative_to(self.path).parts
        return self._contents.allow_hidden or not any(part.startswith(".") for part in parts)

    def name(self, path: Path) -> str:
        """The path as the browser names it."""
        if not self.contains(path):
            raise self._refusal(path.name)
        return "/".join(path.resolve().relative_to(self.path).parts)
