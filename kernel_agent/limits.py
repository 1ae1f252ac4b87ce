"""The limits on what a user gives us. The manual states each of them."""

from pathlib import Path
from typing import Any

from kernel_agent.errors import ConfigError, NotebookError

MESSAGE_SIZE = 10_000_000
"""Characters of a prompt or a cell, which is more than any model's context window holds."""
CONFIG_BYTES, CONFIG_DEPTH = 1_000_000, 50
NOTEBOOK_BYTES, NOTEBOOK_DEPTH = 2_000_000_000, 450
OUTPUT_DEPTH = 200
EFFECT_ENTRIES = 2_000
"""Each list in the record of a cell's effects is cut here."""
FILES_RECORDED_AT_ONCE = 100
"""Past this many files of one cell, their records are completed while the model answers."""


def check_message(size: int, what: str = "The prompt") -> None:
    if size > MESSAGE_SIZE:
        raise ConfigError(
            f"{what} is past the limit of {MESSAGE_SIZE:,} characters. "
            "Save the text as a file, and name that file instead."
        )


def check_notebook(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise NotebookError(
            f"{path} is past the limit of {limit:,} bytes. Clear some outputs, start another "
            "session, or raise limits.notebook."
        )


def is_nested_past(value: Any, depth: int) -> bool:
    """Whether parsed data has lists or tables more than `depth` deep."""
    level = [value] if type(value) in (dict, list) else []
    for _ in range(depth):
        items = (each.values() if type(each) is dict else each for each in level)
        level = [item for inner in items for item in inner if type(item) in (dict, list)]
        if not level:
            break
    return bool(level)
