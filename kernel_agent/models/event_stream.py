"""Parse a response's bytes into JSON events, from server-sent events or one plain JSON body."""

import codecs
import json
import re
from collections.abc import Iterator

from kernel_agent.models.draft import Json
from kernel_agent.models.failures import Failure

DONE: Json = {}
"""Stands for `data: [DONE]`. Compare by identity."""

_JSON = json.JSONDecoder(strict=False)


class EventStream:
    """An incremental parser. Call `feed` with each chunk, and then `end`."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._line: list[str] = []
        self._after_return = False
        self._name = self._data = ""
        self._other: list[str] = []
        self.has_events = False

    def feed(self, chunk: bytes) -> Iterator[Json]:
        text = self._decoder.decode(chunk)
        if self._after_return:
            text = text.removeprefix("\n")
        self._after_return = text.endswith("\r")
        # Not `splitlines`, which also breaks at characters that a JSON string may hold.
        *ends, rest = re.split(r"\r\n?|\n", text) if "\r" in text else text.split("\n")
        for end in ends:
            line, self._line = "".join([*self._line, end]), []
            yield from self._take(line)
        self._line.append(rest)

    def end(self) -> Iterator[Json]:
        yield from self._take("".join(self._line))
        rest = self.other_text
        while rest.startswith("{"):
            try:
                event, length = _JSON.raw_decode(rest)
            except ValueError:
                return
            rest = rest[length:].lstrip()
            yield event

    @property
    def other_text(self) -> str:
        """All that was not part of an event."""
        return "\n".join(self._other).strip()

    def _take(self, line: str) -> Iterator[Json]:
        field, _, value = line.partition(":")
        if not line:
            if self._data.startswith("{"):
                raise Failure("sent a garbled event")
            self._name = self._data = ""
        elif field == "data":
            self._data = f"{self._data}\n{value}".strip()
            yield from self._parse()
        elif field in ("event", "id", "retry", ""):
            if field == "event":
                self._name = value.strip()
        elif field == "error":  # llama.cpp
            yield {"error": value.strip()}
        else:
            self._other.append(line)

    def _parse(self) -> Iterator[Json]:
        """Yield the event whose data has arrived, if it is whole.

        Tried after each line, since some servers leave out the blank one between events.
        """
        data = self._data
        if data.startswith("{"):
            try:
                event = _JSON.decode(data)
            except ValueError:
                return
            self._data = ""
            self.has_events |= self._name != "ping"
            yield {"type": self._name, **event} if self._name else event
            return
        self._data = ""
        if data == "[DONE]":
            yield DONE
        elif self._name == "error":
            yield {"error": data}
