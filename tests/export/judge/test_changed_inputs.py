"""Exports do what their sessions do on changed inputs. pairs.py has the rule."""

import random
from collections import Counter

import pytest

from tests.export.judge import analyst, inputs, pairs
from tests.export.judge.analyst import Cell, Turn
from tests.export.judge.shell import Shell
from tests.export.judge.styles import FRAMES


@pytest.fixture(scope="module")
def shell():
    with Shell() as opened:
        yield opened


@pytest.mark.timeout(900)
def test_an_export_gives_the_sessions_answer_or_both_stop(shell, tmp_path_factory):
    counts, exceptions = Counter(), {}

    for seed in range(7):
        judgement = pairs.judge(seed, 30, shell, tmp_path_factory.mktemp(f"seed{seed}-"))
        counts.update(judgement.counts)
        if judgement.exceptions:
            exceptions[seed] = judgement.exceptions

    assert exceptions == {}
    assert counts["pairs"] == 210
    # Agreement shows little unless the changes matter, and the export leaves something out.
    assert counts["same answer, a new one"] >= 50, counts
    assert counts["both stop"] >= 35, counts
    assert counts["dead ends before rt.answer, kept"] <= counts["dead ends before rt.answer"] / 4


LOAD = "import pandas as pd\ndf = pd.read_csv('orders.csv')"
TOTAL = f"print({analyst.label(FRAMES.questions[0])!r}, df['qty'].sum())"


@pytest.mark.parametrize(
    ("cell", "in_its_place"),
    [
        ("assert df['id'].is_unique", ""),
        ("df.drop_duplicates(inplace=True)", ""),
        ("df.to_csv('copy.csv')", ""),
        ("", "assert df['id'].is_unique"),
        ("", "import kernel_agent"),
    ],
)
def test_the_judge_catches_an_export_that_was_spoilt(cell, in_its_place, shell):
    turns = [Turn([Cell(LOAD), Cell(cell), Cell(TOTAL)], FRAMES.questions[0], is_computed=False)]

    def exceptions(middle):
        cells, chance = [(LOAD, False), (middle, False), (TOTAL, False)], random.Random(0)
        return pairs.compare(turns, cells, inputs.tables(chance), 2, shell, chance).exceptions

    assert not exceptions(cell)
    assert exceptions(in_its_place)
