"""What undo and redo tell the person: the turns on offer, and what was and was not put back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from kernel_agent.config.language import Text, localise
from kernel_agent.features.undo.effects import listed
from kernel_agent.features.undo.history import History, Turn, Undone

Action = Literal["undo", "redo"]
_MAX_NAMES = 12
_MAX_REASONS = 8
_ONE_TURN = {
    "undo": Text("Undid {prompts}.", zh="已撤销 {prompts}。"),
    "redo": Text("Redid {prompts}.", zh="已重做 {prompts}。"),
}
_SEVERAL_TURNS = {
    "undo": Text("Undid {count} turns: {prompts}.", zh="已撤销 {count} 轮：{prompts}。"),
    "redo": Text("Redid {count} turns: {prompts}.", zh="已重做 {count} 轮：{prompts}。"),
}
_UNSURE = Text("Please check {what}: {reason}.", zh="请检查，{what}：{reason}。")
_LEFT = {
    "undo": Text("Not undone, {what}: {reason}.", zh="未撤销，{what}：{reason}。"),
    "redo": Text("Not redone, {what}: {reason}.", zh="未重做，{what}：{reason}。"),
}


@dataclass(frozen=True)
class Undoable:
    """A turn that can be taken back."""

    prompt: str
    time: str
    cells: tuple[str, ...]
    """The ids of its calls that ran."""
    files: tuple[str, ...]
    variables: tuple[str, ...]
    number: int = 1
    """1 for the latest turn. An undo to this number takes this turn and all later ones."""

    @property
    def summary(self) -> str:
        parts = ["1 cell" if len(self.cells) == 1 else f"{len(self.cells)} cells"]
        if self.files:
            parts.append(f"files: {listed(self.files)}")
        if self.variables:
            parts.append(f"variables: {listed(self.variables)}")
        return f"{quoted(self.prompt)} ({'; '.join(parts)})"


@dataclass(frozen=True)
class Left:
    """Something that an undo or a redo did not put back, or could not check."""

    kind: str
    """Such as `file`, `variable`, `connection`, `program`, `commit`, `step` or `cell`."""
    name: str
    reason: str


@dataclass(frozen=True)
class UndoResult:
    """What an undo or a redo put back, and what it could not."""

    prompt: str
    """The prompt of the earliest turn that was taken."""
    cells: tuple[str, ...]
    restored: tuple[str, ...]
    """Files that are back as they were. A folder's name ends in a slash."""
    removed: tuple[str, ...]
    """Files that the turns had made or, in a redo, deleted."""
    variables: tuple[str, ...]
    """Names that are back as they were, or unbound again."""
    not_restored: tuple[Left, ...]
    prompts: tuple[str, ...] = ()
    """The prompt of each turn that was taken, the latest first."""
    action: Action = "undo"
    notes: tuple[str, ...] = ()
    """Sentences on all else, such as a merge that was taken back."""
    removed_variables: tuple[str, ...] = ()
    """Those of `variables` that no longer exist."""

    @property
    def summary(self) -> str:
        prompts = self.prompts or (self.prompt,)
        heading = (_ONE_TURN if len(prompts) == 1 else _SEVERAL_TURNS)[self.action]
        lines = [heading.format(count=len(prompts), prompts=", ".join(map(quoted, prompts)))]
        kept = sorted(set(self.variables) - set(self.removed_variables))
        for label, names in (
            (Text("Restored: {0}", zh="已恢复：{0}"), self.restored),
            (Text("Removed: {0}", zh="已移除：{0}"), self.removed),
            (Text("Variables put back: {0}", zh="已还原变量：{0}"), kept),
            (Text("Variables removed: {0}", zh="已移除变量：{0}"), self.removed_variables),
        ):
            if names:
                lines.append(label.format(listed(_outermost(names), _MAX_NAMES)))
        return join_lines([*lines, *self._left_lines(), *self.notes])

    def _left_lines(self) -> list[Text]:
        """What was left as it is, and then the files that were put back with a doubt."""
        changed = {name.rstrip("/") for name in (*self.restored, *self.removed)}
        left: list[Left] = []
        unsure: list[Left] = []
        for item in self.not_restored:
            (unsure if item.kind == "file" and item.name in changed else left).append(item)
        return [*_grouped(left, _LEFT[self.action]), *_grouped(unsure, _UNSURE)]


def _grouped(items: Sequence[Left], line: Text) -> Iterator[Text]:
    """One line for each kind and reason. Past a few reasons, a kind's rest share one line."""
    kinds: dict[str, dict[str, list[str]]] = {}
    for item in items:
        kinds.setdefault(item.kind, {}).setdefault(item.reason, []).append(item.name)
    for kind, by_reason in kinds.items():
        groups = list(by_reason.items())
        if len(groups) > _MAX_REASONS:
            rest = [name for _, names in groups[_MAX_REASONS - 1 :] for name in names]
            groups[_MAX_REASONS - 1 :] = [("for other reasons", rest)]
        for reason, names in groups:
            label = kind if len(names) == 1 else f"{kind}s"
            yield line.format(what=f"{label} {listed(names, _MAX_NAMES)}", reason=reason)


def quoted(prompt: str) -> str:
    """A prompt on one short line, in quotes."""
    line = "".join(c for c in " ".join(prompt.split())[:200] if c.isprintable())
    return f'"{line if len(line) <= 60 else line[:57] + "..."}"'


def passed_over(prompts: Sequence[str]) -> Text | None:
    """Say why an undo took an earlier turn than the last."""
    if not prompts:
        return None
    text = Text(
        "That is an earlier turn: no cell ran for {0}.",
        zh="撤销的是更早的一轮：{0} 没有运行单元格。",
    )
    return text.format(listed([quoted(prompt) for prompt in prompts]))


def join_lines(lines: Sequence[str]) -> Text:
    return Text("\n".join(lines), zh="\n".join(localise(line, "zh") for line in lines))


def _outermost(names: Sequence[str]) -> list[str]:
    """Leave out the paths that are inside a listed folder."""
    folders = {PurePosixPath(name) for name in names if name.endswith("/")}
    return [name for name in names if folders.isdisjoint(PurePosixPath(name).parents)]


def describe(turn: Turn, number: int) -> Undoable:
    in_doubt = set(turn.names("writer_unknown"))
    return Undoable(
        turn.prompt,
        turn.time,
        tuple(cell.id for cell in turn.cells),
        tuple(p for p in turn.names("files_written", "files_deleted") if p not in in_doubt),
        turn.names("bound", "changed", "deleted"),
        number,
    )


def undo_list(history: History, command: str) -> Text:
    """The turns that can be undone, and what `command N` does with them."""
    if not history.undoable:
        return Text("There is no turn to undo.", zh="没有可撤销的轮次。")
    heading = Text(
        "Turns to undo, the latest first. `{0} N` takes back turns 1 to N.",
        zh="可撤销的轮次，最新的在前。`{0} N` 会撤销第 1 至第 N 轮。",
    )
    lines = (f"{n}. {describe(turn, n).summary}" for n, turn in enumerate(history.undoable, 1))
    return join_lines([heading.format(command), *lines])


def redo_list(history: History, command: str) -> Text:
    """What can be redone now, and what can be once later turns are undone."""
    lines: list[str] = []
    if ready := history.redoable:
        heading = Text(
            "Undone, the latest undo first. `{0} N` brings back entry N.",
            zh="已撤销的轮次，最近撤销的在前。`{0} N` 会重做第 N 项。",
        )
        lines.append(heading.format(command))
        lines += (f"{number}. {_prompts(undone)}" for number, undone in enumerate(ready, 1))
    lines += (waiting(undone) for undone in history.undone if undone.later_turns)
    if deeper := [u for u in history.undone if not u.is_ready and not u.later_turns]:
        text = Text("Can be redone after those: {0}", zh="随后还可重做：{0}")
        lines.append(text.format(listed([_prompts(undone) for undone in deeper], 5, "; ")))
    return join_lines(lines)


def waiting(undone: Undone) -> Text:
    """Say how to get to a redo that later turns are in the way of."""
    text = Text(
        "To redo {prompts}, first undo the {count} turns made since. They can be redone too.",
        zh="要重做 {prompts}，请先撤销此后的 {count} 轮。它们同样可以重做。",
    )
    if undone.later_turns == 1:
        text = Text(
            "To redo {prompts}, first undo the turn made since. That can be redone too.",
            **text.translations,
        )
    return text.format(prompts=_prompts(undone), count=undone.later_turns)


def _prompts(undone: Undone) -> str:
    return ", ".join(quoted(turn.prompt) for turn in undone.turns)
