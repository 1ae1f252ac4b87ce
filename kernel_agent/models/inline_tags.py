"""Reasoning and calls that a server without the right parser leaves in the text, as tags."""

import json
import re

from kernel_agent.messages import TOOL_NAME
from kernel_agent.models.draft import DraftCall, Prose, as_text

_THINK, _THINK_END, _CALL = "<think>", "</think>", "<tool_call>"
_CALL_START = re.compile(rf"{_CALL}\s*(?=\{{|<function=)")
_PARAMETER = re.compile(r"<parameter=(\w+)>\n?(.*?)\n?</parameter>", re.DOTALL)


class InlineTags:
    """Sorts arriving content into text, a leading `<think>` block, and `<tool_call>` blocks."""

    def __init__(self, text: Prose, reasoning: Prose) -> None:
        self._text, self._reasoning = text, reasoning
        self._held = ""
        self._state = "start"

    def add(self, piece: str) -> None:
        self._held += piece
        if self._state == "start":
            opening = self._held.lstrip()
            if opening.startswith(_THINK):
                self._state, self._held = "thinking", opening.removeprefix(_THINK)
            elif not _THINK.startswith(opening):
                self._state = "text"
        if self._state == "thinking" and self._pass_until(_THINK_END, self._reasoning):
            self._state, self._held = "after_thinking", self._held.removeprefix(_THINK_END)
        if self._state == "after_thinking":
            self._held = self._held.lstrip()
            self._state = "text" if self._held else "after_thinking"
        while self._state == "text" and self._pass_until(_CALL, self._text):
            rest = self._held.removeprefix(_CALL).lstrip()
            if "<function=".startswith(rest) and rest != "<function=":
                return  # Too early to tell.
            if _CALL_START.match(self._held) and not _ends_in_code(str(self._text)):
                self._state = "calls"
            else:
                self._text.add(_CALL)
                self._held = self._held.removeprefix(_CALL)

    def end(self, takes_calls: bool) -> list[DraftCall]:
        """Pass on the text that was held back, or return the calls in it."""
        held, self._held = self._held, ""
        if self._state != "calls" or not takes_calls:
            (self._reasoning if self._state == "thinking" else self._text).add(held)
            return []
        calls, position = [], 0
        while start := _CALL_START.search(held, position):
            call, length = _read_call(held[start.end() :])
            calls.append(call)
            position = start.end() + length
        return calls

    def _pass_until(self, tag: str, prose: Prose) -> bool:
        """Pass on all that comes before the tag, or before what may yet become it."""
        start = self._held.find(tag)
        found = start >= 0
        if not found:
            start = self._held.rfind("<")
            if start < 0 or not tag.startswith(self._held[start:]):
                start = len(self._held)
        prose.add(self._held[:start])
        self._held = self._held[start:]
        return found


def _ends_in_code(text: str) -> bool:
    """Whether a tag after this text is only quoted."""
    fences = len(re.findall(r"(?m)^[ \t]*(?:```|~~~)", text))
    return bool(fences % 2 or text.rpartition("\n")[2].count("`") % 2)


def _read_call(text: str) -> tuple[DraftCall, int]:
    """Parse the JSON or XML after a `<tool_call>` tag. Returns the call and its length."""
    body = text.partition("</tool_call>")[0]
    if function := re.match(r"<function=([^>]*)>", body):
        arguments = dict(_PARAMETER.findall(body))
        if re.fullmatch(r"\d+(\.\d+)?", arguments.get("timeout_s", "")):
            arguments["timeout_s"] = float(arguments["timeout_s"])
        return DraftCall("", function[1], as_text(arguments)), len(body)
    try:
        call, length = json.JSONDecoder(strict=False).raw_decode(text)
    except ValueError:
        # Passed on as it is, so that the model is told what is wrong with it.
        return DraftCall("", TOOL_NAME, body.strip()), len(body)
    arguments = call.get("arguments", call.get("parameters", call))
    return DraftCall("", str(call.get("name", TOOL_NAME)), as_text(arguments)), length
