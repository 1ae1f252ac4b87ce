"""Make a notebook reproducible: find its hidden state, mend it, and prove the result."""

import asyncio
import difflib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from kernel_agent.errors import ConfigError
from kernel_agent.events import Output
from kernel_agent.export.comparison.outputs import Mismatch
from kernel_agent.features.notebook import OUR_MAGICS
from kernel_agent.features.notebook.document import Content, neighbours, with_content
from kernel_agent.features.notebook.draft import EditError, View
from kernel_agent.features.notebook.editor import NotebookEditor
from kernel_agent.features.notebook.history import History, Run
from kernel_agent.features.notebook.mending import Order, Plan, Restored
from kernel_agent.features.notebook.requests import NOT_SHARED
from kernel_agent.features.notebook.trial import Trial, code_cells, run_trial
from kernel_agent.features.undo.effects import listed
from kernel_agent.kernels import calls
from kernel_agent.notebook.cells import Cell
from kernel_agent.session import transcript

_ROUNDS = 3
"""A mend can break a cell that worked by luck. The next round then takes that cell in too."""
_MAX_EXCERPT = 60
_MAX_LINES_OF_A_KIND = 20
_EDITED_MEANWHILE = (
    "The code was edited during the check, so there is no verdict and nothing is proposed. "
    "Run it again."
)


async def check_for_person(editor: NotebookEditor) -> str:
    """`/reproduce`. The model is told the report too, if the notebook is shared with it."""
    state, document = editor.state, editor.draft.document
    await transcript.begin(state)
    history = await state.kernel.call(calls.inputs_since, count=0)
    python = await state.kernel.call(calls.interpreter)
    owner = partial(editor.record_action, f"Make {document.name} reproducible.")
    try:
        report = state.secrets.mask(await _reproduce(editor, owner, history, python))
        if document.is_shared:
            state.tell(f"The person had their notebook checked:\n{report}")
    except EditError as error:
        raise ConfigError(str(error)) from None
    finally:
        state.flush()
    return report


async def check_for_model(
    editor: NotebookEditor, cell: Cell, history: list[dict[str, Any]], python: str
) -> str:
    """`rt.notebook.check()`. The kernel is busy with that call, so the call brings its history."""
    await editor.draft.view()
    if not editor.draft.document.is_shared:
        raise PermissionError(NOT_SHARED)
    editor.requests.check_may_edit()
    return editor.state.secrets.mask(await _reproduce(editor, lambda: cell, history, python))


async def _reproduce(
    editor: NotebookEditor, owner: Callable[[], Cell], entries: list[dict[str, Any]], python: str
) -> str:
    """Check the notebook, propose the edits that mend it, and return the report.

    `entries` is the kernel's history, and `owner` gives the session's cell for the edits.
    """
    draft = editor.draft
    view = await draft.view(None)
    if not code_cells(view.cells):
        raise ConfigError(f"{draft.document.name} has no code to run.")
    runs = _standing(editor, entries)
    history = await asyncio.to_thread(History, runs, code_cells(view.cells), editor.folder)
    check = Reproduction(editor, view, history, python)
    await check.run()
    contents = check.contents()
    may_apply = editor.state.settings.safety.mode != "plan" or not draft.applies_at_once
    async with draft.lock:
        now = await draft.view()
        if _sources(now.cells) != _sources(view.cells):
            return "\n".join([_EDITED_MEANWHILE, *check.findings()])
        if contents and may_apply:
            await draft.change(
                now, owner(), contents, at_once=draft.applies_at_once, reasons=check.reasons
            )
    done = "made" if draft.applies_at_once and may_apply else "proposed"
    return "\n".join([check.verdict(len(contents), done), *check.findings()])


def _sources(cells: Sequence[Cell]) -> list[tuple[str, str]]:
    return [(cell.id, cell.source) for cell in code_cells(cells)]


def _standing(editor: NotebookEditor, entries: list[dict[str, Any]]) -> list[Run]:
    """The kernel's history, less the agent's cells that were undone or put back."""
    cells, mask = editor.state.notebook.cells, editor.state.secrets.mask
    gone = {(cell.meta.put_back, cell.source.strip()) for cell in cells}
    gone |= {((c.meta.undo or {}).get("execution_count"), c.source.strip()) for c in cells}
    runs = []
    for entry in entries:
        source = entry["source"].strip()
        is_usable = mask(source) == source and not source.startswith(OUR_MAGICS)
        if is_usable and (entry["count"], source) not in gone:
            runs.append(Run(entry["source"], entry["count"], entry["failed"]))
    return runs


def as_cell(restored: Restored) -> Cell:
    return with_content(restored.id, Content(source=restored.source))


class Reproduction:
    """One check of a notebook. Each plan is tried in a new kernel, and the best one is kept."""

    def __init__(self, editor: NotebookEditor, view: View, history: History, python: str) -> None:
        self._editor, self._view, self._history, self._python = editor, view, history, python
        self._plan: Plan | None = None
        self._refreshed: dict[str, Mismatch] = {}
        """The cells that get new outputs, each with how its old ones differ."""
        self._unstable: dict[str, Mismatch] = {}
        self._left_out: list[str] = []
        """The files that the kernel made, and that the notebook reads without making them."""
        self._faulty_by_variables: list[str] = []
        """The cells that were still faulty when only variables had been mended."""
        self.reasons: dict[str, str] = {}
        """For each changed cell, what its diff says."""

    async def _try(self, cells: Sequence[Cell]) -> Trial:
        return await run_trial(self._editor, cells, self._python, self._left_out)

    def _targets(self, trial: Trial) -> list[str]:
        """The faulty cells that the history may explain. An edited cell is rightly different."""
        known, edited = self._history.run_of, self._history.edited_from
        return [c for c in trial.faulty if c in known and (c in trial.errors or c not in edited)]

    def _score(self, trial: Trial) -> tuple[int, int]:
        return len(trial.errors) + len(trial.unchecked), len(self._targets(trial))

    async def run(self) -> None:
        cells, history = self._view.cells, self._history
        self._first = self._best = await self._try(cells)
        for path, reader in self._first.files.items():
            if not history.cells_make(path) and history.follow_file(path, reader):
                self._left_out.append(path)
        if self._left_out:
            self._first = self._best = await self._try(cells)
        tried = [[cell.source for cell in cells]]
        for wide in (False, True):
            self._faulty_by_variables = self._best.faulty
            targets = self._targets(self._first) if self._targets(self._best) else []
            for _ in range(_ROUNDS if targets else 0):
                plan = Plan(history, targets, wide=wide)
                arranged = plan.arrange(cells, as_cell)
                if (sources := [cell.source for cell in arranged]) in tried:
                    break
                tried.append(sources)
                trial = await self._try(arranged)
                if self._score(trial) < self._score(self._best):
                    self._best, self._plan = trial, plan
                targets = list(dict.fromkeys([*targets, *self._targets(trial)]))
        await self._refresh_outputs()

    async def _refresh_outputs(self) -> None:
        """Take the run's outputs for stale cells, if a second run gives the same."""
        self._proof = best = self._best
        for cell in best.cells:
            if cell.id in best.errors or cell.id in best.unchecked:
                break  # The cells below did not get what they need, so their outputs say nothing.
            if cell.id in best.mismatches:
                self._refreshed[cell.id] = best.mismatches[cell.id]
        if self._refreshed:
            renewed = [
                with_content(c.id, self._renewed(c), c) if c.id in self._refreshed else c
                for c in best.cells
            ]
            self._proof = await self._try(renewed)
            for cell_id in self._proof.faulty:
                if cell_id in self._refreshed:
                    self._unstable[cell_id] = self._refreshed.pop(cell_id)

    def _renewed(self, cell: Cell) -> Content:
        """A cell with the run's outputs. It has no count, as the person's kernel has not run it."""
        outputs = [_without_count(output) for output in self._best.outputs.get(cell.id, ())]
        return Content(source=cell.source, outputs=outputs, is_trusted=True)

    def contents(self) -> dict[str, Content | None]:
        """The edits, from the top down."""
        old, new = ([cell.id for cell in cells] for cells in (self._view.cells, self._best.cells))
        blocks = difflib.SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
        staying = {cell_id for block in blocks for cell_id in new[block.b :][: block.size]}
        contents: dict[str, Content | None] = {}
        for place, cell in enumerate(self._best.cells):
            content = Content.model_validate({"kind": cell.kind, "source": cell.source})
            if cell.id in self._refreshed:
                content = self._renewed(cell)
                self.reasons[cell.id] = "Its output was stale. This is what a fresh run shows."
            if cell.id not in staying:
                content.follows = neighbours(new, place)
                self.reasons[cell.id] = (
                    "It ran out of order."
                    if cell.id in old
                    else "Restored from the kernel's history."
                )
            if cell.id in self.reasons:
                contents[cell.id] = content
        return contents

    def verdict(self, edits: int, done: str) -> str:
        name, proof = self._editor.draft.document.name, self._proof
        outputs = "1 output" if proof.matched == 1 else f"{proof.matched} outputs"
        ran = f"it ran from the top in a new kernel, and gave the same {outputs}"
        count = "1 edit" if edits == 1 else f"{edits} edits"
        if proof.faulty or proof.unchecked or self._unstable:
            state = "is not reproducible" if proof.faulty else "could not be checked in full"
            partly = f" The {count} {done} mend only part of it." if edits else ""
            return f"{name} {state}.{partly}"
        if not proof.matched:
            ran = "it ran from the top in a new kernel, but has no output to compare"
        given = ", given the files that it found in its folder" if self._inputs() else ""
        if not edits:
            pending = " with the proposed changes" if self._view.pending else ""
            claim = "is reproducible" if proof.matched else "runs"
            return f"{name} {claim}{pending}{given}: {ran}."
        if stale := len(self._refreshed):
            changing = "1 output changes" if stale == 1 else f"{stale} outputs change"
            ran = f"{changing}, and it ran from the top in a new kernel with the new ones"
        return f"{name} did not reproduce. With the {count} {done}, {ran}{given}."

    def _inputs(self) -> list[str]:
        """The files that the last run took from the folder."""
        used = (path for path in self._proof.files if path not in self._left_out)
        return [path for path in used if not self._history.cells_make(path)]

    def _label(self, cell_id: str) -> str:
        """A cell's place, with its execution count and its place after the edits if they differ."""
        if (cell := self._view.actual.get(cell_id)) is None:
            return "a new cell"
        label, count = self._view.label(cell_id), cell.data.get("execution_count")
        others = [] if count is None or label == f"cell {count}" else [f"run as [{count}]"]
        # Changes that were waiting already are among the cells, as Accept all takes them too.
        later = f"cell {[each.id for each in self._best.cells].index(cell_id) + 1}"
        if later != label:
            others.append(f"{later} after the edits")
        return f"{label} ({', '.join(others)})" if others else label

    def findings(self) -> Iterator[str]:
        for lines in (self._structure(), self._stale(), self._unmended(), self._files()):
            found = list(dict.fromkeys(lines))
            yield from found[:_MAX_LINES_OF_A_KIND]
            if len(found) > _MAX_LINES_OF_A_KIND:
                yield f"There are {len(found) - _MAX_LINES_OF_A_KIND} more like these."

    def _structure(self) -> Iterator[str]:
        if self._plan is None:
            return
        for restored in self._plan.restored.values():
            lines = restored.source.splitlines()
            code = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
            yield (
                f"Deleted code: {self._dependence(restored)} `{_excerpt(code)}`, "
                "which no cell has any more."
            )
        places = {cell.id: place for place, cell in enumerate(self._view.cells)}
        early: dict[str, list[Order]] = defaultdict(list)
        for order in self._plan.orders:
            if places.get(order.first, -1) > places.get(order.second, len(places)):
                early[order.first].append(order)
        for cell_id, orders in early.items():
            # Going above the highest of the cells that need it settles the others too.
            order = min(orders, key=lambda each: places[each.second])
            what = "state" if order.name.startswith("~") else f"`{order.name}`"
            yield (
                f"Out of order: {self._label(cell_id)} must run before "
                f"{self._label(order.second)}, because of the {what} that they share."
            )

    def _dependence(self, restored: Restored) -> str:
        """Which cells need restored code, as the start of a sentence."""
        clauses, told = [], set[str]()
        for cell_id, needs in restored.needed_by.items():
            if names := {name for name in needs if not name.startswith("~")} - told:
                clauses.append(f"{self._label(cell_id)} depends on {_quoted(sorted(names))}")
                told |= names
        if clauses:
            return f"{listed(clauses, 3, ', and ')} from"
        # Any cell may read a setting, so the code does not tell which one does. The runs narrow it.
        suspects = [c for c in restored.needed_by if c in self._faulty_by_variables]
        mended = [self._label(c) for c in suspects if c not in self._best.faulty]
        return f"{listed(mended, 3, ' or ') or 'the notebook'} may depend on"

    def _stale(self) -> Iterator[str]:
        for number, (cell_id, mismatch) in enumerate(self._refreshed.items()):
            cause = self._cause(cell_id) if number < _MAX_LINES_OF_A_KIND else ""
            yield f"Stale output: {self._label(cell_id)} {_difference(mismatch)}. {cause}"

    def _cause(self, cell_id: str) -> str:
        if cell_id in self._history.edited_from:
            return "It was edited after it ran."
        plan = Plan(self._history, [cell_id], wide=False)
        if cell_id in plan.outdated:
            cell, name = plan.outdated[cell_id]
            return f"It ran before {self._label(cell)} was changed, which sets `{name}`."
        if cell_id in plan.repeated:
            cell, name = plan.repeated[cell_id]
            return f"It may be because {self._label(cell)} ran more than once, changing `{name}`."
        if not self._history.is_known:
            return "This kernel has not run the notebook, so there is no history to tell why."
        return "The history does not tell why. A file that it reads may have changed."

    def _unmended(self) -> Iterator[str]:
        proof = self._proof
        for cell_id, error in proof.errors.items():
            yield f"Not mended: {self._label(cell_id)} fails with {_excerpt(error, 200)}"
        for cell_id in self._unstable:
            yield f"Not mended: {self._label(cell_id)} shows something else in each run."
        for cell_id, mismatch in proof.mismatches.items():
            if cell_id not in self._unstable:
                yield f"Not mended: {self._label(cell_id)} {_difference(mismatch)}."
        for cell_id, why in proof.unchecked.items():
            yield f"Not checked: {self._label(cell_id)}, because {why}."
        for cell_id in proof.random:
            yield f"No seed: {self._label(cell_id)} draws random numbers, so a match may be luck."

    def _files(self) -> Iterator[str]:
        if names := _quoted(self._left_out):
            yield f"Left out: the check ran without what earlier code had written: {names}."
        if names := _quoted(self._inputs()):
            yield f"Input files: the check cannot tell what wrote the files that it took: {names}."


def _quoted(names: Sequence[str]) -> str:
    return listed([f"`{name}`" for name in names], 8)


def _without_count(output: Output) -> Output:
    return output | {"execution_count": None} if "execution_count" in output else output


def _difference(mismatch: Mismatch) -> str:
    if not (mismatch.before or mismatch.now):
        return f"differs from a fresh run in {mismatch.what}"
    return f"shows `{_excerpt(mismatch.before)}`, and a fresh run `{_excerpt(mismatch.now)}`"


def _excerpt(text: str, limit: int = _MAX_EXCERPT) -> str:
    line = "; ".join(part.strip() for part in text.strip().splitlines() if part.strip())
    return line if len(line) <= limit else f"{line[: limit - 3]}..."
