"""Undo and redo the merge or discard that ended a worktree. Both use the commits that it made."""

import os

from kernel_agent.plugins.worktree import moving
from kernel_agent.plugins.worktree.checkout import Checkout, Ending
from kernel_agent.plugins.worktree.git import GitError
from kernel_agent.plugins.worktree.locations import Location
from kernel_agent.plugins.worktree.repository import Repository, format_names


class Reversal:
    """Each method returns whether it did its job, and a clause on what it did or why not.

    A cause that the person can remove raises instead, so that they can try again.
    """

    def __init__(self, main: Repository, location: Location, ending: Ending) -> None:
        self._main, self._git, self._location, self._ending = main, main.git, location, ending

    def undo(self) -> tuple[bool, str]:
        main, ending = self._main, self._ending
        is_merged = ending.target is not None and self._is_merged()
        if is_merged and (why := self._why_it_stands()):
            return False, why
        self._check_place()
        done = ""
        if is_merged:
            self._check_branch()
            moving.back(main, str(ending.target), ending.old_head)
            done = f"{ending.target} is back at {ending.old_head[:12]}{self._changed()}; "
        try:
            self._reopen()
        except GitError as error:
            raise GitError(f"{done}{self._location.label} could not be made: {error}") from None
        return True, f"{done}the work is in {self._location.label} again, and so is the session"

    def redo(self) -> tuple[bool, str]:
        main, ending, location = self._main, self._ending, self._location
        if ending.target is not None and self._is_merged():
            return True, f"{ending.target} has it already"
        again = "`/worktree discard`" if ending.target is None else "`/worktree merge`"
        if not location.folder.is_dir():
            return False, f"{location.label} is gone. Its work is commit {ending.tip[:12]}"
        checkout = Checkout(main, location)
        if ending.target is not None and self._target_head() != ending.old_head:
            return False, f"{ending.target} has changed since the undo. {again} does it anew"
        if main.head(location.folder) not in (ending.old_tip, ending.tip) or not self._holds_tip():
            return False, f"{location.label} has changed since the undo. {again} does it anew"
        text = f"{location.label} is discarded"
        if ending.target is not None:
            self._check_branch()
            moving.forward(main, ending.target, ending.new_head)
            text = f"{ending.target} is at {ending.new_head[:12]} again{self._changed()}"
        self._git(location.folder, "reset", "-q", ending.tip)
        return True, f"{text}.{checkout.remove(ending.tip)}".rstrip(".")

    def _target_head(self) -> str | None:
        name = f"refs/heads/{self._ending.target}"
        return self._git.maybe(self._main.top, "rev-parse", "-q", "--verify", name)

    def _is_merged(self) -> bool:
        head = self._target_head()
        return head is not None and self._main.contains(head, self._ending.new_head)

    def _why_it_stands(self) -> str | None:
        """Moving the branch back must drop no later commit, and none that others may have."""
        ending, top = self._ending, self._main.top
        revert = f"git revert -m 1 {ending.new_head[:12]}"
        if ending.new_head == ending.tip:
            revert = f"git revert {ending.old_head[:12]}..{ending.tip[:12]}"
            # git can't revert a range that has a merge in it, as after a resolved conflict.
            if self._git(top, "rev-list", "--merges", f"{ending.old_head}..{ending.tip}"):
                ends = f"{ending.tip[:12]} {ending.old_head[:12]}"
                revert = f"git diff --binary {ends} | git apply --3way"
        if self._target_head() != ending.new_head:
            return f"{ending.target} has later commits. `{revert}` takes it back"
        if self._git(top, "for-each-ref", "--contains", ending.new_head, "refs/remotes"):
            return f"it has been pushed. `{revert}` takes it back"
        return None

    def _check_branch(self) -> None:
        if self._main.branch != (target := self._ending.target):
            raise ValueError(f"The main checkout has left {target}. Run `git switch {target}`.")

    def _check_place(self) -> None:
        """The worktree's folder and branch must be free, or still be its own."""
        main, location, ending = self._main, self._location, self._ending
        if location.folder.parent.is_symlink() or location.folder.is_symlink():
            raise ValueError(f"{location.label} is behind a link. Remove the link.")
        if os.path.lexists(location.folder):
            Checkout(main, location)  # Raises if the folder is something else now.
        tip = self._git.maybe(main.top, "rev-parse", "-q", "--verify", location.ref)
        if tip not in (None, ending.tip, ending.old_tip):
            raise ValueError(f"{location.branch} holds other work now. Merge or discard that.")

    def _reopen(self) -> None:
        """Have the worktree as it was, with the work uncommitted that the ending had committed."""
        location, ending, git = self._location, self._ending, self._git
        if not location.folder.exists():
            where = ("-B", location.branch, str(location.folder), ending.tip)
            git(self._main.top, "worktree", "add", "-q", *where)
            if location.inner.resolve() == location.inner:
                location.inner.mkdir(parents=True, exist_ok=True)
        if ending.old_index and self._main.head(location.folder) != ending.old_tip:
            git(location.folder, "reset", "-q", ending.old_tip)
            git.maybe(location.folder, "read-tree", ending.old_index)

    def _holds_tip(self) -> bool:
        """Whether the worktree's files are exactly those that the ending committed."""
        git, folder = self._git, self._location.folder
        with self._main.scratch_index() as index:
            git(folder, "read-tree", self._ending.tip, GIT_INDEX_FILE=index)
            git(folder, "add", "-A", GIT_INDEX_FILE=index)
            tree = git(folder, "write-tree", GIT_INDEX_FILE=index)
        return tree == git(folder, "rev-parse", f"{self._ending.tip}^{{tree}}")

    def _changed(self) -> str:
        ends = (self._ending.old_head, self._ending.new_head)
        names = self._git.names(self._main.top, "diff-tree", "-r", "--name-only", *ends)
        return f" ({format_names(names)})" if names else ""
