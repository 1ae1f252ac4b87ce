"""What a notebook's front end is given for an answer, by `rt.answer` and by an export."""

import pytest

from kernel_agent.export.sources.answer_calls import SHOW_ANSWER
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.runtime.rt.answers import bundle

MONEY = "<span>&#36;</span>"


@pytest.mark.parametrize(
    ("text", "markdown"),
    [
        ("$5 and $10", f"{MONEY}5 and {MONEY}10"),
        ("$5-$10, or **$-2**", f"{MONEY}5-{MONEY}10, or **{MONEY}-2**"),
        (r"5$ or \$10", f"5{MONEY} or {MONEY}10"),
        ("$2^n$ and $r$ cost $3", f"$2^n$ and $r$ cost {MONEY}3"),
        ("$$ 2 + x $$", None),
        ("`$5` or `p<0.05`\n```\n$1 $2\n```", None),
        ("<img src=x> </b> ![a](b)", "&lt;img src=x> &lt;/b> &#33;[a](b)"),
    ],
)
def test_prices_and_tags_stay_text(text, markdown, monkeypatch):
    shown, names = [], {}
    monkeypatch.setattr("IPython.display.display", lambda data, **_: shown.append(data))
    exec(SHOW_ANSWER, names)
    names["show_answer"](text)

    assert shown == [bundle(text)] == [{"text/markdown": markdown or text, "text/plain": text}]


def test_a_reply_shows_its_prices_and_reads_back_as_it_was_said():
    said = r"$5 or \$10, and $x$"
    cell = Cell.prose(Role.ASSISTANT, said)

    assert cell.source.endswith(f"{MONEY}5 or <span>&dollar;</span>10, and $x$")
    assert cell.text == said
