"""Ask git about a folder, changing nothing."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path


def output(*arguments: str, cwd: str = ".") -> bytes | None:
    """Run git and return its output, or None outside a repository, without git, or on failure."""
    folder = Path(cwd).resolve()
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return None
    # A repository's own settings can name a program for git to run as its monitor.
    options = ("--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=")
    try:
        done = subprocess.run(
            ["git", *options, *arguments], cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError:
        return None
    return done.stdout if done.returncode == 0 or (done.returncode == 1 and done.stdout) else None


def names(listing: bytes) -> list[str]:
    """Split the output of a `-z` command into file names."""
    return [os.fsdecode(name) for name in listing.split(b"\0") if name]
