"""Say why a cell may have given another result, and why a result that matched may not last."""

import base64
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import PurePath

from kernel_agent import limits
from kernel_agent.analysis import syntax
from kernel_agent.config.data import url_variable
from kernel_agent.events import CellStatus
from kernel_agent.export import record
from kernel_agent.export.dataflow import LISTS_FILES, Dataflow
from kernel_agent.export.initial_files import matches_record
from kernel_agent.export.runner import ReplayRunner
from kernel_agent.export.verdict.chance import Chance
from kernel_agent.export.verdict.luck import Luck
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.runtime.data.remote_sql import CAPPED
from kernel_agent.runtime.stamps import stamp

_RANDOM_IDS = r"uuid[14]|token_\w+"
_SOURCES_OF_CHANGE = {
    _RANDOM_IDS: "makes random ids",
    r"today|now|utcnow|time\.(time|strftime|localtime|ctime)": "reads the clock",
    r"getpass": "asks for a password, which is never recorded",
    LISTS_FILES: "looks at what a folder holds",
    r"getenv|environ\.get|getpid|gethostname": "reads the process's surroundings",
}


def likely(runner: ReplayRunner, flow: Dataflow, luck: Luck, cell_id: str) -> list[str]:
    """Up to three reasons why a cell gave another result, the likeliest first."""
    return list(dict.fromkeys(_causes(runner, luck, flow.behind([cell_id]))))[:3]


def _causes(runner: ReplayRunner, luck: Luck, behind: Sequence[Cell]) -> Iterator[str]:
    recorded = runner.config.record
    yield from changed_inputs(runner, behind)
    for cell in behind:
        if any(CAPPED in str(output.get("text")) for output in cell.outputs):
            yield f"in the session, a query of {recorded.label(cell.id)} was cut at data.max_rows"
        for name in set(record.effects(cell, "files_read") + record.touched(cell)):
            if name in runner.initial_files.lost:
                yield f"the session changed {name}, and no copy of it from before is left"
        if record.was_cut_short(cell):
            yield f"it depends on {recorded.label(cell.id)}, which was cut short"
        if "[secret]" in cell.source:
            yield f"{recorded.label(cell.id)} held a secret, which the notebook does not keep"
    marks = luck.cells[behind[-1].id].marks if behind and behind[-1].id in luck.cells else {}
    if any(syntax.has_call(cell.source, _RANDOM_IDS) for cell in behind[-1:]):
        yield f"{recorded.label(behind[-1].id)} makes random ids"
    yield from (marks[kind] for kind in Chance if kind in marks and kind is not Chance.NOW)
    yield from unseeded(runner, luck, behind[::-1])
    code = "\n".join(cell.source for cell in behind)
    packages = _drawn_with(behind[-1:]) | recorded.packages
    versions = sorted(packages.items(), key=lambda pair: pair[0] not in code)
    for name, version in versions:
        if (now := runner.packages.get(name, version)) != version:
            yield f"{name} was version {version}, and is now {now}"
    for cell in reversed(behind):
        label = recorded.label(cell.id)
        if cell.meta.digest not in (None, cell.digest):
            yield f"{label} was edited after it ran"
        for name in _databases(runner, [cell]):
            yield f"{label} queries the database {name}, whose rows may have changed"
        if record.effects(cell, "connections") or _was_reported(runner, cell, "fetched"):
            yield f"{label} fetches data from a server"
        for pattern, what in _SOURCES_OF_CHANGE.items():
            if syntax.has_call(cell.source, pattern):
                yield f"{label} {what}"
    if any(cell.status is CellStatus.UNDONE for cell in recorded.notebook.cells):
        yield "a turn that was undone left some state behind"
    # Gaps in the counts of a session are normal: some cells became raw, and each kernel starts
    # at 1.
    is_session = any(cell.role is Role.CALL for cell in recorded.notebook.cells)
    counts = [n for c in recorded.code if isinstance(n := c.data.get("execution_count"), int)]
    if is_session:
        return
    if counts != sorted(counts):
        yield "the execution counts show that cells ran in another order"
    language = record.table(recorded.notebook.document["metadata"], "language_info")
    saved, now = str(language.get("version") or ""), runner.packages.get("python", "")
    if saved and not recorded.packages and saved.split(".")[:2] != now.split(".")[:2]:
        yield f"it was saved under Python {saved}, so probably with other versions of its packages"
    if counts and counts == sorted(counts) and counts[-1] - counts[0] >= len(counts):
        yield "the execution counts have gaps, so a cell that ran may be missing"


def _drawn_with(cells: Sequence[Cell]) -> dict[str, str]:
    """The version that Matplotlib wrote into these cells' figures. Many notebooks have no other."""
    for output in (output for cell in cells for output in cell.outputs):
        with suppress(ValueError):
            start = "".join(str(record.table(output, "data").get("image/png"))[:400].split())[:200]
            if found := re.search(rb"Matplotlib version([\w.+]+),", base64.b64decode(start)):
                return {"matplotlib": found[1].decode()}
    return {}


def _was_reported(runner: ReplayRunner, cell: Cell, key: str) -> bool:
    return cell.id in runner.outcomes and bool(runner.outcomes[cell.id].report.get(key))


def _databases(runner: ReplayRunner, cells: Sequence[Cell]) -> list[str]:
    reports = (runner.outcomes[cell.id].report for cell in cells if cell.id in runner.outcomes)
    return sorted({name for report in reports for name in report.get("databases", ())})


def changed_inputs(runner: ReplayRunner, cells: Sequence[Cell]) -> Iterator[str]:
    """A cause for each file that these cells read and that has changed since the session."""
    for name, noted in _inputs_as_read(runner, cells):
        is_stamp = ":" in noted
        if is_stamp and matches_record(noted, runner.config.record.workspace / name):
            continue
        now = runner.original_hash(name)
        if now is None:
            yield f"the input {name} is missing"
        elif is_stamp:
            yield f"the input {name} has changed (it has another size or time)"
        elif now != noted:
            yield f"the input {name} has changed (its hash was {noted[:12]}, and is now {now[:12]})"
    yield from _added_inputs(runner, [c for c in cells if not record.is_cut(c, "files_read")])
    for cell in cells:
        if record.is_cut(cell, "files_read"):
            yield from _written_since(runner, cell)


def _inputs_as_read(runner: ReplayRunner, cells: Sequence[Cell]) -> list[tuple[str, str]]:
    """Each input of these cells, with every hash that it had when one of them read it."""
    recorded, start = runner.config.record, runner.initial_files
    found: dict[tuple[str, str], None] = {}
    for cell in cells:
        for name in record.effects(cell, "files_read"):
            if name not in recorded.inputs or name in start.files:
                continue  # The run makes it, or starts from a copy of it.
            if name in start.lost:  # It can only be as the session left it.
                reader = recorded.writers[name][-1]
            else:
                reader = recorded.inputs[name] if name in recorded.writers else cell
            if noted := recorded.hash_after(reader, name):
                found[name, noted] = None
    return list(found)


def _written_since(runner: ReplayRunner, cell: Cell) -> Iterator[str]:
    """A cause for each input that a cell's record had no room for, and that is newer than it."""
    recorded, outcome = runner.config.record, runner.outcomes.get(cell.id)
    try:
        began = datetime.fromisoformat(cell.meta.started or "").timestamp()
    except ValueError:
        return
    ended = began + (cell.meta.seconds or 0)
    known = {*record.effects(cell, "files_read"), *runner.initial_files.files, *runner.changes}
    for name in outcome.report.get("read", ()) if outcome and not runner.remote else ():
        if name not in known and not recorded.is_library_file(name):
            found = stamp(recorded.workspace / name, follow_links=True)
            if found and found.mtime > ended * 1e9:
                yield f"the input {name} was written after the session read it"


def _added_inputs(runner: ReplayRunner, cells: Sequence[Cell]) -> Iterator[str]:
    """A cause for each new file that a cell found in a folder and read."""
    recorded = runner.config.record
    if not any(syntax.has_call(cell.source, LISTS_FILES) for cell in cells):
        return
    known = {*recorded.inputs, *recorded.writers, *runner.changes}
    for cell in cells:
        suffixes = {PurePath(name).suffix for name in record.effects(cell, "files_read")}
        outcome = runner.outcomes.get(cell.id)
        for name in outcome.report.get("read", ()) if outcome else ():
            is_alike = PurePath(name).suffix in suffixes - {"", ".py"}
            if is_alike and name not in known and not recorded.is_library_file(name):
                yield f"the input {name} is new since the session"


def unseeded(runner: ReplayRunner, luck: Luck, cells: Sequence[Cell]) -> Iterator[str]:
    """A cause for each of these cells that was seen to draw random numbers without a seed."""
    for cell in cells:
        if cell.id in luck.cells and luck.cells[cell.id].has_drawn:
            yield f"{runner.config.record.label(cell.id)} draws unseeded random numbers"


def caveats(runner: ReplayRunner, cells: Sequence[Cell]) -> Iterator[str]:
    """What a verified result rests on besides its inputs and packages."""
    if any(_was_reported(runner, cell, "fetched") for cell in cells):
        yield "It fetches data from a server, which may answer differently another day."
    for name in _databases(runner, cells):
        yield (
            f"It queries the database {name}, whose rows may change. To run it elsewhere, set "
            f"`{url_variable(name)}` to that database's SQLAlchemy URL, and install its driver."
        )
    recorded = runner.config.record
    read = ((c, n) for c in cells for n in record.effects(c, "files_read") if n in recorded.inputs)
    unhashed = sorted({name for cell, name in read if not recorded.hash_after(cell, name)})
    if unhashed := [name for name in unhashed if name not in recorded.writers]:
        yield f"The session recorded no hash of {unhashed[0]}, so only the results were compared."
    if cut := [cell for cell in cells if record.is_cut(cell, "files_read")]:
        has_times = not runner.remote and all(cell.meta.started for cell in cut)
        yield (
            f"A cell's record names only {limits.EFFECT_ENTRIES:,} of its input files, and the "
            f"others were {'checked only by their times' if has_times else 'not checked'}."
        )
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
