"""What the user and the model are told about a checkpoint."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from kernel_agent.notebook.cells import Role
from kernel_agent.notebook.store import Notebook

if TYPE_CHECKING:
    from kernel_agent.features.checkpoints.store import Manifest

NO_FORK = (
    "This kernel cannot be forked, so it saves its variables for a resume by itself. Pickling then "
    "runs on the live objects, and a prompt or the exit may wait for it. To stop that, set "
    "checkpoint.enabled to false."
)
_ALTERED = "The values include the work of cells that were later edited, deleted or undone."
_MAX_LISTED = 100


def restored(manifest: "Manifest", notebook: Notebook, failure: str, cwd: str) -> str:
    """Say what was restored and what was not. The user sees the first line, the model all."""
    lines = [
        f"Restored in this new kernel, with no cell run again: {_contents(manifest)}"
        + _age(manifest, notebook, failure),
        "Settings inside modules (seeds, options, environment variables) are not restored. "
        "Make again what you need, but repeat no side effect.",
    ]
    if manifest.cwd != cwd:
        lines.append(f"The working folder was {manifest.cwd}, and is {cwd} now.")
    if manifest.altered:
        lines.append(_ALTERED)
    return "\n".join(lines)


def next_resume(manifest: "Manifest | None", notebook: Notebook, failure: str) -> str:
    """Say what a new kernel would be given."""
    if manifest is None:
        return "The next resume starts with no variables: no checkpoint fits this point."
    text = f"The next resume loads from a checkpoint: {_contents(manifest)}"
    if manifest.altered:
        text += f" {_ALTERED}"
    return text + _age(manifest, notebook, failure)


def _age(manifest: "Manifest", notebook: Notebook, failure: str) -> str:
    """A sentence on the cells that have run since a checkpoint, if there are any."""
    later = 0
    for cell in reversed(notebook.cells):
        if cell.id in manifest.cells:
            break
        if cell.role is not Role.SETUP and cell.data.get("execution_count") is not None:
            later += 1
    if not later:
        return ""
    cells = "cell" if later == 1 else f"{later} cells"
    cause = f" The last save failed: {failure}." if failure else ""
    return f" The values are from before the last {cells}.{cause}"


def _contents(manifest: "Manifest") -> str:
    text = f"{_format_names(manifest.names) or 'nothing'}."
    lost = [f"{name} ({why})" for name, why in sorted(manifest.lost.items())]
    return f"{text} Not restored: {_format_names(lost)}." if lost else text


def _format_names(items: Iterable[str]) -> str:
    listed = list(items)
    more = f", and {len(listed) - _MAX_LISTED} more" if len(listed) > _MAX_LISTED else ""
    return ", ".join(listed[:_MAX_LISTED]) + more
