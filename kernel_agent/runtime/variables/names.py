"""Tell the variables in the kernel's namespace from the names that IPython keeps there."""

from __future__ import annotations

import builtins
import re
from collections import Counter
from typing import Any

_IPYTHON = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|_exit_code|__\w+__")
MISSING = object()


def is_variable(shell: Any, name: Any, value: Any) -> bool:
    if type(name) is not str or shell.user_ns_hidden.get(name, MISSING) is value:
        return False
    return not (name.startswith("_") and _IPYTHON.fullmatch(name))


def variables(shell: Any) -> dict[str, Any]:
    found: dict[str, Any] = shell.user_ns.copy()
    hidden = shell.user_ns_hidden
    # Most names are plainly variables, and with thousands of them a call for each would show.
    for name in [n for n in found if type(n) is not str or n in hidden or n.startswith("_")]:
        if not is_variable(shell, name, found[name]):
            del found[name]
    return found


def cached_results(shell: Any) -> Counter[int]:
    """How often IPython refers to each object that it has shown, by the object's address."""
    found = Counter(map(id, shell.history_manager.output_hist.values()))
    found[id(getattr(builtins, "_", None))] += 1
    found[id(getattr(shell.last_execution_result, "result", None))] += 1
    for place in (shell.user_ns, shell.user_ns_hidden, vars(shell.displayhook)):
        names = (name for name in list(place) if type(name) is str and name.startswith("_"))
        found.update(id(place.get(name)) for name in names if _IPYTHON.fullmatch(name))
    return found
