"""Run a command under Linux's Landlock. This file runs as a script: landlock.py RULES COMMAND..."""

import ctypes
import json
import os
import struct
import sys

OLDEST = 3
"""Earlier versions don't stop a file from being truncated."""
WITH_NETWORK = 4

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_NO_NEW_PRIVILEGES = 38
_WRITE_FILE, _READ_FILE, _TRUNCATE = 1 << 1, 1 << 2, 1 << 14
_MAKE_DEVICES = 1 << 6 | 1 << 11
_CHANGE_FOLDER = sum(1 << bit for bit in range(4, 14))
_TCP = 0b11
_CAPABILITIES_V3 = 0x20080522
_ROOT_KEEPS = 0b1011
"""CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER."""


def _call(number: int, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments))
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result


def version() -> int:
    """The version of Landlock that this system has, or 0 if it has none."""
    try:
        return _call(_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def restrict(write: list[str], read: list[str], network: bool) -> None:
    """Limit this process and its future children to these paths, for good."""
    writing = _WRITE_FILE | _TRUNCATE | _CHANGE_FOLDER
    handled = struct.pack("QQ", writing | _READ_FILE, 0 if network else _TCP)
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    for paths, rights in ((write, writing & ~_MAKE_DEVICES), (read, _READ_FILE)):
        for path in paths:
            try:
                descriptor = os.open(path, os.O_PATH)
            except OSError:
                continue  # It has gone since it was listed.
            granted = rights if os.path.isdir(path) else rights & ~_CHANGE_FOLDER
            _call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", granted, descriptor), 0)
            os.close(descriptor)
    if os.geteuid() == 0:  # With all of root's rights, it could read the host's environment.
        sets = struct.pack("6I", _ROOT_KEEPS, _ROOT_KEEPS, 0, 0, 0, 0)
        ctypes.CDLL(None).capset(struct.pack("Ii", _CAPABILITIES_V3, 0), sets)
    ctypes.CDLL(None).prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


if __name__ == "__main__":
    restrict(**json.loads(sys.argv[1]))
    os.execvp(sys.argv[2], sys.argv[2:])
