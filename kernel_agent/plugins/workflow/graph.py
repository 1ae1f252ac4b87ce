"""A workflow's definition, and every check of it that can be made before it runs."""

import difflib
import graphlib
import keyword
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

PLACEHOLDER = re.compile(r"\{(\w+)\}")
_KEYS = {
    "code": ("needs", "returns", "timeout", "repeatable"),
    "agent": ("needs", "returns", "level"),
    "review": ("needs",),
}
_OPTION_CHECKS: dict[str, tuple[Any, str]] = {
    "returns": (lambda value: _is_name(value), "the name of a variable"),
    "level": (lambda value: isinstance(value, str), "the name of a model level"),
    "timeout": (lambda value: type(value) in (int, float) and value > 0, "seconds, above 0"),
    "repeatable": (lambda value: isinstance(value, bool), "true or false"),
}


@dataclass(frozen=True)
class Step:
    """One step of a workflow: code, an agent's prompt, or a review."""

    name: str
    kind: str
    text: str
    """The code, the prompt or the question."""
    needs: tuple[str, ...] = ()
    returns: str | None = None
    level: str | None = None
    timeout: float | None = None
    repeatable: bool = False


@dataclass(frozen=True)
class Graph:
    """A checked workflow."""

    name: str
    inputs: dict[str, Any]
    """With their defaults. None stands for one that must be given."""
    steps: dict[str, Step]
    """Each comes after those that it needs."""

    def before(self, name: str) -> set[str]:
        """The steps that this one needs, directly or not."""
        found, left = set(), list(self.steps[name].needs)
        while left:
            if (need := left.pop()) not in found:
                found.add(need)
                left += self.steps[need].needs
        return found

    def fill(self, given: Any) -> dict[str, Any]:
        """Check the given inputs, and add the defaults."""
        given = _inputs(given, self.steps)
        if self.inputs:
            _check_keys("The workflow", given, self.inputs, "input")
        if missing := [k for k, v in self.inputs.items() if v is None and k not in given]:
            raise ValueError(f"The workflow needs a value for: {', '.join(missing)}.")
        return {**self.inputs, **given}


def parse(definition: Any) -> Graph:
    """Check a definition and order its steps. Raises ValueError if it is faulty."""
    if not isinstance(definition, dict):
        raise ValueError('A workflow looks like {"steps": {"NAME": {"code": "..."}}}.')
    _check_keys("A workflow", definition, ("name", "description", "inputs", "steps"))
    steps: dict[str, Step] = {}
    for name, table in _tables(definition.get("steps")):
        _check_name("A step", name)
        if name in steps:
            raise ValueError(f"Two steps are named `{name}`.")
        steps[name] = _step(name, table)
    for step in steps.values():
        if unknown := [need for need in step.needs if need not in steps]:
            hint = _hint(unknown[0], steps.keys() - {step.name}, "step")
            raise ValueError(
                f"The step `{step.name}` needs `{unknown[0]}`, which is no step. {hint}"
            )
    try:
        order = list(
            graphlib.TopologicalSorter({n: s.needs for n, s in steps.items()}).static_order()
        )
    except graphlib.CycleError as error:
        cycle = " needs ".join(f"`{name}`" for name in reversed(error.args[1]))
        raise ValueError(f"The steps form a cycle: {cycle}.") from None
    graph = Graph(
        str(definition.get("name") or "workflow"),
        _inputs(definition.get("inputs"), steps),
        {name: steps[name] for name in order},
    )
    for step in steps.values():
        if step.kind == "code":
            continue
        used = set(PLACEHOLDER.findall(step.text)) & steps.keys()
        if used and (missing := used - graph.before(step.name)):
            raise ValueError(
                f"The step `{step.name}` uses {{{min(missing)}}}. Add that to its `needs`."
            )
    return graph


def _tables(steps: Any) -> Iterable[tuple[Any, Any]]:
    """Each step's name and table, whether the steps are a mapping or a list."""
    steps = _untagged(steps)
    if steps and isinstance(steps, dict):
        return steps.items()
    if (
        steps
        and isinstance(steps, list)
        and all(isinstance(s, dict) and "name" in s for s in steps)
    ):
        return [(s["name"], {k: v for k, v in s.items() if k != "name"}) for s in steps]
    raise ValueError("`steps` must map names to steps, or list steps that each have a `name`.")


def _step(name: str, table: Any) -> Step:
    about = f"The step `{name}`"
    table = table if isinstance(table, dict) else {}
    kinds = [kind for kind in _KEYS if kind in table]
    if len(kinds) != 1:
        _check_keys(about, table, [*_KEYS, "needs", *_OPTION_CHECKS])
        raise ValueError(f"{about} must have exactly one of `code`, `agent` and `review`.")
    kind = kinds[0]
    _check_keys(about, table, [kind, *_KEYS[kind]])
    if not isinstance(text := table[kind], str) or not text.strip():
        raise ValueError(f"{about}: `{kind}` must be text. In YAML, put it in quotes or after `|`.")
    needs = _untagged(table.get("needs") or [])
    needs = [needs] if isinstance(needs, str) else needs
    if not (isinstance(needs, list) and all(isinstance(need, str) for need in needs)):
        raise ValueError(f"{about}: `needs` must be a list of steps' names.")
    options = {key: table[key] for key in _OPTION_CHECKS if key in table}
    for key, value in options.items():
        if not _OPTION_CHECKS[key][0](value):
            raise ValueError(f"{about}: `{key}` must be {_OPTION_CHECKS[key][1]}.")
    return Step(name, kind, text, tuple(sorted(set(needs))), **options)


def _inputs(given: Any, steps: Collection[str]) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, dict) or "$type" in given:
        raise ValueError('`inputs` must map names to values, as in {"region": "north"}.')
    for name in given:
        _check_name("An input", name)
        if name in steps:
            raise ValueError(f"`{name}` names both an input and a step. Rename one.")
    return given


def _untagged(value: Any) -> Any:
    """Unwrap a tuple or set from a cell, which arrives tagged with its type."""
    is_tagged = isinstance(value, dict) and value.get("$type") in ("tuple", "set")
    return value["value"] if is_tagged else value


def _is_name(name: Any) -> bool:
    return isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)


def _check_name(what: str, name: Any) -> None:
    if not _is_name(name) or name == "rt":
        raise ValueError(
            f"{what} can't be named {name!r}, since its name becomes a Python variable. "
            "Use letters, digits and `_`, and neither a keyword nor `rt`."
        )


def _check_keys(
    about: str, table: Iterable[Any], known: Collection[str], noun: str = "key"
) -> None:
    for key in table:
        if key not in known:
            raise ValueError(f"{about} has no {noun} `{key}`. {_hint(key, known, noun)}")


def _hint(wrong: Any, known: Collection[str], noun: str) -> str:
    close = difflib.get_close_matches(str(wrong), known, n=1)
    listed = ", ".join(sorted(known)) or "none"
    return f"Did you mean `{close[0]}`?" if close else f"The {noun}s are: {listed}."
