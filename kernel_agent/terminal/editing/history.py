"""What was typed in earlier sessions. Nothing that holds a key or a password is kept."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from prompt_toolkit.history import FileHistory

from kernel_agent.config import folders
from kernel_agent.session.state import SessionState
from kernel_agent.terminal import messages

_MAX_ENTRIES = 2_000
_MAX_ENTRY_CHARS = 20_000


class History(FileHistory):
    """The history file, which only its owner can read."""

    def __init__(self, state: Callable[[], SessionState]) -> None:
        self._file: Path = folders.state_dir() / "history"
        self._state = state
        super().__init__(self._file)

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return list(islice(super().load_history_strings(), _MAX_ENTRIES))
        return []

    def append_string(self, string: str) -> None:
        if messages.without_secrets(self._state().secrets.mask(string)) == string:
            super().append_string(string)

    def store_string(self, string: str) -> None:
        if self._state().settings.terminal.history and len(string) <= _MAX_ENTRY_CHARS:
            with suppress(OSError, UnicodeError):  # A full disk must not stop the message.
                self._file.parent.mkdir(parents=True, exist_ok=True)
                os.close(os.open(self._file, os.O_CREAT | os.O_APPEND | os.O_WRONLY, 0o600))
                super().store_string(string)
