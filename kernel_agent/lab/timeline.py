"""The session's notebook as the list of items that the panel shows."""

import re
from typing import Any

from kernel_agent.events import Output
from kernel_agent.export.sources.answer_calls import as_plain_display, calls_answer
from kernel_agent.features.notebook.changes import Change, stored_in
from kernel_agent.features.notebook.document import Content
from kernel_agent.lab.outputs import for_display
from kernel_agent.notebook.cells import Cell, Role, new_id
from kernel_agent.notebook.outputs import stream
from kernel_agent.notebook.store import Notebook

Item = dict[str, Any]
_VERDICTS = {"pending": "", "applied": "accepted", "rejected": "rejected", "replaced": "replaced"}
_DENIED = re.compile(r"The person (?:has already )?denied (?:leave to (.+?)\. Do not|this cell)")
_ADVICE = re.compile(r" (Do not try another|Go on by reading|Use another name|Write in the work).*")


class Timeline:
    """Keeps the panel's items in step with the notebook.

    It reads only new and edited cells, so a step costs the same however long the session is.
    """

    def __init__(self, notebook: Notebook) -> None:
        self._notebook = notebook
        self._items: dict[str, Item] = {}
        self._cells: list[Cell] | None = None
        self._read = self._edits = 0
        self._running: str | None = None
        self._outputs: list[Output] = []
        """The running cell's outputs, which the notebook gets only when it ends."""

    def items(self) -> list[Item]:
        return [self._live(item) for item in self._items.values()]

    def _live(self, item: Item) -> Item:
        if item["id"] != self._running or item["status"] not in ("pending", "running"):
            return item
        return item | {"status": "running", "outputs": list(self._outputs)}

    def refresh(self) -> tuple[bool, list[Item]]:
        """Read the notebook. Returns whether the list was rebuilt, and the changed items."""
        notebook = self._notebook
        rebuilt = self._cells is not notebook.cells
        if rebuilt:
            self._cells, self._items, self._read = notebook.cells, {}, 0
        edited = [index for index in notebook.edits[self._edits :] if index < self._read]
        indexes = [*dict.fromkeys(edited), *range(self._read, len(notebook.cells))]
        self._read, self._edits = len(notebook.cells), len(notebook.edits)
        changed = {i["id"]: i for index in indexes if (i := _item(notebook.cells[index]))}
        self._items |= changed
        if self._running in self._items:
            changed[self._running] = self._items[self._running]
        return rebuilt, [self._live(item) for item in changed.values()]

    def notice(self, text: str, level: str, file: str | None = None) -> Item:
        """Add a message for the user, which is not saved in the notebook. It may offer a file."""
        item: Item = {"id": new_id(), "kind": "notice", "text": text, "status": level, "file": file}
        self._items[item["id"]] = item
        return item

    def set_running(self, cell_id: str | None) -> None:
        self._running, self._outputs = cell_id, []

    def set_outputs(self, outputs: list[Output]) -> Item:
        """Take the running cell's outputs. Returns those from the first that has changed."""
        old, self._outputs = self._outputs, for_display(outputs)
        pairs = enumerate(zip(old, self._outputs, strict=False))
        place = next((n for n, (a, b) in pairs if a != b), min(len(old), len(self._outputs)))
        return {"id": self._running, "place": place, "outputs": self._outputs[place:]}

    def partial_answer(self, text: str) -> Item:
        """Keep what was streamed of a reply that was stopped. It is not saved in the notebook."""
        item = {"id": new_id(), "kind": "answer", "text": text, "status": "stopped"}
        self._items[item["id"]] = item
        return item


def _or_empty(kind: type, value: Any) -> Any:
    """The value if it has this type, else an empty one. Anyone may have edited the notebook."""
    return value if isinstance(value, kind) else kind()


def _item(cell: Cell) -> Item | None:
    role, meta = cell.role, cell.meta
    if role is Role.NOTICE and meta.fix is not None:
        return {"id": cell.id, "kind": "answer", "text": "", "status": "", "fix": _fix(cell)}
    if role in (Role.SETUP, Role.NOTICE) or meta.mirrored is not None:
        return None
    item: Item = {
        "id": cell.id,
        "text": cell.text,
        "status": meta.status or "",
        "reasoning": meta.reasoning or "",
        "warnings": [
            str(warning.get("text", ""))
            for warning in _or_empty(list, meta.stored.get("warnings"))
            if isinstance(warning, dict)
        ],
    }
    if role is Role.CALL or (role is None and cell.kind != "markdown"):
        outputs = for_display(_or_empty(list, cell.outputs))
        if meta.status == "refused":
            outputs = _without_advice(outputs)
            # A refused cell may have run. The check of consent notes what it could not reverse.
            if (meta.changes or "").startswith("not put back"):
                item["status"] = "not_put_back"
            elif meta.started and meta.put_back is None:
                item["status"] = "refused_midway"
        item["in_notebook"] = meta.notebook_cell
        item["edits_notebook"] = "rt.notebook" in cell.source
        diffs = {name: str(text) for name, text in (meta.diffs or {}).items()}
        changes = meta.changes or ""
        if calls_answer(cell.source):  # The person's notebook has no `rt`.
            item["to_insert"] = as_plain_display(cell.source)
        return item | {"kind": "cell", "outputs": outputs, "changes": changes, "diffs": diffs}
    if role is Role.ASSISTANT:
        sources = [s for s in meta.sources or [] if isinstance(s, dict)]
        return item | {"kind": "answer", "sources": sources, "fix": _fix(cell)}
    if role is Role.SUMMARY:
        return item | {"kind": "summary"}
    bundles = (cell.data.get("attachments") or {}).values()
    images = [
        f"data:{kind};base64,{data}"
        for bundle in bundles
        for kind, data in bundle.items()
        if kind.startswith("image/")
    ]
    return item | {"kind": "prompt", "images": images}


def _without_advice(outputs: list[Output]) -> list[Output]:
    """A refused cell's outputs, with the note to the model put in words for the person."""
    if not outputs or not (note := str(outputs[-1].get("text", ""))).startswith("["):
        return outputs
    if denied := _DENIED.search(note):
        text = f"You did not allow it to {denied[1]}." if denied[1] else "You did not allow it."
    else:
        text = _ADVICE.sub("", note.strip().removeprefix("[").removesuffix("]"))
    # The guard's own error repeats the note.
    kept = [output for output in outputs[:-1] if not _DENIED.search(str(output.get("evalue")))]
    return [*kept, stream(text, "stdout")]


def _fix(cell: Cell) -> Item | None:
    """The change that Fix or a prompt in a cell led to, and what became of it."""
    if change := next(stored_in(cell), None):
        verdict = "undone" if change.is_undone else _VERDICTS[change.status]
        return {"change": change.id, "diff": change.diff(), "verdict": verdict}
    if stored := cell.meta.fix:  # The first release kept it on the answer.
        before, after = (Content(source=_or_empty(str, stored.get(k))) for k in ("before", "after"))
        diff = Change(document="", cell="", before=before, after=after).diff()
        return {"diff": diff, "verdict": _or_empty(str, stored.get("verdict")) or "proposed"}
    return None
