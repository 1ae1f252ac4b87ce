"""Say why a cell may have given another result, and why a result that matched may not last."""

import ast
import re
from collections.abc import Iterator, Sequence

from kernel_agent.analysis import syntax
from kernel_agent.events import CellStatus
from kernel_agent.export import record
from kernel_agent.export.dataflow import LISTS_FILES, Dataflow
from kernel_agent.export.initial_files import is_as_noted
from kernel_agent.export.runner import ReplayRunner
from kernel_agent.notebook.cells import Cell, Role

_ALWAYS_RANDOM = r"SystemRandom|secrets\.(choice|randb\w+)|urandom"
_SEEDABLE = re.compile(r"(^|\.)(default_rng|Random|RandomState|PCG64|SeedSequence|seed)$")
_SOURCES_OF_CHANGE = {
    r"uuid[14]|token_\w+": "makes random ids",
    r"today|now|utcnow|time\.(time|strftime|localtime|ctime)": "reads the clock",
    r"getpass": "asks for a password, which is never recorded",
    LISTS_FILES: "looks at what a folder holds",
    r"getenv|environ\.get|getpid|gethostname": "reads the process's surroundings",
}


def likely(stage: ReplayRunner, flow: Dataflow, cell_id: str) -> list[str]:
    """The likeliest first."""
    return list(dict.fromkeys(_causes(stage, flow.behind([cell_id]))))[:3]


def _causes(stage: ReplayRunner, behind: Sequence[Cell]) -> Iterator[str]:
    recorded = stage.bench.record
    yield from changed_inputs(stage, behind)
    for cell in behind:
        for name in set(record.effects(cell, "files_read") + record.touched(cell)):
            if name in stage.beginning.lost:
                yield f"the session changed {name}, and no copy of it from before is left"
        if record.was_cut_short(cell):
            yield f"it depends on {recorded.label(cell.id)}, which was cut short"
        if "[secret]" in cell.source:
            yield f"{recorded.label(cell.id)} held a secret, which the notebook does not keep"
    yield from unseeded(stage, behind)
    code = "\n".join(cell.source for cell in behind)
    versions = sorted(recorded.packages.items(), key=lambda pair: pair[0] not in code)
    for name, version in versions:
        if (now := stage.packages.get(name, version)) != version:
            yield f"{name} was version {version}, and is now {now}"
    for cell in reversed(behind):
        label = recorded.label(cell.id)
        if cell.meta.digest not in (None, cell.digest):
            yield f"{label} was edited after it ran"
        if record.effects(cell, "connections") or _met(stage, cell, "fetched"):
            yield f"{label} fetches data from a server"
        for pattern, what in _SOURCES_OF_CHANGE.items():
            if syntax.has_call(cell.source, pattern):
                yield f"{label} {what}"
        if makes_sets(cell):
            yield f"{label} makes a set, whose order changes from run to run"
    if any(cell.status is CellStatus.UNDONE for cell in recorded.notebook.cells):
        yield "a turn that was undone left some state behind"
    # A session has gaps of its own making: retired cells, and a count for each kernel.
    is_session = any(cell.role is Role.CALL for cell in recorded.notebook.cells)
    counts = [n for c in recorded.code if isinstance(n := c.data.get("execution_count"), int)]
    if counts and not is_session and counts != list(range(counts[0], counts[0] + len(counts))):
        yield "the execution counts show that cells ran in another order, or are missing"


def _met(stage: ReplayRunner, cell: Cell, key: str) -> bool:
    return cell.id in stage.ran and bool(stage.ran[cell.id].met.get(key))


def changed_inputs(stage: ReplayRunner, cells: Sequence[Cell]) -> Iterator[str]:
    recorded = stage.bench.record
    ids = {cell.id for cell in cells}
    for name, reader in recorded.inputs.items():
        noted = recorded.hash_after(reader, name)
        if not noted or name in stage.beginning.files or name in stage.beginning.lost:
            continue
        if reader.id not in ids and not any(name in record.effects(c, "files_read") for c in cells):
            continue
        path = recorded.workspace / name
        if not stage.remote and is_as_noted(noted, path):
            continue
        now = stage.original_hash(name)
        if now is None:
            yield f"the input {name} is missing"
        elif ":" in noted:
            yield f"the input {name} has changed (it has another size or time)"
        elif now != noted:
            yield f"the input {name} has changed (its hash was {noted[:12]}, and is now {now[:12]})"


def unseeded(stage: ReplayRunner, cells: Sequence[Cell]) -> Iterator[str]:
    for cell in cells:
        without_seed = (
            _SEEDABLE.search(name)
            and all(
                isinstance(given, ast.Constant) and given.value is None
                for given in (*call.args, *(keyword.value for keyword in call.keywords))
            )
            for name, call in syntax.calls(cell.source)
        )
        is_random = any(without_seed) or syntax.has_call(cell.source, _ALWAYS_RANDOM)
        if is_random or _met(stage, cell, "unseeded"):
            yield f"{stage.bench.record.label(cell.id)} draws unseeded random numbers"


def makes_sets(cell: Cell) -> bool:
    """Whether it makes a set whose order could show."""
    for node in ast.walk(syntax.tree(cell.source)):
        hides = isinstance(node, ast.Compare) or (
            isinstance(node, ast.Call) and syntax.dotted(node.func) in ("sorted", "len", "sum")
        )
        for part in () if hides else ast.iter_child_nodes(node):
            is_call = isinstance(part, ast.Call) and syntax.dotted(part.func) in (
                "set",
                "frozenset",
            )
            if is_call or isinstance(part, ast.Set | ast.SetComp):
                return True
    return False


def caveats(stage: ReplayRunner, cells: Sequence[Cell]) -> Iterator[str]:
    """What a verified result rests on besides its inputs and packages."""
    if any(_met(stage, cell, "fetched") for cell in cells):
        yield "It fetches data from a server, which may answer differently another day."
    if any(syntax.has_call(cell.source, "today|now|utcnow") for cell in cells):
        yield "It reads the date, so it may give other results another day."
    if any(stage.bench.record.workspace.as_posix() in cell.source for cell in cells):
        yield "It names its folder by an absolute path, which another machine may not have."
    needed = {*stage.read(), *(n for c in cells for n in record.effects(c, "files_deleted"))}
    restored = [n for n, was in stage.beginning.files.items() if was is not None and n in needed]
    if restored:
        yield (
            f"It changes its own input: it starts from {', '.join(sorted(restored))} as before the "
            "session, and gives other results from what the session left."
        )
