"""Print text from anywhere without letting it drive the terminal."""

import argparse
import json
import sys
from typing import Any, NoReturn

from kernel_agent.errors import ConfigError
from kernel_agent.terminal.plain_text import escape_controls

DIM, CYAN, YELLOW = "2", "36", "33"
"""ANSI style codes."""


def show(text: str) -> None:
    """Print to stdout: unchanged for a program, and with controls escaped for a terminal."""
    print(escape_controls(text) if sys.stdout.isatty() else text, flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, default=str), flush=True)


def show_json_or_text(value: Any, text: str, *, as_json: bool) -> None:
    if as_json:
        show_json(value)
    else:
        show(text)


def first_lines(text: str, limit: int) -> list[str]:
    """The first lines of the text, each cut short, and a last one that counts the rest."""
    lines = text.splitlines()
    shown = [line[:300] for line in lines[:limit]]
    if len(lines) > limit:
        shown.append(f"... {len(lines) - limit:,} more lines")
    return shown


def count_of(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def warn(text: str) -> None:
    print(escape_controls(text), file=sys.stderr, flush=True)


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are one-line `ConfigError`s."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a similar flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}. See `{self.prog} --help`.")
