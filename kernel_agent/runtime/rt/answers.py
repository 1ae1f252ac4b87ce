"""`rt.answer`: end the turn with an answer whose values come from variables."""

from __future__ import annotations

import re

from .. import bridge
from .. import cell as cells

MAX_LENGTH = 100_000


def answer(markdown: str) -> None:
    """End the turn after this cell, with this Markdown as the answer. Pass an f-string.

    Each value in braces is traced to the code that computed it. If the cell fails later, the
    answer is dropped. Outside a turn, as in a re-run, the text is displayed.
    """
    if not isinstance(markdown, str):
        raise TypeError(
            f"rt.answer takes text, not {type(markdown).__name__}. "
            'Put the value in a sentence: rt.answer(f"The total is {total:,}.")'
        )
    if not markdown.strip():
        raise ValueError("The answer is empty. Pass rt.answer the text to show.")
    if len(markdown) > MAX_LENGTH:
        raise ValueError(
            f"The answer has {len(markdown):,} characters, and the limit is {MAX_LENGTH:,}. "
            "Write the details to a file, and answer with a summary."
        )
    text, cell = cells.sendable(markdown), cells.current
    if cell is not None and cell.options["watch"].get("rt.namespace") == {"in_turn": True}:
        bridge.call("answer", text=text)
    elif getattr(cells.get_shell(), "kernel", None) is None:
        print(text)
    else:
        from IPython.display import display

        display(bundle(text), raw=True, metadata={"answer": True})


def bundle(text: str) -> dict[str, str]:
    """An answer as display data. A front end trusts that, so tags and images are disarmed.

    JupyterLab would typeset what stands between two prices as a formula, even after a backslash.
    """
    markdown = re.sub(r"<(?=[A-Za-z/!?])", "&lt;", text).replace("![", "&#33;[")
    # This matches code, a formula, or any other dollar sign, which is then money.
    dollars = r"(?s)(`+).*?\1|\$\$.*?\$\$|\$[^\s$][^$\n]*(?<![\s(*])\$(?!-?\d)|(?P<cash>\\?\$)"
    markdown = re.sub(dollars, lambda m: "<span>&#36;</span>" if m["cash"] else m.group(), markdown)
    return {"text/markdown": markdown, "text/plain": text}
