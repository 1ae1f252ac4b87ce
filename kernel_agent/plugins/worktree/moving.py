"""Move the main checkout to another commit, and check that its files followed.

git goes on past a file that it can't write or remove, and may even report success.
"""

import os
from collections.abc import Iterable
from pathlib import PurePosixPath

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
    at_first = _differing(main, start, names)
    # git's status may pass a file that differs, as when only its line ends do.
    tracked = set(git.names(main.top, "ls-files"))
    unchanged = tracked.difference(git.names(main.top, "ls-files", "--modified"))
    if theirs := sorted((at_first - unchanged) | _staged_in_the_way(main, names)):
        raise GitError(
            f"The main checkout has local changes to {format_names(theirs)}, which would be "
            "overwritten. Commit or discard them"
        )
    code, _, stderr = git.attempt(main.top, *command, NO_OPTIONS="")
    differing = _differing(main, commit, names)
    # Any other file that differs was saved just now, or converted as git's settings ask.
    complaints = stderr.partition("unable to")[2]
    if not code and not any(name in complaints for name in differing):
        return
    not_gits = {
        name
        for name in differing
        if os.path.lexists(main.top / name) and f"write file {name}\n" not in f"{stderr}\n"
    }
    _put_back(main, target, start, names, names - not_gits)
    cause = f"git says: {stderr or f'it ended with code {code}'}"
    if changed := sorted(_differing(main, start, names) - at_first):
        raise GitError(
            f"{cause}\nThat left {format_names(changed)} changed. Unless the change is yours, "
            "`git restore FILE` mends each"
        )
    raise GitError(f"{cause}\nThe branch and the contents of its files are as they were")


def _staged_in_the_way(main: Repository, names: set[str]) -> set[str]:
    """The staged changes at, within or above these paths. git would drop some of them unasked."""
    options = ("--cached", "--name-only", "--no-renames", "--ignore-submodules=all", "HEAD", "--")
    folders = {str(folder) for name in names for folder in PurePosixPath(name).parents}
    return {
        name
        for name in main.git.names(main.top, "diff-index", *options)
        if name in names
        or name in folders
        or not names.isdisjoint(map(str, PurePosixPath(name).parents))
    }


def _put_back(main: Repository, target: str, commit: str, names: set[str], files: set[str]) -> None:
    """Return to a commit the branch, `names` in the index, and `files` on the disk."""
    git, top = main.git, main.top
    if main.head() != commit:
        git(top, "update-ref", f"refs/heads/{target}", commit)
    if names:
        from_stdin = ("--pathspec-from-file=-", "--pathspec-file-nul")
        git.attempt(top, "reset", "-q", commit, *from_stdin, stdin=_joined(names))
    changed = _differing(main, commit, files)
    if new := changed - _entries(main, commit).keys():
        git.attempt(top, "clean", "-qfx", "--", *new)
    git.attempt(top, "checkout-index", "-fu", "-z", "--stdin", stdin=_joined(changed - new))


def _differing(main: Repository, commit: str, names: set[str]) -> set[str]:
    """Those of these files that are not on the disk as they are in a commit."""
    git, top, entries = main.git, main.top, _entries(main, commit)
    # A sparse checkout leaves these off the disk.
    sparse = {line[2:] for line in git.names(top, "ls-files", "-t") if line[0] == "S"}
    wanted = (entries[name] for name in names & entries.keys() - sparse)
    # The real index may tell git not to look at a file.
    with main.scratch_index() as index:
        git(top, "update-index", "-z", "--index-info", stdin=_joined(wanted), GIT_INDEX_FILE=index)
        git.attempt(top, "update-index", "-q", "--refresh", GIT_INDEX_FILE=index)
        options = ("-z", "--name-only", "--ignore-submodules=all")
        found = git(top, "diff-files", *options, GIT_INDEX_FILE=index).split("\0")
    return {*filter(None, found), *(n for n in names - entries.keys() if _is_file(main, n))}


def _is_file(main: Repository, name: str) -> bool:
    """Whether a file or a link has exactly this name, even where the disk ignores case."""
    path = main.top / name
    if not os.path.islink(path) and not os.path.isfile(path):
        return False
    return path.parent.resolve() == path.parent and path.name in os.listdir(path.parent)


def _entries(main: Repository, commit: str) -> dict[str, str]:
    """The line of `git ls-tree` for each of a commit's files."""
    lines = main.git.names(main.top, "ls-tree", "-r", commit)
    return {line.partition("\t")[2]: line for line in lines}


def _joined(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\0" for line in lines))
