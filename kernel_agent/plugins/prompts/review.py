"""Work out what `review` is asked to look at, and the commands that show it."""

import asyncio
import re
import shlex
import subprocess

from kernel_agent.plugin import Host

_PULL_REQUEST = re.compile(r"(?:#|pr\s*#?)(\d+)|(\d{1,6})|(https://[\w./-]+/pull/\d+)\S*", re.I)
_USAGE = "Name a commit, a branch, a range or a pull request, or nothing for uncommitted changes."


async def describe(target: str, host: Host) -> str:
    """Name the changes that `target` stands for, with the command that shows them."""

    async def git(*arguments: str) -> str | None:
        command = ["git", "-c", "core.fsmonitor=", *arguments]
        try:
            done = await asyncio.to_thread(
                subprocess.run, command, cwd=host.cwd, capture_output=True, stdin=subprocess.DEVNULL
            )
        except OSError:
            raise LookupError("git is not installed. Install it.") from None
        return None if done.returncode else done.stdout.decode(errors="replace").strip()

    if found := _PULL_REQUEST.fullmatch(target):
        number = next(filter(None, found.groups()))
        return f"pull request {number} (`gh pr view {number}` and `gh pr diff {number}`)"
    if target.startswith("-"):
        raise ValueError(_USAGE)
    uncommitted, name = "the uncommitted changes (`rt.diff()`)", shlex.quote(target)
    if host.kernel_is_remote:  # Its repository is not ours to look into.
        return f"{name}, a commit, branch or range in git" if target else uncommitted
    if await git("rev-parse", "--git-dir") is None:
        raise LookupError(f"{host.cwd} is not in a git repository.")
    if not target:
        return uncommitted
    if await git("rev-parse", target, "--") is None:
        raise LookupError(f"git knows no `{target}`. {_USAGE}")
    if ".." in target:
        return f"the range {name} (`git diff {name}`)"
    reference = await git("rev-parse", "--symbolic-full-name", target) or ""
    if target == "HEAD" or not reference.startswith(("refs/heads/", "refs/remotes/")):
        return f"the commit {name} (`git show {name}`)"
    default_branches = [
        await git("rev-parse", "--abbrev-ref", t) for t in ("origin/HEAD", "main", "master")
    ]
    base = next(filter(None, default_branches), "HEAD")
    if target in default_branches:  # As in `review main`, from a branch that is to go into it.
        base, target = target, "HEAD"
    span = shlex.quote(f"{base}...{target}")
    return f"the branch {shlex.quote(target)} against {shlex.quote(base)} (`git diff {span}`)"
