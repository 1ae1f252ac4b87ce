"""Print text from anywhere without letting it drive the terminal."""

import argparse
import json
import os
import re
import sys
from pathlib import Path
from typing import Any, NoReturn

from kernel_agent.errors import ConfigError

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """Control characters become visible escapes."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def show(text: str) -> None:
    """To stdout: exactly as it is for a program, and harmless for a terminal."""
    print(harmless(text) if sys.stdout.isatty() else text, flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, default=str), flush=True)


def warn(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


def short_path(path: str | Path) -> str:
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else str(path)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a similar flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}. See `{self.prog} --help`.")
