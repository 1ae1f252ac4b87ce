"""Where worktrees are: within the workspace, so that the sandbox, effects and undo cover them."""

import os
import re
from pathlib import Path

FOLDER = ".worktrees"


def repository_top(workspace: Path) -> Path | None:
    return next((f for f in (workspace, *workspace.parents) if os.path.lexists(f / ".git")), None)


class Place:
    def __init__(self, workspace: Path, name: str) -> None:
        self.name, self.branch = name, f"agent-{name}"
        self.folder = workspace / FOLDER / name
        self.label = f"{FOLDER}/{name}"
        self.inner = self.folder / workspace.relative_to(repository_top(workspace) or workspace)
        """The workspace's twin, which is below `folder` if the workspace is below the top."""


def find(workspace: Path, name: object) -> Place | None:
    """The name may be from a stranger's notebook, and the folders from a cell."""
    if not isinstance(name, str) or not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,60}", name):
        return None
    place = Place(workspace, name)
    is_real = os.path.realpath(place.inner) == str(place.inner)
    return place if is_real and os.path.isfile(place.folder / ".git") else None


def existing(workspace: Path) -> list[Place]:
    shelf = workspace / FOLDER
    names = sorted(os.listdir(shelf)) if shelf.is_dir() else []
    return [place for name in names if (place := find(workspace, name))]
