"""Helpers that keep what a session has learnt: a definition, or a function with its check."""

from __future__ import annotations

import ast
import dis
import inspect
import linecache
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .. import bridge
from .. import cell as cells

_MAX_CONSTANT = 5_000


def remember(fact: str) -> None:
    """Offer the person to add a definition or rule to AGENTS.md, for later sessions.

    Use it when they correct you on something that will stay true, such as "West is a test
    account. Leave it out of sales." It is added only if they agree.
    """
    if not isinstance(fact, str):
        raise TypeError(f"rt.remember takes one sentence as text, not {type(fact).__name__}.")
    bridge.call("remember", fact=fact)


def save_skill(function: Callable[..., Any], check: Callable[[], Any], description: str) -> None:
    """Save a function as a project skill, with a check that proves it, for later sessions.

    `check` takes no arguments, calls the function on a small example of its own, and asserts the
    exact result. Both may use imports, constants and other functions, but none of the session's
    data. `description` says what the function computes and when to use it.
    """
    for each in (function, check):
        if not _is_ours(each):
            raise TypeError(
                f"{each!r} can't be saved. Define it with `def`, at a cell's top level."
            )
    name = function.__name__
    source = _module_source(function, check)
    cell = cells.current
    if cell is not None and "replay.setup" not in cell.options["watch"]:
        _verify(name, source, function.__globals__)
    usage = f"{name}{inspect.signature(function)}"
    bridge.call("save_skill", name=name, source=source, usage=usage, description=description)


def load_skill(name: str, check: bool = True) -> Any:
    """Return the function that `rt.save_skill` saved under this name, once its check has passed."""
    name = name.replace("-", "_")
    module = _loaded(name, bridge.call("load_skill", name=name))
    if check:
        try:
            module.__check__()
        except Exception as error:
            raise RuntimeError(
                f"The skill {name} fails its check now, so do not rely on it. To look into that, "
                "pass check=False."
            ) from error
    return getattr(module, name)


def _is_ours(value: Any) -> bool:
    return (
        isinstance(value, FunctionType)
        and value.__module__ == "__main__"
        and value.__qualname__.isidentifier()
    )


def _module_source(function: Any, check: Any) -> str:
    """A module with both functions, and the imports, constants and functions that they use."""
    imports: set[str] = set()
    constants: dict[str, str] = {}
    definitions: dict[str, str] = {}
    seen: set[str] = set()

    def add(name: str, value: Any) -> None:
        if name in seen:
            return
        seen.add(name)
        if _is_ours(value):
            source = _source_of(value)
            for used in _global_names(compile(source, name, "exec")):
                if used in value.__globals__:
                    add(used, value.__globals__[used])
            definitions[value.__name__] = source
            if name != value.__name__:
                definitions[name] = f"{name} = {value.__name__}"
        elif line := _import_of(name, value):
            imports.add(line)
        else:
            constants[name] = f"{name} = {_literal(name, value)}"

    add(function.__name__, function)
    add(check.__name__, check)
    ending = f'__check__ = {check.__name__}\n\nif __name__ == "__main__":\n    __check__()\n'
    top = "\n\n".join(filter(None, ["\n".join(sorted(imports)), "\n".join(constants.values())]))
    return "\n\n\n".join(filter(None, [top, *definitions.values(), ending]))


def _source_of(function: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(function)).rstrip()
    except OSError:
        raise ValueError(
            f"The source of {function.__name__} is not in this kernel. Run its `def` again."
        ) from None


def _global_names(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield step.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _import_of(name: str, value: Any) -> str | None:
    if isinstance(value, ModuleType):
        return f"import {value.__name__}" + ("" if name == value.__name__ else f" as {name}")
    module, original = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not callable(value) or module == "__main__" or not isinstance(original, str):
        return None
    if getattr(sys.modules.get(module or ""), original, None) is not value:
        return None
    return f"from {module} import {original}" + ("" if name == original else f" as {name}")


def _literal(name: str, value: Any) -> str:
    if type(value) in (str, bytes, int, float, bool, tuple, list, dict, set, type(None)):
        text = repr(sorted(value, key=repr)) if type(value) is set else repr(value)
        with suppress(ValueError, SyntaxError):
            if len(text) <= _MAX_CONSTANT:
                ast.literal_eval(text)  # It raises if the value holds anything but literals.
                return f"set({text})" if type(value) is set else text
    raise ValueError(
        f"`{name}` is a {type(value).__name__} of this session, which a later one will not have. "
        "Make it an argument of the function, and build a small example inside the check."
    )


def _loaded(name: str, source: str) -> Any:
    """Run a skill's source as a new module, which sees none of the session's variables."""
    module, label = ModuleType(f"skill_{name}"), f"<skill {name}>"
    linecache.cache[label] = (len(source), None, source.splitlines(True), label)
    exec(compile(source, label, "exec", dont_inherit=True), vars(module))
    return module


def _defaults(function: Any) -> list[Any]:
    return [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def _is_same(live: Any, saved: Any) -> bool:
    """Whether a default in the session is the one that the saved source makes."""
    if _is_ours(live):  # The source has the function that now goes by its name.
        return live.__globals__.get(live.__name__) is live
    with suppress(ValueError):  # Arrays are compared item by item.
        if live == saved:
            return True
    return re.sub(r" at 0x\w+", "", repr(live)) == re.sub(r" at 0x\w+", "", repr(saved))


def _verify(name: str, source: str, variables: dict[str, Any]) -> None:
    """Raise unless the check passes, and also fails once the function's results are wrong."""
    module = _loaded(name, source)
    for key, saved in vars(module).items():
        live = variables.get(key)
        if _is_ours(live) and not all(map(_is_same, _defaults(live), _defaults(saved))):
            raise ValueError(
                f"A default of {key} has changed since its `def` ran, so the saved function would "
                "give other results. Nothing was saved. Write the value in the `def`, and run it."
            )
    try:
        module.__check__()
    except Exception as error:
        raise ValueError(f"The check of {name} failed, so nothing was saved.") from error
    function = getattr(module, name)
    for spoil in (_other_values, _fewer_values):
        setattr(module, name, lambda *a, _spoil=spoil, **k: _spoil(function(*a, **k)))
        try:
            module.__check__()
        except Exception:
            return
    raise ValueError(
        f"The check also passes when {name} returns wrong results, so nothing was saved. "
        "Have it call the function and assert the exact result."
    )


def _other_values(result: Any) -> Any:
    if isinstance(result, bool):
        return not result
    if isinstance(result, dict):
        return {key: _other_values(value) for key, value in result.items()}
    if type(result) in (list, tuple):
        return type(result)(map(_other_values, result))
    with suppress(Exception):
        return result + "?" if isinstance(result, str) else result * 2 + 1
    with suppress(Exception):  # A table with text in it.
        return result * 2
    return result if hasattr(result, "__len__") else None


def _fewer_values(result: Any) -> Any:
    with suppress(Exception):
        return set(list(result)[1:]) if isinstance(result, set) else result[1:]
    return result
