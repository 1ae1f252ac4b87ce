"""Write the notebooks that a re-run makes, and never over the one that it came from."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernel_agent.errors import ConfigError, NotebookError
from kernel_agent.notebook import files, format
from kernel_agent.notebook.cells import KEY, Cell
from kernel_agent.notebook.store import Notebook


def target(path: str | os.PathLike[str], source: Notebook, suffix: str = "") -> Path:
    """Resolve an output path, and check before any work that it can be written.

    If `suffix` is given, the path must end in it.
    """
    found = Path(path).expanduser().resolve()
    if found == source.path or (found.exists() and found.samefile(source.path)):
        raise ConfigError(
            f"{path} is the notebook itself, which is never changed. Pass another -o."
        )
    if found.is_dir():
        raise ConfigError(f"{path} is a folder. Pass -o with a file's name.")
    if suffix and found.suffix != suffix:
        raise ConfigError(f"The result is a notebook, so {path} should end in {suffix}.")
    nearest = next(parent for parent in found.parents if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ConfigError(f"{nearest} is no folder that can be written. Pass another -o.")
    return found


def new_notebook(
    path: Path, source: Notebook, cells: Sequence[Cell], meta: dict[str, Any]
) -> Notebook:
    """A notebook in memory, for `path`. Of the source's metadata, only the kernel's is kept."""
    document, theirs = format.empty(), source.document["metadata"]
    document["metadata"] |= {k: theirs[k] for k in ("kernelspec", "language_info") if k in theirs}
    document["metadata"][KEY] = {"format": format.FORMAT, **meta}
    made = variant(source, cells)
    vars(made).update(path=path, document=document)
    return made


def save(notebook: Notebook) -> None:
    """Write a notebook that `new_notebook` made."""
    path, document, cells = notebook.path, notebook.document, notebook.cells
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = files.Lock(path)  # It may be a session that is open.
        try:
            files.replace(path, format.encode(document, map(format.encode_cell, cells)))
        finally:
            lock.release()
    except OSError as error:
        raise NotebookError(f"Cannot write {path}: {error.strerror}. Pass another -o.") from None


def variant(source: Notebook, cells: Sequence[Cell]) -> Notebook:
    """A notebook in memory, at the source's place, with other cells."""
    made = copy.copy(source)
    vars(made).update(cells=[], _places={}, _unsaved={}, _encoded={}, edits=[])
    for cell in cells:
        made.append(cell)
    return made
