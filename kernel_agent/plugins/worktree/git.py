"""Run git for the host, in a repository whose hooks and settings any cell can write.

So git starts no program that the repository names, and runs in the kernel's sandbox besides.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernel_agent.processes import detached

_FIXED = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "",
    "core.alternateRefsCommand": "",
    "core.quotePath": "false",
    "commit.gpgSign": "false",
    "merge.verifySignatures": "false",
    "merge.autoStash": "false",
    "log.showSignature": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
    "status.submoduleSummary": "false",
    "diff.submodule": "short",
}
# These can't be switched off: without its filter, a file might be committed unencrypted.
_DRIVER = re.compile(r"(?:filter|merge|hook)\.(.*)\.(?:clean|smudge|process|driver|command)")
_LFS = ("git-lfs clean -- %f", "git-lfs smudge -- %f", "git-lfs filter-process")
_KEPT_VARIABLES = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_", "GIT_CEILING_", "GIT_EXEC_")


class GitError(RuntimeError):
    """git refused, or can't be run."""


class Git:
    """Runs git with settings that keep it from starting other programs. Its methods block."""

    def __init__(
        self, sandbox: Sequence[str], environment: Mapping[str, str], trusted: Sequence[str]
    ) -> None:
        if (program := shutil.which("git")) is None:
            raise GitError("git is not installed. Install it.")
        fixed = [part for key, value in _FIXED.items() for part in ("-c", f"{key}={value}")]
        self._command = [*sandbox, program, "--no-optional-locks", "--literal-pathspecs", *fixed]
        self._trusted = trusted
        self._environment = {
            name: value
            for name, value in environment.items()
            if not name.startswith("GIT_") or name.startswith(_KEPT_VARIABLES)
        } | {"GIT_ALLOW_PROTOCOL": "", "GIT_TERMINAL_PROMPT": "0", "LANGUAGE": "en"}

    def attempt(
        self, folder: Path, *arguments: str, stdin: bytes = b"", **variables: str
    ) -> tuple[int, str, str]:
        """Run git, and return its exit code, stdout and stderr."""
        done = subprocess.run(
            [*self._command, *arguments],
            cwd=folder,
            env=self._environment | variables,
            input=stdin,
            capture_output=True,
            restore_signals=False,  # A limit on file sizes would kill git, and leave its lock.
            **detached(),  # Ctrl-C must not leave a checkout half done.
        )
        stderr = done.stderr.decode(errors="replace").strip()
        return done.returncode, os.fsdecode(done.stdout).removesuffix("\n"), stderr

    def __call__(self, folder: Path, *arguments: str, stdin: bytes = b"", **variables: str) -> str:
        """Run git, and return its output. Raises GitError if it fails."""
        code, output, stderr = self.attempt(folder, *arguments, stdin=stdin, **variables)
        if code:
            raise GitError(f"git says: {stderr or output}")
        return output

    def maybe(self, folder: Path, *arguments: str) -> str | None:
        """Run git, and return its output, or None if it fails."""
        code, output, _ = self.attempt(folder, *arguments)
        return None if code else output

    def names(self, folder: Path, verb: str, *arguments: str) -> list[str]:
        """Run a git command that lists paths, and return them."""
        return [name for name in self(folder, verb, "-z", *arguments).split("\0") if name]

    def check_settings(self, folder: Path) -> None:
        """Refuse a checkout whose own settings would have git start a program."""
        listed = self(folder, "config", "--list", "--show-scope", "--includes", "-z").split("\0")
        for scope, entry in zip(listed[::2], listed[1::2], strict=False):
            key, _, value = entry.partition("\n")
            driver = _DRIVER.fullmatch(key)
            is_harmless = not value or value in _LFS or scope in ("system", "global", "command")
            if driver and not is_harmless and driver[1] not in self._trusted:
                raise PermissionError(
                    f"The repository's own git config has `{key}`, which starts a program, and a "
                    "cell could have written it. Nothing was done. Remove it or, if it is yours, "
                    f'add "{driver[1]}" to plugins.worktree.drivers.'
                )

    def identity(self, folder: Path) -> list[str]:
        """Options that give a commit an author, where git knows of none."""
        if self.maybe(folder, "var", "GIT_COMMITTER_IDENT") is not None:
            return []
        return ["-c", "user.name=kernel-agent", "-c", "user.email=kernel-agent@localhost"]
