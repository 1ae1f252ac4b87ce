"""Rule files out of a search quickly, with ripgrep or git grep.

Their patterns and encodings differ from Python's. So they only look for plain text that every
match must hold, and Python reads whatever they don't rule out. The results are then the same.
"""

from __future__ import annotations

import importlib
import os
import re
import subprocess
import sys
from typing import Any

from . import git

_MATCH_ASCII_IGNORING_CASE = ["İ", "ı", "ſ", "\u212a"]


def _required_literals(items: Any) -> list[str]:
    """Return pieces of ASCII text, one of which is in every match of a parsed pattern.

    The list is empty if no such pieces are known.
    """
    options, run = [[""]], ""
    for operation, argument in [*items, ("END", items)]:
        kind = str(operation)
        if kind == "LITERAL" and 32 <= argument < 127:
            run += chr(argument)
            continue
        options.append([run])
        run = ""
        if kind == "SUBPATTERN" and not argument[1]:
            options.append(_required_literals(argument[3]) or [""])
        elif kind == "BRANCH":
            options.append(
                [text for branch in argument[1] for text in _required_literals(branch) or [""]]
            )
    # The longer its shortest piece is, the more files an option rules out.
    best = max(options, key=lambda texts: min(map(len, texts)))
    return best if all(best) else []


def ruled_out(regex: re.Pattern[str], root: str) -> set[str]:
    """Files under `root` that hold no match."""
    parser = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
    texts = _required_literals(parser.parse(regex.pattern, regex.flags))
    if not texts:
        return set()
    options = ["--files-without-match", "--null", "--fixed-strings"]
    if regex.flags & re.IGNORECASE:
        options.append("--ignore-case")
        texts += _MATCH_ASCII_IGNORING_CASE
    options += [part for text in texts for part in ("-e", text)]
    # Neither lists a file with a zero byte in it, so UTF-16 is left to Python.
    ripgrep = ["rg", "--no-config", "--hidden", "--glob=!.git", "--encoding=none", *options, "."]
    try:
        listing = subprocess.run(
            ripgrep, cwd=root, stdin=subprocess.DEVNULL, capture_output=True
        ).stdout
    except OSError:
        grep = ("grep", "--untracked", "--no-color", "--no-full-name", "-I")
        listing = git.output(*grep, *options, cwd=root) or b""
    return {os.path.normpath(os.path.join(root, name)) for name in git.names(listing)}
