"""Run a notebook from the top in a scratch kernel, and compare with the outputs that it has."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernel_agent.analysis import syntax
from kernel_agent.events import CellStatus, Output
from kernel_agent.export import initial_files, record
from kernel_agent.export.comparison.outputs import Comparison, Mismatch, error_text
from kernel_agent.export.comparison.timings import TimingFinder
from kernel_agent.export.runner import ReplayRunner
from kernel_agent.features.export.replay_config import replay_config
from kernel_agent.features.notebook import OUR_MAGICS
from kernel_agent.features.notebook.editor import NotebookEditor
from kernel_agent.features.notebook.history import as_recorded
from kernel_agent.notebook.cells import FAILS_TAG, Cell

_COMPILED = re.compile(r"__pycache__/(\w+)\..*")


def code_cells(cells: Sequence[Cell]) -> list[Cell]:
    """The cells that a check runs. One that asks the agent would ask it again."""
    code = (cell for cell in cells if cell.kind == "code" and cell.source.strip())
    return [cell for cell in code if not cell.source.lstrip().startswith(OUR_MAGICS)]


@dataclass
class Trial:
    """What came of one run. The dictionaries are by the cells' ids, in the order of the run."""

    cells: Sequence[Cell]
    outputs: dict[str, list[Output]] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    mismatches: dict[str, Mismatch] = field(default_factory=dict)
    unchecked: dict[str, str] = field(default_factory=dict)
    """The cells that were stopped or never reached, each with a clause that says why."""
    random: list[str] = field(default_factory=list)
    """The cells that drew random numbers with no seed."""
    matched: int = 0
    """How many cells showed something, and the same as before."""
    files: dict[str, str] = field(default_factory=dict)
    """The folder's files that were read or named, each with the first cell that did so."""

    @property
    def faulty(self) -> list[str]:
        return [c.id for c in self.cells if c.id in self.errors or c.id in self.mismatches]


async def run_trial(
    editor: NotebookEditor, cells: Sequence[Cell], python: str, without: Collection[str] = ()
) -> Trial:
    """Run all the cells, past any error, and `without` some of the folder's files.

    `python` is the interpreter of the person's kernel.
    """
    state, code = editor.state, code_cells(cells)
    settings = state.settings
    if editor.gateway is not None:
        settings = settings.model_copy(update={"gateway": editor.gateway()})
    elif not state.kernel.link.remote:
        kernel = settings.kernel.model_copy(update={"python": python, "name": None})
        settings = settings.model_copy(update={"kernel": kernel})
    # The session's folder may hold more of the project, which the notebook reaches with `..`.
    is_inside = editor.folder.is_relative_to(state.cwd)
    recorded = as_recorded(code, state.cwd if is_inside else editor.folder)
    config = replace(replay_config(recorded, settings, state.emit), earlier_contents=lambda *_: {})
    files = initial_files.before_session(recorded, config.earlier_contents)
    files.needed += without  # Only a copy can be removed, and not a file behind a link.
    files.files |= dict.fromkeys(without)
    async with ReplayRunner(config, files, editor.folder) as runner:
        await runner.run_cells(code)
    trial, comparison, timings = Trial(cells), Comparison(settings.replay), TimingFinder()
    for cell in code:
        outcome, timing = runner.outcomes.get(cell.id), timings.lines(cell.source)
        for path in _files_used(editor, runner, cell):
            trial.files.setdefault(path, cell.id)
        if outcome is None:
            trial.unchecked[cell.id] = "the kernel had died before it"
        elif outcome.blocked_effect:
            trial.unchecked[cell.id] = f"it {outcome.blocked_effect}, which a check must not repeat"
        elif outcome.status is not CellStatus.OK and not _is_meant_to_fail(cell, outcome.outputs):
            trial.errors[cell.id] = outcome.error
        else:
            trial.outputs[cell.id] = outcome.outputs
            if outcome.report.get("draws"):
                trial.random.append(cell.id)
            if not record.has_outputs(cell):
                continue
            if mismatch := comparison.outputs(cell.outputs, outcome.outputs, timing):
                trial.mismatches[cell.id] = mismatch
            elif cell.outputs:
                trial.matched += 1
    return trial


def _files_used(editor: NotebookEditor, runner: ReplayRunner, cell: Cell) -> Iterator[str]:
    """The files that a cell read, and those that it names, since a library in C reads unseen."""
    recorded, outcome = runner.config.record, runner.outcomes.get(cell.id)
    read = [_COMPILED.sub(r"\1.py", p) for p in outcome.report.get("read", ())] if outcome else []
    named = []
    for text in syntax.strings(syntax.tree(cell.source)):
        file = Path(os.path.normpath(editor.folder / text))
        if file.is_relative_to(recorded.workspace) and os.path.isfile(file):
            named.append(file.relative_to(recorded.workspace).as_posix())
    for path in (*read, *named):
        was_there = runner.remote or os.path.isfile(recorded.workspace / path)
        if was_there and record.is_inside(path) and not recorded.is_library_file(path):
            yield path


def _is_meant_to_fail(cell: Cell, outputs: Sequence[Output]) -> bool:
    tags = cell.data["metadata"].get("tags")
    is_tagged = isinstance(tags, list) and FAILS_TAG in tags
    return is_tagged and error_text(cell.outputs) == error_text(outputs)
