"""Tell the variables in the kernel's namespace from the names that IPython keeps there."""

from __future__ import annotations

import re
from typing import Any

_IPYTHON = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|_exit_code|__\w+__")
MISSING = object()


def is_variable(shell: Any, name: Any, value: Any) -> bool:
    if type(name) is not str or shell.user_ns_hidden.get(name, MISSING) is value:
        return False
    return not (name.startswith("_") and _IPYTHON.fullmatch(name))


def variables(shell: Any) -> dict[str, Any]:
    return {n: v for n, v in shell.user_ns.copy().items() if is_variable(shell, n, v)}
