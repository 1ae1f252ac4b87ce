"""A cell as the content of a tool call: its code, outputs, plots and edits."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from acp import schema

from kernel_agent.context import views
from kernel_agent.context.images import from_bundle
from kernel_agent.events import Output
from kernel_agent.text import code_block

_MAX_OUTPUT_CHARS = 20_000


def fenced(text: str, language: str = "") -> str:
    """Put text in a code fence, so that a client does not render it as Markdown."""
    return code_block(text.rstrip(), language)


def text_block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=text)


def image_block(media_type: str, data: str) -> schema.ImageContentBlock:
    return schema.ImageContentBlock(type="image", mime_type=media_type, data=data)


def item(block: Any) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(type="content", content=block)


def title(code: str) -> str:
    """A cell's title: its first line that is not an import."""
    lines = [line.strip() for line in code.splitlines() if line.strip()] or ["(empty)"]
    line = next((x for x in lines if not x.startswith(("import ", "from "))), lines[0])
    line = "".join(filter(str.isprintable, line))
    return line[:80] + (" …" if len(lines) > 1 or len(line) > 80 else "")


def question_title(question: str) -> str:
    """The last line of a question. The lines before it may be a whole plan."""
    return question.strip().rpartition("\n")[2]


def cell_content(code: str, text: str = "", outputs: Sequence[Output] = ()) -> list[Any]:
    blocks: list[Any] = [text_block(fenced(code, "python"))]
    if text.strip():
        blocks.append(text_block(fenced(views.clip(text, _MAX_OUTPUT_CHARS), "text")))
    for output in outputs:
        if image := from_bundle(output.get("data", {})):
            blocks.append(image_block(image.media_type, image.data))
    return [item(block) for block in blocks]


def edits(diffs: Mapping[str, str], root: Path) -> Iterator[schema.FileEditToolCallContent]:
    """Yield an edit for each hunk of the unified diffs, with its context lines."""
    for name, diff in diffs.items():
        head, *hunks = re.split(r"(?m)^@@ .*\n", diff)
        for hunk in hunks:
            # A NUL marks a line with no newline, so that the next step can leave that out.
            hunk = hunk.replace("\n\\ No newline at end of file\n", "\0\n")
            lines = [f"{line}\n".replace("\0\n", "") for line in hunk.split("\n")[:-1]]
            old, new = (
                "".join(line[1:] for line in lines if line.startswith((" ", sign))) for sign in "-+"
            )
            yield schema.FileEditToolCallContent(
                type="diff",
                path=str(root / name),
                old_text=None if head.startswith("--- /dev/null") else old,
                new_text=new,
            )
