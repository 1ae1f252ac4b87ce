"""Move the main checkout to another commit, and check that its files followed.

git goes on past a file that it can't write or remove, and may even report success.
"""

import os
from collections.abc import Collection

from kernel_agent.plugins.worktree.git import GitError
from kernel_agent.plugins.worktree.repository import Repository, format_names


def forward(main: Repository, target: str, commit: str) -> None:
    """Fast-forward the main checkout, which is on the branch `target`."""
    no_options = f"--config-env=branch.{target}.mergeOptions=NO_OPTIONS"
    merge = ("merge", "-q", "--ff-only", "--no-overwrite-ignore", commit)
    _move(main, target, commit, (no_options, *merge))


def back(main: Repository, target: str, commit: str) -> None:
    """Set the branch back. Unlike a reset, this keeps what the person has staged."""
    _move(main, target, commit, ("checkout", "-q", "--no-overwrite-ignore", "-B", target, commit))


def _move(main: Repository, target: str, commit: str, command: tuple[str, ...]) -> None:
    """If this fails, it puts back what git had changed, and raises GitError."""
    git, start = main.git, main.head()
    names = set(git.names(main.top, "diff-tree", "-r", "--name-only", start, commit))
    # The others hold the person's changes, which git leaves alone.
    names -= _differing(main, start, names)
    code, _, stderr = git.attempt(main.top, *command, NO_OPTIONS="")
    # A file that differs without any complaint was converted by git, as its settings ask.
    if not code and not (_differing(main, commit, names) and stderr):
        return
    cause = f"git says: {stderr or f'it ended with code {code}'}"
    if damaged := sorted(_put_back(main, target, start, names)):
        raise GitError(
            f"{cause}\nThat left {format_names(damaged)} changed. Both versions are in git, and "
            f"`git restore --source={start[:12]} --staged --worktree FILE` mends each"
        )
    raise GitError(f"{cause}\nThe main checkout is as it was")


def _put_back(main: Repository, target: str, commit: str, names: set[str]) -> set[str]:
    """Return the branch and these files to a commit. Returns the files that still differ."""
    git, top = main.git, main.top
    if main.head() != commit:
        git(top, "update-ref", f"refs/heads/{target}", commit)
    if names:
        from_stdin = ("--pathspec-from-file=-", "--pathspec-file-nul")
        git.attempt(top, "reset", "-q", commit, *from_stdin, stdin=_joined(names))
    if not (changed := _differing(main, commit, names)):
        return changed
    if new := changed - _files_of(main, commit):
        git.attempt(top, "clean", "-qfx", "--", *new)
    git.attempt(top, "checkout-index", "-fu", "-z", "--stdin", stdin=_joined(changed - new))
    return _differing(main, commit, names)


def _differing(main: Repository, commit: str, names: set[str]) -> set[str]:
    """Those of these files that are not as in a commit, on the disk or in the index."""
    options = ("--name-only", "--no-renames", "--no-ext-diff", "--ignore-submodules=all", commit)
    found = {
        name
        for staged in ((), ("--cached",))
        for name in main.git.names(main.top, "diff", *staged, *options, "--")
    }
    absent = names - _files_of(main, commit)
    return (found & names) | {name for name in absent if _is_file(main, name)}


def _is_file(main: Repository, name: str) -> bool:
    """Whether a file or a link has exactly this name, even where the disk ignores case."""
    path = main.top / name
    if not os.path.islink(path) and not os.path.isfile(path):
        return False
    return path.parent.resolve() == path.parent and path.name in os.listdir(path.parent)


def _files_of(main: Repository, commit: str) -> set[str]:
    return set(main.git.names(main.top, "ls-tree", "-r", "--name-only", commit))


def _joined(names: Collection[str]) -> bytes:
    return os.fsencode("".join(f"{name}\0" for name in names))
