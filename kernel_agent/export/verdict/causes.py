"""Say why a cell may have given another result, and why a result that matched may not last."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernel_agent.analysis import syntax
from kernel_agent.events import CellStatus
from kernel_agent.export import record
from kernel_agent.export.dataflow import LISTS_FILES, Dataflow
from kernel_agent.export.initial_files import matches_record
from kernel_agent.export.runner import ReplayRunner
from kernel_agent.export.verdict.findings import Finding
from kernel_agent.notebook.cells import Cell, Role

_MAX_CODE_LENGTH = 80
_ALWAYS_RANDOM = r"SystemRandom|secrets\.(choice|randb\w+)|urandom"
_SEEDABLE = re.compile(r"(^|\.)(default_rng|Random|RandomState|PCG64|SeedSequence|seed)$")
_SOURCES_OF_CHANGE = {
    r"uuid[14]|token_\w+": "makes random ids",
    r"today|now|utcnow|time\.(time|strftime|localtime|ctime)": "reads the clock",
    r"getpass": "asks for a password, which is never recorded",
    LISTS_FILES: "looks at what a folder holds",
    r"getenv|environ\.get|getpid|gethostname": "reads the process's surroundings",
}


def with_causes(runner: ReplayRunner, flow: Dataflow, found: list[Finding]) -> list[Finding]:
    """The findings with real differences first, and with likely causes added to the first."""
    found = sorted(found, key=lambda finding: finding.kind in ("held", "unchecked"))
    if found and found[0].kind in ("differs", "failed"):
        first = found[0]
        cell = None if first.file else runner.config.record.notebook.get(first.cell_id)
        code = cell.source.strip().partition("\n")[0][:_MAX_CODE_LENGTH] if cell else ""
        found[0] = replace(first, causes=likely(runner, flow, first.cell_id), code=code)
    return found


def likely(runner: ReplayRunner, flow: Dataflow, cell_id: str) -> list[str]:
    """Up to three reasons why a cell gave another result, the likeliest first."""
    return list(dict.fromkeys(_causes(runner, flow.behind([cell_id]))))[:3]


def _causes(runner: ReplayRunner, behind: Sequence[Cell]) -> Iterator[str]:
    recorded = runner.config.record
    yield from changed_inputs(runner, behind)
    for cell in behind:
        for name in set(record.effects(cell, "files_read") + record.touched(cell)):
            if name in runner.initial_files.lost:
                yield f"the session changed {name}, and no copy of it from before is left"
        if record.was_cut_short(cell):
            yield f"it depends on {recorded.label(cell.id)}, which was cut short"
        if "[secret]" in cell.source:
            yield f"{recorded.label(cell.id)} held a secret, which the notebook does not keep"
    yield from unseeded(runner, behind)
    code = "\n".join(cell.source for cell in behind)
    versions = sorted(recorded.packages.items(), key=lambda pair: pair[0] not in code)
    for name, version in versions:
        if (now := runner.packages.get(name, version)) != version:
            yield f"{name} was version {version}, and is now {now}"
    for cell in reversed(behind):
        label = recorded.label(cell.id)
        if cell.meta.digest not in (None, cell.digest):
            yield f"{label} was edited after it ran"
        if record.effects(cell, "connections") or _was_reported(runner, cell, "fetched"):
            yield f"{label} fetches data from a server"
        for pattern, what in _SOURCES_OF_CHANGE.items():
            if syntax.has_call(cell.source, pattern):
                yield f"{label} {what}"
        if makes_sets(cell):
            yield f"{label} makes a set, whose order changes from run to run"
    if any(cell.status is CellStatus.UNDONE for cell in recorded.notebook.cells):
        yield "a turn that was undone left some state behind"
    # Gaps in the counts of a session are normal: some cells became raw, and each kernel starts
    # at 1.
    is_session = any(cell.role is Role.CALL for cell in recorded.notebook.cells)
    counts = [n for c in recorded.code if isinstance(n := c.data.get("execution_count"), int)]
    if counts and not is_session and counts != list(range(counts[0], counts[0] + len(counts))):
        yield "the execution counts show that cells ran in another order, or are missing"


def _was_reported(runner: ReplayRunner, cell: Cell, key: str) -> bool:
    return cell.id in runner.outcomes and bool(runner.outcomes[cell.id].report.get(key))


def changed_inputs(runner: ReplayRunner, cells: Sequence[Cell]) -> Iterator[str]:
    """A cause for each file that these cells read and that has changed since the session."""
    recorded = runner.config.record
    ids = {cell.id for cell in cells}
    for name, reader in recorded.inputs.items():
        noted = recorded.hash_after(reader, name)
        if not noted or name in runner.initial_files.files or name in runner.initial_files.lost:
            continue
        if reader.id not in ids and not any(name in record.effects(c, "files_read") for c in cells):
            continue
        path = recorded.workspace / name
        if not runner.remote and matches_record(noted, path):
            continue
        now = runner.original_hash(name)
        if now is None:
            yield f"the input {name} is missing"
        elif ":" in noted:
            yield f"the input {name} has changed (it has another size or time)"
        elif now != noted:
            yield f"the input {name} has changed (its hash was {noted[:12]}, and is now {now[:12]})"


def unseeded(runner: ReplayRunner, cells: Sequence[Cell]) -> Iterator[str]:
    """A cause for each of these cells that draws random numbers without a seed."""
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
        if is_random or _was_reported(runner, cell, "unseeded"):
            yield f"{runner.config.record.label(cell.id)} draws unseeded random numbers"


def makes_sets(cell: Cell) -> bool:
    """Whether a cell makes a set whose order could show in its results."""
    for node in ast.walk(syntax.tree(cell.source)):
        hides_order = isinstance(node, ast.Compare) or (
            isinstance(node, ast.Call) and syntax.dotted(node.func) in ("sorted", "len", "sum")
        )
        if hides_order:
            continue
        for part in ast.iter_child_nodes(node):
            called = syntax.dotted(part.func) if isinstance(part, ast.Call) else ""
            if called in ("set", "frozenset") or isinstance(part, ast.Set | ast.SetComp):
                return True
    return False


def caveats(runner: ReplayRunner, cells: Sequence[Cell]) -> Iterator[str]:
    """What a verified result rests on besides its inputs and packages."""
    if any(_was_reported(runner, cell, "fetched") for cell in cells):
        yield "It fetches data from a server, which may answer differently another day."
    if any(syntax.has_call(cell.source, "today|now|utcnow") for cell in cells):
        yield "It reads the date, so it may give other results another day."
    if any(runner.config.record.workspace.as_posix() in cell.source for cell in cells):
        yield "It names its folder by an absolute path, which another machine may not have."
    needed = {*runner.files_read(), *(n for c in cells for n in record.effects(c, "files_deleted"))}
    restored = [
        n for n, was in runner.initial_files.files.items() if was is not None and n in needed
    ]
    if restored:
        yield (
            f"It changes its own input: it starts from {', '.join(sorted(restored))} as before the "
            "session, and gives other results from what the session left."
        )
