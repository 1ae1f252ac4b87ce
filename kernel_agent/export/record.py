"""Read what a notebook records of its own run, checking types since anyone may edit it."""

import ast
import copy
import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Self

from kernel_agent import limits
from kernel_agent.errors import ConfigError
from kernel_agent.events import CellStatus
from kernel_agent.export import tags
from kernel_agent.notebook.cells import Cell, Role, cell_numbers
from kernel_agent.notebook.store import Notebook
from kernel_agent.runtime.replay.scratch_copy import is_tool_folder

_CUT_SHORT = (CellStatus.TIMEOUT, CellStatus.INTERRUPTED, CellStatus.UNKNOWN, CellStatus.DIED)
_SAVED_BY_HOST = {
    "plan": r"\.plan\.md$",
    "remember": r"(?i)^(AGENTS|CLAUDE)\.md$",
    "save_skill": r"^\.agents/",
}
CONCLUSION = re.compile(r"(## Conclusion|\*\*Conclusion\*\*)\n")
_CHDIR = re.compile(
    r"""^(os\.chdir\(os\.path\.join\(get_ipython\(\)\.starting_dir, )('.*'|".*")(?=\)\)$)""", re.M
)


def folders(source: str) -> list[str]:
    """The folders that a setup cell changes to, relative to its notebook."""
    found = []
    for match in _CHDIR.finditer(source):
        try:
            found.append(str(ast.literal_eval(match[2])))
        except (SyntaxError, ValueError):
            continue
    return found


def with_folders(source: str, change: Callable[[str], str]) -> str:
    """The source, with `change` applied to each folder that `folders` finds."""

    def replace(match: re.Match[str]) -> str:
        found = folders(f"{match[0]}))")
        return match[1] + repr(change(found[0])) if found else match[0]

    return _CHDIR.sub(replace, source)


def effects(cell: Cell, key: str) -> list[str]:
    """One list from the cell's recorded effects, such as `files_read`."""
    found = (cell.meta.effects or {}).get(key)
    return [item for item in found if isinstance(item, str)] if isinstance(found, list) else []


def is_cut(cell: Cell, *keys: str) -> bool:
    """Whether one of these lists of the cell's effects has reached its limit, and may lack some."""
    return any(len(effects(cell, key)) >= limits.EFFECT_ENTRIES for key in keys)


def has_effects(cell: Cell) -> bool:
    return cell.meta.effects is not None


def provenance(cell: Cell) -> dict[str, Any]:
    return cell.meta.provenance or {}


def replies(cell: Cell) -> list[dict[str, Any]]:
    """The host's replies to the calls that the cell made."""
    return [reply for reply in cell.meta.replies or () if isinstance(reply, dict)]


def table(holder: dict[str, Any], key: str) -> dict[str, Any]:
    """The object under a key, or an empty one if the value is anything else."""
    return found if isinstance(found := holder.get(key), dict) else {}


def is_inside(name: str) -> bool:
    """Whether a recorded path is one of the working folder's."""
    parts = PureWindowsPath(name)
    return bool(parts.parts) and not parts.anchor and ".." not in parts.parts and "\0" not in name


def touched(cell: Cell) -> list[str]:
    """The files of the working folder that the cell wrote or deleted."""
    names = filter(is_inside, effects(cell, "files_written") + effects(cell, "files_deleted"))
    return [name for name in names if not _is_saved_by_host(cell, name)]


def _is_saved_by_host(cell: Cell, name: str) -> bool:
    """Whether the host saved a file for one of the cell's calls. No re-run writes it."""
    patterns = (_SAVED_BY_HOST.get(str(reply.get("call"))) for reply in replies(cell))
    return any(re.search(pattern, name) for pattern in patterns if pattern)


def has_outputs(cell: Cell) -> bool:
    """Whether the notebook knows what the cell showed, even if that was nothing."""
    has_run = cell.data.get("execution_count") is not None or bool(cell.outputs)
    return has_run and cell.meta.mirrored is None and cell.role is not Role.SETUP


def has_failed(cell: Cell) -> bool:
    errors = (output.get("output_type") == "error" for output in cell.outputs)
    return cell.status is CellStatus.ERROR or any(errors)


def was_cut_short(cell: Cell) -> bool:
    return cell.kind == "raw" and (cell.status in _CUT_SHORT or cell.was_refused_half_way)


def is_runnable(cell: Cell) -> bool:
    unrun = cell.status in (CellStatus.PENDING, CellStatus.RUNNING) and not cell.outputs
    return cell.kind == "code" and bool(cell.source.strip()) and not unrun


class RecordedSession:
    """A notebook, read as the record of a run: its code, folder, files and packages."""

    def __init__(self, notebook: Notebook, workspace: Path | None = None) -> None:
        self.notebook = notebook
        self.code = [cell for cell in notebook.cells if is_runnable(cell)]
        self.history = [c for c in notebook.cells if is_runnable(c) or was_cut_short(c)]
        """Every cell that may have changed variables or files."""
        moves = (folder for cell in self.code for folder in folders(cell.source))
        self._recorded_cwd = next(moves, notebook.meta.cwd or ".")
        self.workspace = workspace or (notebook.path.parent / self._recorded_cwd).resolve()
        self._labels = {id_: f"cell {n}" for id_, n in cell_numbers(notebook.cells).items()}
        self._tool_folders: dict[PurePosixPath, bool] = {}

    def check(self) -> None:
        """Raise ConfigError if the notebook cannot be run again."""
        path, metadata = self.notebook.path, self.notebook.document["metadata"]
        language = str(table(metadata, "kernelspec").get("language", "python"))
        if language.lower() not in ("", "python", "python3"):
            raise ConfigError(f"{path} is a notebook in {language}. Only Python can be re-run.")
        if not self.code:
            raise ConfigError(f"{path} has no code to run. Check that it is the right notebook.")
        if not self.workspace.is_dir():
            raise ConfigError(
                f"{path} worked in {self.workspace}, which is not there. Pass --cwd with the "
                "folder that holds its data."
            )

    def source_for_folder(self, source: str, folder: Path) -> str:
        """A cell's source, for a notebook that is kept in `folder`."""

        def change(old: str) -> str:
            here = self.notebook.path.parent
            target = self.workspace / os.path.relpath(here / old, here / self._recorded_cwd)
            return Path(os.path.relpath(target, folder)).as_posix()

        return with_folders(source, change)

    def label(self, cell_id: str) -> str:
        """How messages name a cell."""
        return self._labels.get(cell_id, "the setup cell")

    def numbered_as(self, exported: Sequence[Cell]) -> Self:
        """The same record, with cells named by their numbers in an export where they are in it."""
        made = copy.copy(self)
        made._labels = {id_: f"the session's {label}" for id_, label in self._labels.items()}
        made._labels |= {id_: f"cell {n}" for id_, n in cell_numbers(exported).items()}
        return made

    def is_library_file(self, name: str) -> bool:
        """Whether a file belongs to an environment or the like, and so is no input."""
        if not is_inside(name):
            return "site-packages" in PureWindowsPath(name).parts
        for folder in reversed(PurePosixPath(name).parents[:-1]):
            if folder not in self._tool_folders:
                self._tool_folders[folder] = is_tool_folder(self.workspace / folder)
            if self._tool_folders[folder]:
                return True
        return False

    @cached_property
    def answers(self) -> list[Cell]:
        """The messages that ended the turns that stand, or an export's conclusions."""
        found: list[Cell] = []
        last, is_undone = None, False
        for cell in [*self.notebook.cells, None]:
            if cell is None or cell.role is Role.USER:
                if last and not is_undone:
                    found.append(last)
                last, is_undone = None, False
            elif cell.role in (Role.ASSISTANT, Role.CALL):
                last = cell if cell.role is Role.ASSISTANT and cell.text.strip() else None
                is_undone |= cell.status is CellStatus.UNDONE
            elif cell.kind == "markdown" and CONCLUSION.match(cell.source):
                found.append(cell)
        dropped = tags.dropped(self.notebook.cells)
        return [cell for cell in found if cell.id not in dropped]

    def hash_after(self, cell: Cell, name: str) -> str | None:
        """The file's hash when the cell ended, or its size and time if it was never hashed."""
        noted = table(provenance(cell), "files").get(name)
        hashed_later = (self.notebook.meta.hashes or {}).get(f"{noted}:{name}", noted)
        return hashed_later if isinstance(hashed_later, str) else None

    @cached_property
    def writers(self) -> dict[str, list[Cell]]:
        """For each file, the cells that wrote or deleted it."""
        found: dict[str, list[Cell]] = {}
        for cell in self.history:
            for name in touched(cell):
                is_ours = PurePosixPath(name).name.lstrip(".").startswith(self.notebook.path.name)
                if not is_ours:
                    found.setdefault(name, []).append(cell)
        return found

    @cached_property
    def inputs(self) -> dict[str, Cell]:
        """Each file that a cell read before any earlier cell wrote it, with that cell."""
        found: dict[str, Cell] = {}
        written: set[str] = set()
        for cell in self.history:
            for name in effects(cell, "files_read"):
                if name not in written and "\0" not in name and not self.is_library_file(name):
                    found.setdefault(name, cell)
            written.update(touched(cell))
        return found

    @cached_property
    def packages(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for cell in reversed(self.history):
            noted = provenance(cell)
            found |= table(noted, "packages")
            if "python" in noted:
                found["python"] = noted["python"]
        return {str(name): str(version) for name, version in found.items()}
