"""Split a plain-text reply, whole or still arriving, into reasoning, prose and a call."""

import io
import json
import re
import tokenize
from dataclasses import dataclass

from kernel_agent.messages import TOOL_NAME

_THOUGHT = re.compile(r"\s*<think>(.*?)(?:</think>|\Z)", re.DOTALL)
_OPENER = re.compile(
    r"(?P<indent>^[ \t]*)?(?P<fence>`{3,}+)[ \t]*(?:i?python3?|py|run_python)(?:[ \t][^`\n]*)?\r?\n"
    r"|^[ \t]*(?P<quote>`{3,}+|~{3,}+)[^`\n]*\n"
    r"|<tool_call>(?=\s*\{)",
    re.MULTILINE | re.IGNORECASE,
)
_MAYBE_MARKUP = re.compile(r"(?:`{3,}[^`\n]*|`+|<[\w/]*>?\s*)\Z")


@dataclass(frozen=True)
class Parts:
    """The reasoning, prose and call of one reply."""

    reasoning: str
    text: str
    call: tuple[str, str] | None = None
    """The tool's name and its raw arguments."""
    unfinished: bool = False
    """A call was opened and not closed."""


def split_reply(raw: str, *, ended: bool, calls: bool = True) -> Parts:
    """Take a reply apart. What follows the first call is dropped: it can only be a guess.

    Until the reply has `ended`, a tail that may turn into markup is held back, so that the
    reasoning and the text only ever grow.
    """
    reasoning = ""
    if thought := _THOUGHT.match(raw):
        reasoning, raw = thought[1], raw[thought.end() :]
        if not ended:
            reasoning = _MAYBE_MARKUP.sub("", reasoning)
        reasoning = reasoning.strip()
    position = 0
    while calls and (opener := _OPENER.search(raw, position)):
        if quote := opener["quote"]:
            closer = re.compile(rf"^[ \t]*{quote}{quote[0]}*[ \t\r]*$", re.MULTILINE)
            closed = closer.search(raw, opener.end())
            position = closed.end() if closed else len(raw)
            continue
        body = raw[opener.end() :]
        if opener["fence"]:
            call = _fenced_call(body, opener["fence"], len(opener["indent"] or ""), ended)
        else:
            call = _tagged_call(body, ended)
        return Parts(reasoning, raw[: opener.start()].strip(), call, unfinished=call is None)
    if not ended:
        raw = raw[:position] + _MAYBE_MARKUP.sub("", raw[position:])
    return Parts(reasoning, raw.strip())


def _fenced_call(body: str, fence: str, indent: int, ended: bool) -> tuple[str, str] | None:
    """Read the call in a code block. Returns None if the block is not closed."""
    line_end = r"(?:\n|\Z)" if ended else r"\n"
    closer = rf"^[ \t]{{0,{indent + 3}}}{fence}`*[ \t\r]*{line_end}"
    candidates = [body[: found.start()] for found in re.finditer(closer, body, re.MULTILINE)]
    # A cell that writes Markdown holds fences of its own, inside a string.
    code = next((code for code in candidates if not _ends_inside_string(code)), None)
    if code is None and ended:
        if candidates:
            code = candidates[0]
        elif body.rstrip().endswith(fence):
            code = body.rstrip().rstrip("`")
    if code is None:
        return None
    code = re.sub(rf"(?m)^[ \t]{{0,{indent}}}", "", code.replace("\r\n", "\n"))
    return TOOL_NAME, json.dumps({"code": code.rstrip()}, ensure_ascii=False)


def _ends_inside_string(code: str) -> bool:
    try:
        list(tokenize.generate_tokens(io.StringIO(code).readline))
    except (tokenize.TokenError, SyntaxError) as error:
        return "multi-line string" in str(error) or "triple-quoted" in str(error)
    return False


def _tagged_call(body: str, ended: bool) -> tuple[str, str] | None:
    """Read the call after a `<tool_call>` tag. Returns None if it is incomplete."""
    try:
        call, _ = json.JSONDecoder(strict=False).raw_decode(body.lstrip())
    except ValueError:
        broken, closed, _ = body.partition("</tool_call>")
        # Passed on as it is, so that the model is told what is wrong with it.
        return (TOOL_NAME, broken.strip()) if closed and ended else None
    arguments = call.get("arguments", call.get("parameters", call))
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return str(call.get("name", TOOL_NAME)), arguments
