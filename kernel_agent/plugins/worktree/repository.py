"""The main checkout, and the making of worktrees in it."""

import itertools
import os
import re
import tempfile
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kernel_agent.plugins.worktree.git import Git, GitError
from kernel_agent.plugins.worktree.locations import FOLDER, Location, repository_top


def slug(text: str) -> str:
    """A few words that are fit for a branch and a folder. Empty if there are none."""
    plain = unicodedata.normalize("NFKD", text[:500]).encode("ascii", "ignore").decode()
    return "-".join(re.findall(r"[a-z0-9]+", plain.lower())[:5])[:40].strip("-")


def format_names(names: Sequence[str]) -> str:
    shown = ", ".join(name if name.isprintable() else ascii(name) for name in names[:8])
    return shown + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")


class Repository:
    """The git repository that holds the workspace."""

    def __init__(self, git: Git, workspace: Path) -> None:
        self.git, self.workspace = git, workspace
        code, top, stderr = git.attempt(workspace, "rev-parse", "--show-toplevel")
        if code and "not a git repository" in stderr:
            raise LookupError(
                f"{workspace} is not in a git repository. Run `git init`, and make a commit."
            )
        if code:
            raise GitError(f"git says: {stderr}")
        self.top = Path(top).resolve()
        if self.top != repository_top(workspace):
            raise GitError(f"git's core.worktree points at {self.top}. Unset it.")
        git.check_settings(self.top)

    @property
    def branch(self) -> str | None:
        """The main checkout's branch, or None if HEAD is detached."""
        name = self.git.maybe(self.top, "symbolic-ref", "-q", "HEAD")
        return name and name.removeprefix("refs/heads/")

    def head(self, folder: Path | None = None) -> str:
        commit = self.git.maybe(folder or self.top, "rev-parse", "-q", "--verify", "HEAD^{commit}")
        if commit is None:
            raise LookupError("The repository has no commit yet. Make one first.")
        return commit

    def contains(self, commit: str, other: str) -> bool:
        """Whether `other` is `commit` or one of its ancestors."""
        return self.git.maybe(self.top, "merge-base", "--is-ancestor", other, commit) is not None

    def changes(self, folder: Path) -> list[str]:
        """Each uncommitted file, as two letters of status, a space and its path."""
        options = ("--porcelain", "--no-renames", "-unormal", "--ignore-submodules=dirty")
        return self.git.names(folder, "status", *options)

    @contextmanager
    def scratch_index(self) -> Iterator[str]:
        """A path for GIT_INDEX_FILE, so that the real index stays as it is."""
        with tempfile.TemporaryDirectory() as scratch:
            yield os.path.join(scratch, "index")

    def _free_location(self, wanted: str) -> Location:
        """`wanted`, with a number if it is taken as a folder or as a branch."""
        branches = self.git(self.top, "for-each-ref", "--format=%(refname)", "refs/heads")
        taken = {ref.split("/")[2].lower() for ref in branches.splitlines()}
        names = itertools.chain([wanted], (f"{wanted}-{n}" for n in itertools.count(2)))
        locations = (Location(self.workspace, name) for name in names)
        return next(p for p in locations if p.branch not in taken and not os.path.lexists(p.folder))

    def add(self, wanted: str) -> Location:
        head, parent = self.head(), self.workspace / FOLDER
        if parent.is_symlink() or parent.is_file():
            raise ValueError(f"{parent} is a link or a file. Move it, so worktrees can go there.")
        parent.mkdir(exist_ok=True)
        if not os.path.lexists(parent / ".gitignore"):
            with (parent / ".gitignore").open("x", encoding="utf-8") as file:
                file.write("*\n")
        location = self._free_location(wanted)
        self.git(
            self.top, "worktree", "add", "-q", "-b", location.branch, str(location.folder), head
        )
        if location.inner.resolve() == location.inner:
            location.inner.mkdir(parents=True, exist_ok=True)  # It may hold no tracked file.
        return location
