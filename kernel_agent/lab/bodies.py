"""What the browser sends."""

from typing import Literal

from pydantic import BaseModel


class EditorCell(BaseModel):
    id: str
    kind: str
    source: str
    count: int | None = None
    error: str = ""
    """The traceback, if the cell's last run failed."""


class Editor(BaseModel):
    """The person's notebook as it stands in their browser, saved or not."""

    path: str
    kernel_id: str | None = None
    cells: list[EditorCell] = []
    active: str | None = None
    selection: str = ""


class Choice(BaseModel):
    model: str | None = None
    mode: Literal["plan", "ask", "build", "auto"] | None = None


class Opening(Choice):
    """With `path`, resume that session. With no `notebook`, a new one runs its own kernel."""

    path: str | None = None
    folder: str = ""
    notebook: str | None = None


class Prompt(BaseModel):
    text: str = ""
    images: list[str] = []
    """In base64."""
    editor: Editor | None = None
    action: Literal["explain", "fix"] | None = None
    """To be done to the editor's active cell."""
    retry: bool = False


class Answer(BaseModel):
    id: str
    text: str


class Verdict(BaseModel):
    id: str
    verdict: Literal["accepted", "rejected"]


class ModelSetup(BaseModel):
    provider: str
    model: str = ""
    base_url: str = ""
    api_key: str = ""
