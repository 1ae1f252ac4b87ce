"""What a reader gets of a notebook, in any format: its cells, title, images and safe markup."""

import base64
import mimetypes
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from kernel_agent.context import charts, views
from kernel_agent.events import Output
from kernel_agent.export import tags
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.notebook.setup import main_setup
from kernel_agent.notebook.store import Notebook
from kernel_agent.text import code_block

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml")
HEADINGS = {Role.USER: "### Question\n\n", Role.ASSISTANT: "**Agent**\n\n"}
"""The Markdown that goes in front of a prompt or an answer."""
_LARGEST_IMAGE = 20_000_000
_INACTIVE_REASONS = {
    "refused": "was refused, and did not run",
    "undone": "was undone",
    "timeout": "timed out",
    "interrupted": "was interrupted",
    "died": "ended the kernel",
    "unknown": "was cut off",
}
_STYLES = {"color", "background-color", "font-weight", "font-style", "text-align"}


def shown(notebook: Notebook) -> list[Cell]:
    """The cells that a reader sees, without those meant only for the kernel or the model."""
    hidden = (Role.SETUP, Role.NOTICE, Role.SUMMARY)
    return [c for c in notebook.cells if c.role not in hidden and (c.text.strip() or c.outputs)]


def for_readers(notebook: Notebook) -> list[Cell]:
    """Those of `shown` that no tag drops or hides. A script needs the others too, to run."""
    dropped = tags.dropped(notebook.cells)
    return [c for c in shown(notebook) if c.id not in dropped and tags.of(c) != tags.HIDE]


def title(notebook: Notebook) -> str:
    return " ".join((notebook.meta.title or notebook.path.stem).split())


def language(notebook: Notebook) -> str:
    for table, key in (("kernelspec", "language"), ("language_info", "name")):
        found = notebook.document["metadata"].get(table)
        if isinstance(found, dict) and re.fullmatch(r"[\w+#-]+", str(found.get(key, ""))):
            return str(found[key]).lower()
    return "python"


def why_inactive(cell: Cell) -> str | None:
    """Why a code cell became a raw cell that never runs again. None for any other cell."""
    if cell.kind != "raw" or cell.status is None:
        return None
    if cell.status == "refused" and cell.meta.started:
        return "This cell was refused after it had started, so some of what it did may stand."
    return f"This cell {_INACTIVE_REASONS.get(cell.status, 'did not run')}."


def fenced(text: str, info: str = "") -> str:
    return code_block(text.rstrip(), info)


def data_uri(bundle: dict[str, Any]) -> str | None:
    kind = next((kind for kind in IMAGE_TYPES if kind in bundle), None)
    if kind is None:
        return None
    data = str(bundle[kind])
    if "<" in data:  # SVG is text in an output, and base64 in an attachment.
        data = base64.b64encode(data.encode(errors="replace")).decode()
    return f"data:{kind};base64,{re.sub('[^A-Za-z0-9+/=]', '', data)}"


def embed(notebook: Notebook, cell: Cell, address: str) -> str | None:
    """An image that a cell refers to, as a data URI, if it is attached or in the project."""
    if address.startswith("data:image/"):
        return address
    name = unquote(address)
    if name.startswith("attachment:"):
        return data_uri((cell.data.get("attachments") or {}).get(name.partition(":")[2], {}))
    kind = mimetypes.guess_type(name)[0]
    if kind not in IMAGE_TYPES:
        return None
    roots = [notebook.path.parent]
    # The notebook may be a stranger's, so it can't name just any folder to take pictures from.
    if (setup := main_setup(notebook)) and setup.meta.cwd == "..":
        roots.append(notebook.path.parent.parent)
    for root in roots:
        with suppress(OSError, ValueError):
            file = (root / name).resolve()
            if file.is_relative_to(roots[-1]) and 0 < file.stat().st_size <= _LARGEST_IMAGE:
                return f"data:{kind};base64,{base64.b64encode(file.read_bytes()).decode()}"
    return None


def sanitise(markup: str, notebook: Notebook, cell: Cell) -> str:
    """Markup that runs nothing, fetches nothing, and can't restyle the page around it."""
    import nh3

    def check(tag: str, name: str, value: str) -> str | None:
        if name == "src":
            return embed(notebook, cell, value)
        return None if name == "href" and "data:" in "".join(value.lower().split()) else value

    return nh3.clean(
        markup,
        attributes={**nh3.ALLOWED_ATTRIBUTES, "*": {"style", "title"}},
        attribute_filter=check,
        filter_style_properties=_STYLES,
        url_schemes={"http", "https", "mailto", "data", "attachment"},
    )


def static_markup(bundle: dict[str, Any], notebook: Notebook, cell: Cell) -> str | None:
    """An output's HTML, unless nothing is left of it without its scripts."""
    markup = sanitise(str(bundle.get("text/html", "")), notebook, cell)
    return markup if " src=" in markup or re.sub("<[^>]*>", "", markup).strip() else None


def fallback_text(output: Output) -> str:
    """An output as text, for one that has no static form."""
    bundle = output.get("data", {})
    if set(bundle) <= {"text/plain", "text/latex", "application/json"}:
        return views.outputs_text([output])
    return f"{charts.summarise(bundle) or ''}\n[Interactive output: see the notebook.]".lstrip()


def attachment_links(cell: Cell) -> str:
    return "".join(f"\n\n![](attachment:{quote(n)})" for n in cell.data.get("attachments") or ())
