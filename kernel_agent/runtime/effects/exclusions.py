"""The entries of a workspace whose changes are not followed."""

from __future__ import annotations

import re

IGNORED = re.compile(
    r"\.(git|hg|svn|ipynb_checkpoints|(pytest|mypy|ruff)_cache|jupyter_ystore\.db.*|DS_Store)"
    r"|__pycache__|node_modules|\..*\.ipynb\.\w+|\.~.*\.ipynb",
    re.DOTALL,
)
VALUABLE = (".git", ".hg", ".svn", "node_modules")
"""Those of them whose loss is reported."""
ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
"""A folder that has one of these is a Python environment."""
_SESSION = re.compile(rb'"kernel_agent": ?\{.*"format": ?\d', re.DOTALL)


def is_session(path: str, size: int) -> bool:
    """Whether a notebook is one of our sessions, whose saves are not a cell's doing."""
    try:
        with open(path, "rb") as file:
            file.seek(max(0, size - 65_536))  # A notebook's own metadata comes last.
            return bool(_SESSION.search(file.read()))
    except OSError:
        return False
