"""What a notebook says of its own run. All of it is checked, since anyone may have written it."""

import ast
import os
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from kernel_agent.errors import ConfigError
from kernel_agent.events import CellStatus
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.notebook.store import Notebook

_CUT_SHORT = (CellStatus.TIMEOUT, CellStatus.INTERRUPTED, CellStatus.UNKNOWN, CellStatus.DIED)
_MOVE = re.compile(
    r"""^(os\.chdir\(os\.path\.join\(get_ipython\(\)\.starting_dir, )('.*'|".*")(?=\)\)$)""", re.M
)


def folders(source: str) -> list[str]:
    """Where a cell moves to, relative to its notebook, in the way that a setup cell does."""
    found = []
    for match in _MOVE.finditer(source):
        try:
            found.append(str(ast.literal_eval(match[2])))
        except (SyntaxError, ValueError):
            continue
    return found


def with_folders(source: str, change: Callable[[str], str]) -> str:
    def replace(match: re.Match[str]) -> str:
        return next((match[1] + repr(change(each)) for each in folders(f"{match[0]}))")), match[0])

    return _MOVE.sub(replace, source)


def effects(cell: Cell, key: str) -> list[str]:
    found = (cell.meta.effects or {}).get(key)
    return [item for item in found if isinstance(item, str)] if isinstance(found, list) else []


def has_effects(cell: Cell) -> bool:
    return cell.meta.effects is not None


def provenance(cell: Cell) -> dict[str, Any]:
    return cell.meta.provenance or {}


def table(holder: dict[str, Any], key: str) -> dict[str, Any]:
    return found if isinstance(found := holder.get(key), dict) else {}


def is_inside(name: str) -> bool:
    """Whether a recorded path is one of the working folder's."""
    parts = PureWindowsPath(name)
    return bool(parts.parts) and not parts.anchor and ".." not in parts.parts and "\0" not in name


def touched(cell: Cell) -> list[str]:
    """The files of the working folder that the cell wrote or deleted."""
    names = filter(is_inside, effects(cell, "files_written") + effects(cell, "files_deleted"))
    return [name for name in names if not _is_plan(cell, name)]


def _is_plan(cell: Cell, name: str) -> bool:
    """The host saves a plan while the cell waits, so no re-run writes it."""
    replies = cell.meta.replies if name.endswith(".plan.md") else None
    return isinstance(replies, list) and any(
        isinstance(reply, dict) and reply.get("call") == "plan" for reply in replies
    )


def has_outputs(cell: Cell) -> bool:
    """Whether the notebook knows what the cell showed, even if that was nothing."""
    ran = cell.data.get("execution_count") is not None or bool(cell.outputs)
    return ran and cell.meta.mirrored is None and cell.role is not Role.SETUP


def has_failed(cell: Cell) -> bool:
    errors = (output.get("output_type") == "error" for output in cell.outputs)
    return cell.status is CellStatus.ERROR or any(errors)


def was_cut_short(cell: Cell) -> bool:
    return cell.kind == "raw" and cell.status in _CUT_SHORT


def is_runnable(cell: Cell) -> bool:
    unrun = cell.status in (CellStatus.PENDING, CellStatus.RUNNING) and not cell.outputs
    return cell.kind == "code" and bool(cell.source.strip()) and not unrun


class RecordedSession:
    def __init__(self, notebook: Notebook, workspace: Path | None = None) -> None:
        self.notebook = notebook
        self.code = [cell for cell in notebook.cells if is_runnable(cell)]
        self.history = [c for c in notebook.cells if is_runnable(c) or was_cut_short(c)]
        """Every cell that may have left something behind."""
        moves = (folder for cell in self.code for folder in folders(cell.source))
        stated = notebook.meta.cwd
        self._home = next(moves, stated if isinstance(stated, str) else ".")
        self.workspace = workspace or (notebook.path.parent / self._home).resolve()

    def check(self) -> None:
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

    def seen_from(self, source: str, folder: Path) -> str:
        """A cell's source, for a notebook that is kept in `folder`."""

        def change(old: str) -> str:
            here = self.notebook.path.parent
            target = self.workspace / os.path.relpath(here / old, here / self._home)
            return Path(os.path.relpath(target, folder)).as_posix()

        return with_folders(source, change)

    def label(self, cell_id: str) -> str:
        cell = self.notebook.get(cell_id)
        return f"cell {self.notebook.place(cell) + 1}" if cell else "an added cell"

    def hash_after(self, cell: Cell, name: str) -> str | None:
        """The file's hash when the cell ended, or its size and time if it was never hashed."""
        noted = table(provenance(cell), "files").get(name)
        late = (self.notebook.meta.hashes or {}).get(f"{noted}:{name}", noted)
        return late if isinstance(late, str) else None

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
                if name not in written and "\0" not in name:
                    found.setdefault(name, cell)
            written.update(touched(cell))
        return found

    @cached_property
    def packages(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for cell in reversed(self.history):
            noted = provenance(cell)
            found |= table(noted, "packages")
            found |= {"python": noted["python"]} if "python" in noted else {}
        return {str(name): str(version) for name, version in found.items()}
