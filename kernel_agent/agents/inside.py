"""The sandbox's end within its kernel, which is sent this file's text with each request.

What it is to do travels as the request's metadata, so the kernel's history holds none of it.
"""

from __future__ import annotations

import ast
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import IO, Any

_KEPT = 500_000
"""Bytes from the end of each stream. As JSON, both must fit in a gateway's 10 MB message."""
_NONE_IF_NOT_FOUND = ("search", "match", "fullmatch", "get", "getenv", "which")


def serve(shell: Any, job: dict[str, Any]) -> None:
    """Call the function that the job names, and send back its result or its error."""
    try:
        answer = {"result": globals()[job["function"]](shell, **job["arguments"])}
    except (Exception, SystemExit) as error:
        answer = {"error": f"{type(error).__name__}: {error}"[:2000].removesuffix(": ")}
    shell.payload_manager.write_payload({"source": "sandbox", **answer})


def enter(shell: Any, folder: str | None) -> str:
    folder = folder or tempfile.mkdtemp(prefix="kernel-agent-task-")
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    return folder


def remove(shell: Any, folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def run(shell: Any, code: str, variables: dict[str, Any] | None, judged: bool) -> bool | str:
    """Run code, and return whether it passed.

    If `judged`, and the last value is no verdict, this returns the name of that value's type.
    """
    names = shell.user_ns if variables is None else {**shell.user_ns, **variables}
    module = ast.parse(shell.transform_cell(code), "<task>")
    last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
    try:
        exec(compile(module, "<task>", "exec", dont_inherit=True), names)
        if not isinstance(last, ast.Expr):
            return True
        value = eval(compile(ast.Expression(last.value), "<task>", "eval"), names)
    except SystemExit as ending:
        if ending.code:
            raise
        return True
    if type(value).__name__ in ("bool", "bool_"):
        return bool(value)
    return _verdict(shell, last.value, value) if judged else True


def _verdict(shell: Any, line: ast.expr, value: Any) -> bool | str:
    """Whether a check's last value means success, or its type's name if it can't say."""
    called = ast.unparse(line.func) if isinstance(line, ast.Call) else None
    if called == "get_ipython().system":
        return not shell.user_ns.get("_exit_code")
    if value is None:
        # From `assert_equal(...)` or `test()` it means that nothing was raised.
        return called is not None and called.rpartition(".")[2] not in _NONE_IF_NOT_FOUND
    if isinstance(value, subprocess.CompletedProcess):
        return not value.returncode
    if isinstance(value, (str, bytes, list, tuple, set, dict, re.Match)):
        return bool(value)
    # 0 is good from `os.system` and bad from `count`, and a table has no one truth.
    return type(value).__name__


def execute(
    shell: Any,
    command: str | list[str],
    folder: str,
    env: dict[str, str | None],
    input: str,
    timeout: float,
) -> dict[str, Any]:
    """Run a command, and end it with its children if it passes the timeout."""
    variables = {name: value for name, value in {**os.environ, **env}.items() if value is not None}
    # Files, unlike pipes, don't wait for a child that was left running.
    scratch = tempfile.TemporaryFile
    with scratch() as given, scratch() as out, scratch() as err:
        given.write(input.encode("utf-8", "replace"))
        given.seek(0)
        try:
            process = subprocess.Popen(
                command,
                shell=isinstance(command, str),
                cwd=folder,
                env=variables,
                stdin=given,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        except OSError as error:
            return {"exit_code": 127, "stdout": "", "stderr": str(error), "timed_out": False}
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout)
        finally:
            if timed_out := process.poll() is None:
                _end(process)
        streams = {"stdout": _tail(out), "stderr": _tail(err)}
    return {"exit_code": process.returncode, "timed_out": timed_out, **streams}


def _end(process: subprocess.Popen[bytes]) -> None:
    if sys.platform != "win32":
        # A harness ends its own tools, which may be in other groups, if it is given the time.
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(3)
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _KEPT))
    return file.read(_KEPT).decode("utf-8", "replace")
