"""Keep JupyterLab from typesetting the text between two prices as a formula.

A backslash does not stop it. A dollar sign in an element of its own does, in every front end.
"""

import re

# This matches code, a formula, or any other dollar sign, which is then money.
_DOLLARS = re.compile(
    r"(?s)(`+).*?\1|\$\$.*?\$\$|\$[^\s$][^$\n]*(?<![\s(*])\$(?!-?\d)|(?P<money>\\?\$)"
)
_ESCAPES = {"$": "<span>&#36;</span>", "\\$": "<span>&dollar;</span>"}


def escaped(markdown: str) -> str:
    """The source of a Markdown cell that shows this text."""
    if markdown.count("$") < 2:
        return markdown
    return _DOLLARS.sub(lambda found: _ESCAPES.get(found["money"], found[0]), markdown)


def unescaped(source: str) -> str:
    for sign, escape in _ESCAPES.items():
        source = source.replace(escape, sign)
    return source
