"""A shell that keeps its state. Each call is a new bash, given the state that the last one left.

So a command that exits, hangs or is interrupted loses only its own changes.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import threading

from .processes import Completed, finished, spawn

# Runs before each command. It loads the saved state, and on exit writes the folder and the new
# state to a pipe, each followed by a zero byte.
_KEEP_STATE = r"""
exec </dev/null
_rt_given=$(compgen -e)
{ eval %(state)s; } 2>/dev/null
_rt_keep() {
    set +eux
    local IFS=$' \t\n' _rt_name
    printf '%%s\0' "$PWD"
    for _rt_name in $_rt_given; do [ -n "${!_rt_name+set}" ] || echo "unset $_rt_name"; done
    for _rt_name in $(compgen -v); do
        case $_rt_name in
            _ | _rt_* | BASH* | COMP_* | DIRSTACK | EPOCH* | EUID | FUNCNAME | GROUPS | HISTCMD) ;;
            IFS | LINENO | PIPESTATUS | PPID | PWD | *RANDOM | SECONDS | SHELLOPTS | SHLVL | UID) ;;
            *) declare -p "$_rt_name" ;;
        esac
    done
    unset -f _rt_keep
    declare -f
    printf '\0'
}
trap '{ _rt_keep >/dev/fd/%(pipe)d; } 2>/dev/null' EXIT
"""

_state = ""
_folder = ""
_kernel_folder = ""


def shell(
    command: str, *, timeout: float | None = None, check: bool = False, reset: bool = False
) -> Completed:
    """Run a bash command. The directory, variables and functions carry over to the next call.

    The result is that of `rt.run`. Python's own directory and environment stay as they are, and
    after `rt.cd` the shell follows. `reset` starts afresh.
    """
    global _state, _folder, _kernel_folder
    if os.name != "posix" or not shutil.which("bash"):
        raise RuntimeError(
            "rt.shell needs bash on Linux or macOS. Use rt.run(command, cwd=, env=)."
        )
    if reset:
        _state = ""
    if reset or _kernel_folder != os.getcwd():
        _folder = _kernel_folder = os.getcwd()
    if not os.path.isdir(_folder):
        gone, _folder = _folder, _kernel_folder
        raise FileNotFoundError(f"The shell's folder {gone} is gone. It is in {_folder} now.")
    read_end, write_end = os.pipe()
    received = bytearray()

    def receive() -> None:
        while received.count(0) < 2:
            received.extend(os.read(read_end, 65536))

    reader = threading.Thread(target=receive, daemon=True)
    reader.start()
    prologue = os.fsencode(_KEEP_STATE % {"state": shlex.quote(_state), "pipe": write_end})
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "pass_fds": [write_end]}
    try:
        with spawn(f'eval "$(</dev/stdin)"; {command}', cwd=_folder, **pipes) as process:
            out, err = process.communicate(prologue, timeout)
    finally:
        # A background job may keep the pipe open, so the reader can't wait for its end. These two
        # fields stop the reader, and their \1 marks a state that the shell did not finish writing.
        os.write(write_end, b"\1\0\1\0")
        reader.join()
        os.close(read_end)
        os.close(write_end)
    folder, state, *_ = os.fsdecode(bytes(received)).split("\0")
    if not state.endswith("\1"):
        _folder, _state = folder, state
    return finished(process.returncode, out, err, check)
