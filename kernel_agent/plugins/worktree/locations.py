"""Where worktrees are: within the workspace, so that the sandbox, effects and undo cover them."""

import os
import re
from pathlib import Path

FOLDER = ".worktrees"


def repository_top(workspace: Path) -> Path | None:
    return next((f for f in (workspace, *workspace.parents) if os.path.lexists(f / ".git")), None)


class Location:
    """The folder and branch of the worktree with a given name."""

    def __init__(self, workspace: Path, name: str) -> None:
        self.name, self.branch = name, f"agent-{name}"
        self.ref = f"refs/heads/{self.branch}"
        self.folder = workspace / FOLDER / name
        self.label = f"{FOLDER}/{name}"
        self.inner = self.folder / workspace.relative_to(repository_top(workspace) or workspace)
        """The worktree's copy of the workspace, which may be a subfolder of the repository."""


def find(workspace: Path, name: object) -> Location | None:
    """The worktree of this name, if it exists.

    The name may come from a stranger's notebook, and the folders from a cell, so both are checked.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,60}", name):
        return None
    location = Location(workspace, name)
    is_real = os.path.realpath(location.inner) == str(location.inner)
    return location if is_real and os.path.isfile(location.folder / ".git") else None


def existing(workspace: Path) -> list[Location]:
    parent = workspace / FOLDER
    names = sorted(os.listdir(parent)) if parent.is_dir() else []
    return [location for name in names if (location := find(workspace, name))]
