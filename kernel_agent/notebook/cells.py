"""One cell of notebook format 1."""

import copy
import hashlib
import json
import os
import re
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Self

from kernel_agent.events import CellStatus, Output
from kernel_agent.messages import Image
from kernel_agent.notebook import money
from kernel_agent.notebook.metadata import CellMetadata
from kernel_agent.text import code_block, well_formed

KEY = "kernel_agent"
FAILS_TAG = "raises-exception"


class Role(StrEnum):
    """What a cell is in the conversation."""

    SETUP = "setup"
    USER = "user"
    ASSISTANT = "assistant"
    CALL = "call"
    NOTICE = "notice"
    SUMMARY = "summary"


# Viewers such as GitHub's show no metadata, so the source itself says who is speaking.
_LABELS = {
    Role.USER: "### 🧑 You\n\n",
    Role.ASSISTANT: "**🤖 Agent**\n\n",
    Role.NOTICE: "<sub>ℹ️ Note to the agent</sub>\n\n",
    Role.SUMMARY: "### 📝 Summary so far\n\n",
}
_ATTACHMENT = re.compile(r"\n*!\[[^\]]*\]\(attachment:[^)]*\)")
_FENCED = re.compile(r"(`{3,})text\n(.*)\n\1\s*", re.DOTALL)


def new_id() -> str:
    return os.urandom(4).hex()


class Cell:
    """A view of a cell's JSON, in which multi-line text is joined. Unknown keys are kept.

    After changing a cell that is in a notebook, tell the notebook: `Notebook.changed(cell)`.
    """

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data
        self._digest: str | None = None

    @classmethod
    def code(cls, source: str, role: Role | None = None, **meta: Any) -> Self:
        cell = cls._new("code", source, role, meta)
        cell.data.update(outputs=[], execution_count=None)
        return cell

    @classmethod
    def prose(cls, role: Role, text: str, images: Sequence[Image] = (), **meta: Any) -> Self:
        """Make a Markdown cell that is labelled with its speaker."""
        if role is Role.NOTICE:
            # A notice quotes file names and the like, which must not render as markup.
            text = code_block(text)
        elif role is Role.ASSISTANT:
            text = money.escaped(text)
        attachments = {
            f"image-{number}.{image.media_type.partition('/')[2]}": {image.media_type: image.data}
            for number, image in enumerate(images, 1)
        }
        links = "".join(f"\n\n![{name}](attachment:{name})" for name in attachments)
        cell = cls._new("markdown", _LABELS[role] + text + links, role, meta)
        if attachments:
            cell.data["attachments"] = attachments
        return cell

    @classmethod
    def _new(cls, kind: str, source: str, role: Role | None, meta: dict[str, Any]) -> Self:
        ours = {"role": role.value, **meta} if role else meta
        metadata = {KEY: ours} if ours else {}
        return cls(
            {"cell_type": kind, "id": new_id(), "metadata": metadata, "source": well_formed(source)}
        )

    def copy(self) -> Self:
        return type(self)(copy.deepcopy(self.data))

    def revert_to(self, earlier: Self) -> None:
        """Be again as when a copy was made."""
        self.data.clear()
        self.data.update(earlier.data)
        self._digest = None

    @property
    def id(self) -> str:
        return str(self.data["id"])

    @property
    def kind(self) -> str:
        return str(self.data["cell_type"])

    @property
    def source(self) -> str:
        return str(self.data["source"])

    @property
    def body(self) -> str:
        """The source without the footer that we added for readers, which the model never sees."""
        return self.source.removesuffix(self.meta.footer or "")

    @property
    def meta(self) -> CellMetadata:
        """Our metadata, to read. Write with `note`."""
        ours = self.data["metadata"].get(KEY)
        return CellMetadata(ours if isinstance(ours, dict) else {})

    def note(self, **meta: Any) -> None:
        """Set keys of our metadata. None removes one."""
        merged = {**self.meta.stored, **meta}
        self.data["metadata"][KEY] = {k: v for k, v in merged.items() if v is not None}
        self._digest = None

    @property
    def role(self) -> Role | None:
        """The cell's role, or None for a cell that the user wrote."""
        try:
            return Role(self.meta.role or "")
        except ValueError:
            return None

    @property
    def status(self) -> CellStatus | None:
        try:
            return CellStatus(self.meta.status or "")
        except ValueError:
            return None

    @property
    def text(self) -> str:
        """What was said, without the label, fence and image links that we put around it."""
        role = self.role
        text = self.body.removeprefix(_LABELS.get(role, "") if role else "")
        if role is Role.NOTICE and (fenced := _FENCED.fullmatch(text)):
            return fenced[2]
        if role is Role.ASSISTANT or self.meta.conclusion:
            text = money.unescaped(text)
        return _ATTACHMENT.sub("", text) if self.data.get("attachments") else text

    @property
    def outputs(self) -> list[Output]:
        """The outputs, wherever they are kept."""
        if self.kind != "code":
            return self.meta.outputs or []
        outputs: list[Output] = self.data.get("outputs", [])
        return outputs

    @property
    def warnings(self) -> list[str]:
        """The text of each warning on the cell's data."""
        found = (each.get("text") for each in self.meta.warnings or () if isinstance(each, dict))
        return [text for text in found if isinstance(text, str)]

    def set_outputs(self, outputs: list[Output]) -> None:
        if self.kind == "code":
            self.data["outputs"] = outputs
            self._digest = None
        else:
            self.note(outputs=outputs)

    @property
    def was_refused_half_way(self) -> bool:
        """Whether it was refused after it had changed something that was not put back."""
        if self.status is not CellStatus.REFUSED:
            return False
        keys = ["files_written", "files_deleted", "connections", "subprocesses"]
        if self.meta.put_back is None:
            keys += ["bound", "changed", "may_have_changed", "deleted"]
        return any(map((self.meta.effects or {}).get, keys))

    def tag(self, tag: str) -> None:
        tags = self.data["metadata"].setdefault("tags", [])
        if tag not in tags:
            tags.append(tag)

    def retire(self, status: CellStatus) -> None:
        """Make this a raw cell, so that no front end runs it again. Run All ignores tags."""
        outputs = self.outputs
        self.data["cell_type"] = "raw"
        self.data.pop("outputs", None)
        self.data.pop("execution_count", None)
        self.note(status=status.value, outputs=outputs)

    @property
    def source_digest(self) -> str:
        return _hash(self.body.replace("\r\n", "\n"))

    @property
    def digest(self) -> str:
        """A hash of the contents, which an edit changes and a mere save in Jupyter does not."""
        if self._digest is None:
            outputs = [_stable_parts(output) for output in self.outputs]
            content = [self.kind, self.source_digest, outputs, self.data.get("attachments") or {}]
            self._digest = _hash(json.dumps(content, sort_keys=True))
        return self._digest


def cell_numbers(cells: Sequence[Cell]) -> dict[str, int]:
    """The number of each cell that ran or was meant to, by id. Every message uses it."""
    counted = (
        cell
        for cell in cells
        if (cell.kind == "code" or (cell.kind == "raw" and cell.status is not None))
        and cell.role is not Role.SETUP
        and (cell.source.strip() or cell.outputs)
    )
    return {cell.id: number for number, cell in enumerate(counted, 1)}


def _stable_parts(output: Output) -> Any:
    # Front ends add forms of their own to an output, such as a PNG of a chart.
    data = output.get("data", {})
    return output.get("text"), output.get("ename"), output.get("evalue"), data.get("text/plain")


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
