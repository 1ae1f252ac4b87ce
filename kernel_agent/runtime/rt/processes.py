"""Run commands, with no terminal and nothing on their standard input."""

from __future__ import annotations

import codecs
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..system import signal_group
from .results import Text
from .textfiles import StrPath


@dataclass(repr=False)
class Completed:
    """The exit code and the output of a command that has finished."""

    returncode: int
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.returncode == 0

    def __repr__(self) -> str:
        parts = [self.stdout.rstrip(), self.stderr.rstrip()]
        if self.returncode or not any(parts):
            parts.append(f"[exit code {self.returncode}]")
        return "\n".join(filter(None, parts))


@contextmanager
def spawn(command: str | Sequence[StrPath], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command in a session of its own. An interrupt or an error ends all of it."""
    shell = isinstance(command, str)
    options.setdefault("stdin", subprocess.DEVNULL)
    process = subprocess.Popen(
        command,
        shell=shell,
        executable=shutil.which("bash") if shell and os.name == "posix" else None,
        stdout=subprocess.PIPE,
        start_new_session=True,
        **options,
    )
    with process:
        try:
            yield process
        except BaseException:
            signal_group(process.pid, "SIGKILL")
            process.wait()  # After an interrupt, Popen itself waits only a moment.
            raise


def stream_command(command: str) -> int:
    """Run a shell command, printing its output as it comes. Returns the exit code."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    with spawn(command, stderr=subprocess.STDOUT) as process:
        assert process.stdout is not None
        while chunk := os.read(process.stdout.fileno(), 65536):
            sys.stdout.write(decoder.decode(chunk))
        return process.wait()


def run(
    command: str | Sequence[StrPath],
    *,
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    input: str | None = None,
    timeout: float | None = None,
    check: bool = False,
) -> Completed:
    """Run a shell command, or a list of arguments. The result has returncode, stdout and stderr.

    `env` adds to the environment. With `check`, a command that fails raises RuntimeError.
    """
    with spawn(
        command,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL if input is None else subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        out, err = process.communicate(None if input is None else input.encode(), timeout)
    return finished(process.returncode, out, err, check)


def finished(returncode: int, out: bytes, err: bytes, check: bool) -> Completed:
    """Make the result of a command. With `check`, raise if the command failed."""
    done = Completed(returncode, out.decode(errors="replace"), err.decode(errors="replace"))
    if check and not done.ok:
        raise RuntimeError(f"The command failed:\n{done!r}")
    return done


def cd(path: StrPath) -> Text:
    """Change the working folder, for this cell and later ones."""
    os.chdir(os.path.expanduser(path))
    return Text(os.getcwd())
