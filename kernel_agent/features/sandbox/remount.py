"""Make a running bubblewrap sandbox's folders read-only, or writable again, from outside it.

This file runs as a script, since joining a namespace can't be taken back:

    remount.py SOCKETS ro|rw PATH...

The sandbox is the one whose command line names the folder SOCKETS.
"""

import ctypes
import errno
import fcntl
import os
import sys
from contextlib import suppress

_GET_OWNER = 0xB701
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE = 1, 32, 4096, 16384
_KEPT = 2 | 4 | 8
"""nosuid, nodev and noexec, which a remount has to repeat."""


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _namespace(sockets: str) -> int:
    """Open the mount namespace of the launcher whose folder is `sockets`."""
    ours = os.readlink("/proc/self/ns/mnt")
    for pid in sorted(map(int, filter(str.isdigit, os.listdir("/proc")))):
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            words = os.fsdecode(file.read()).split("\0")
            is_launcher = (
                len(words) > 2 and words[1].endswith("launcher.py") and words[2] == sockets
            )
            if is_launcher and os.readlink(f"/proc/{pid}/ns/mnt") != ours:
                return os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    sys.exit("the sandbox's process was not found")


def main(sockets: str, access: str, *paths: str) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    mounts = _namespace(sockets)
    owner = fcntl.ioctl(mounts, _GET_OWNER)
    if os.fstat(owner).st_ino != os.stat("/proc/self/ns/user").st_ino:
        _check(libc.setns(owner, 0))
    _check(libc.setns(mounts, 0))
    for path in map(os.fsencode, paths):
        flags = _REMOUNT | _BIND | os.statvfs(path).f_flag & _KEPT
        if access == "ro":
            flags |= _READ_ONLY
        failed = libc.mount(None, path, None, ctypes.c_ulong(flags), None)
        if failed and ctypes.get_errno() == errno.EBUSY:
            # A file is open for writing. It stays so, under a new view that can be read-only.
            _check(libc.mount(path, path, None, ctypes.c_ulong(_BIND | _RECURSIVE), None))
            failed = libc.mount(None, path, None, ctypes.c_ulong(flags), None)
        _check(failed)


if __name__ == "__main__":
    main(*sys.argv[1:])
