"""One worktree: show its work, and end it by a merge or a discard that drops nothing."""

import os
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from kernel_agent.plugins.worktree import moving
from kernel_agent.plugins.worktree.git import GitError
from kernel_agent.plugins.worktree.locations import Location
from kernel_agent.plugins.worktree.repository import Repository, format_names

_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"}
_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules=dirty")
_MAX_DIFF = 200_000


@dataclass(frozen=True)
class Ending:
    """What a merge or a discard did, so that it can be undone and redone."""

    worktree: str
    old_tip: str
    old_index: str | None
    """The tree that was staged. None during a git merge, whose state can't be brought back."""
    tip: str
    """The worktree's head once all its work was committed."""
    target: str | None = None
    """The branch that moved from `old_head` to `new_head`, if one did."""
    old_head: str = ""
    new_head: str = ""


class Checkout:
    """The git operations on one worktree."""

    def __init__(self, repository: Repository, location: Location) -> None:
        self._main, self._location = repository, location
        self._git, self._folder = git, folder = repository.git, location.folder
        # Were the link broken or redirected, we would commit another checkout's files.
        where = ("rev-parse", "--path-format=absolute", "--git-common-dir")
        found = (git.maybe(folder, *where, "--show-toplevel", "--git-dir") or "\n\n").split("\n")
        common, own = Path(git(repository.top, *where)), Path(found[-1])
        if [*map(Path, found[:2]), own.parent] != [common, folder, common / "worktrees"]:
            raise GitError(
                f"{location.label} is no longer a worktree of this repository, "
                f"and is left as it is. Try `git worktree repair {location.label}`, "
                "or leave it."
            )
        git.check_settings(folder)

    def diff(self, *, stat: bool) -> str:
        git, folder = self._git, self._folder
        base = git(folder, "merge-base", self._main.head(), "HEAD")
        options = (*_DIFF, "--stat") if stat else _DIFF
        parts = [git(folder, "diff", *options, base, "--")]
        others = git.names(folder, "ls-files", "--others", "--exclude-standard")
        if new := [name for name in others if not name.endswith("/")]:
            with self._main.scratch_index() as index:
                stdin = os.fsencode("\0".join(new))
                from_stdin = ("--pathspec-from-file=-", "--pathspec-file-nul")
                git(folder, "add", "-N", *from_stdin, stdin=stdin, GIT_INDEX_FILE=index)
                parts.append(git(folder, "diff", *options, GIT_INDEX_FILE=index))
        text = os.fsencode("\n".join(filter(None, parts))).decode(errors="replace")
        if len(text) > _MAX_DIFF:
            return f"{text[:_MAX_DIFF]}\n[Cut here. For all of it, run: git diff {base[:12]}]"
        return text or "No changes."

    def merge(self, base: str | None, message: str) -> tuple[Ending, str]:
        """Commit the work, bring it into the main checkout, and remove the worktree."""
        git, main, location = self._git, self._main, self._location
        target = main.branch
        if target is None or base not in (None, target):
            raise ValueError(
                f"The main checkout is on {target or 'no branch'}, so nothing was merged. "
                f"Run `git switch {base or '-c NAME'}` there, and merge again."
            )
        if conflicted := git.names(self._folder, "diff", "--name-only", "--diff-filter=U"):
            raise ValueError(
                f"The worktree has conflicts in {format_names(conflicted)}. Resolve them, "
                "`git add` them, and merge again."
            )
        ending = self._commit(message)
        tip, head = ending.tip, main.head()
        if main.contains(head, tip):
            return ending, f"There was nothing to merge into {target}.{self.remove(tip)}"
        result = tip if main.contains(tip, head) else self._merge_commit(head, tip, target)
        changed = git.names(main.top, "diff-tree", "-r", "--name-only", head, result)
        if outside := [n for n in changed if not (main.top / n).is_relative_to(main.workspace)]:
            raise PermissionError(
                f"The work changes {format_names(outside)}, outside the workspace, so nothing was "
                f"merged. It is committed, and the person can run `git merge {tip[:12]}`."
            )
        try:
            moving.forward(main, target, result)
        except GitError as error:
            raise ValueError(
                f"Nothing was merged, and the work is committed in {location.label}. "
                f"Merge again once the person has dealt with this. {error}."
            ) from None
        return replace(ending, target=target, old_head=head, new_head=result), (
            f"Merged {location.branch} into {target}, which was at {head[:12]}: "
            f"{format_names(changed) or 'no file changed'}.{self.remove(tip)}"
        )

    def _merge_commit(self, head: str, tip: str, target: str) -> str:
        """Make the merge commit without touching either checkout."""
        git, top, location = self._git, self._main.top, self._location
        options = ("--write-tree", "--name-only", "--no-messages", "-z")
        code, output, stderr = git.attempt(top, "merge-tree", *options, head, tip)
        tree, *conflicts = output.rstrip("\0").split("\0")
        if code == 1 and tree:
            raise ValueError(
                f"{location.branch} conflicts with {target} in {format_names(conflicts)}. "
                f"Nothing was merged, and both sides are whole. In {location.label}, "
                f"run `git merge {head[:12]}`, resolve the conflicts, `git add` the files, "
                "and merge again."
            )
        if code:
            raise GitError(
                f"{target} has moved on, and git could not join the two (that takes git 2.38). "
                f"In {location.label}, run `git merge {head[:12]}`, then merge again.\n{stderr}"
            )
        parents, message = ("-p", head, "-p", tip), f"Merge branch '{location.branch}'"
        return git(top, *git.identity(top), "commit-tree", *parents, "-m", message, tree)

    def discard(self) -> tuple[Ending, str]:
        main = self._main
        ending = self._commit(f"Keep the discarded work of {self._location.name}")
        tip, label = ending.tip, self._location.label
        if main.contains(main.head(), tip):
            return ending, f"Discarded {label}, which had no changes.{self.remove(tip)}"
        kept = "discarded-" + self._location.name
        if self._git.maybe(main.top, "branch", kept, tip) is None:
            self._git(main.top, "branch", kept := f"{kept}-{tip[:12]}", tip)
        return ending, (
            f"Discarded {label}. Its work is kept: "
            f"`git merge {kept}` brings it back, "
            f"and `git branch -D {kept}` drops it for good.{self.remove(tip)}"
        )

    def _commit(self, message: str) -> Ending:
        """Commit all that is uncommitted."""
        git, folder = self._git, self._folder
        changes = self._main.changes(folder)
        is_merging = git.maybe(folder, "rev-parse", "-q", "--verify", "MERGE_HEAD") is not None
        old_tip = self._main.head(folder)
        old_index = None if is_merging else git.maybe(folder, "write-tree")
        commit = (*git.identity(folder), "commit", "-q", "--allow-empty", "-F", "-")
        stdin = message.replace("\0", "").encode(errors="replace")
        states = {change[:2] for change in changes}
        has_conflicts = any("U" in state or state in ("AA", "DD") for state in states)
        if not has_conflicts and any(s[0] in "AMT" and s[1] != " " for s in states):
            git(folder, *commit, stdin=stdin)  # A staged version that no file holds.
        if changes or is_merging:
            git(folder, "add", "-A")
            git(folder, *commit, stdin=stdin)
        return Ending(self._location.name, old_tip, old_index, self._main.head(folder))

    def _uncommittable(self) -> list[str]:
        """Files that git ignores, or has been told not to look at."""
        git, folder = self._git, self._folder
        ignored = git.names(folder, "ls-files", "-oi", "--exclude-standard")
        marked = [entry for entry in git.names(folder, "ls-files", "-v") if entry[0] != "H"]
        unseen = [entry[2:] for entry in marked if os.path.lexists(folder / entry[2:])]
        return [n for n in ignored if _CACHES.isdisjoint(PurePosixPath(n).parts)] + unseen

    def remove(self, tip: str) -> str:
        """Remove the worktree and its branch. Returns a sentence if the folder has to stay."""
        git, top, location = self._git, self._main.top, self._location
        if left := self._uncommittable():
            why = f"holds files that git ignores: {format_names(left)}"
        else:
            # Without --force it refuses if a file was written meanwhile, or a repository is inside.
            strict = ("-c", "status.showUntrackedFiles=normal")
            code, _, stderr = git.attempt(top, *strict, "worktree", "remove", str(location.folder))
            why = f"can't be removed safely ({stderr})" if code else ""
        if why:
            return (
                f" {location.label} stays, as it {why}. "
                f"`git worktree remove --force {location.label}` deletes it."
            )
        if self._main.contains(tip, location.ref):
            git.maybe(top, "branch", "-D", location.branch)
        return ""
