"""Which replies count as the expected answer, and the interval of a pass rate."""

import pytest

from kernel_agent.agents.evaluation.report import interval
from kernel_agent.agents.evaluation.scoring import matches

PROMPT = "How many were sold in 2023?"


@pytest.mark.parametrize(
    ("reply", "expect"),
    [
        ("42", 42),
        ("The answer is 42.", "42"),
        ("I tried 7 and 9.\n\n**Answer:** 42", 42),
        ("Answer: 7\nNo, wait.\nAnswer: `42`", 42),
        ("In 2023, 42 were sold.\nI counted 300 rows.", 42),
        ("Answer: $324,984.00", 324984),
        ("Answer: 35.08%", 35.1),
        ("Answer: −3", -3),
        ("Answer: 1e3", 1000),
        ("Answer: north.", "North"),
        ('The top region is "North".', "North"),
        ("Answer: 2024-03-01", "2024-03-01"),
        ("Answer: yes", True),
        ("Answer: a, B", ["a", "b"]),
        ('{\n "a": [1, 2.501]\n}', {"a": [1, 2.5]}),
        ("Answer: 0", 0),
        ("Here is my answer:\n\n```text\n42\n```", 42),
    ],
)
def test_right_answer_passes(reply, expect):
    assert matches(reply, expect, PROMPT)


@pytest.mark.parametrize(
    ("reply", "expect"),
    [
        ("", 42),
        ("142", 42),
        ("42.4", 42),
        ("Answer: -42", 42),
        ("Answer: 41, 42 or 43", 42),
        ("It is not 42.\nAnswer: 41", 42),
        ("Answer: 35.2", 35.1),
        ("Answer: 35", 35.1),
        ("Answer: 1e999999999", 42),
        ("Answer: 1e99999999999999999999999", 42),
        ("Answer: North, South or East", "East"),
        ("Answer: Northeast", "North"),
        ("It is not North.", "North"),
        ("Answer: 7", "007"),
        ("Answer: no", True),
        ("Answer: b, a", ["a", "b"]),
        ('{"a": 1, "b": 2}', {"a": 1}),
    ],
)
def test_wrong_or_hedged_answer_fails(reply, expect):
    assert not matches(reply, expect, PROMPT)


def test_tolerance_replaces_rounding():
    assert matches("Answer: 101", 100, tolerance=1)
    assert not matches("Answer: 101.5", 100, tolerance=1)


def test_interval_is_wilsons():
    assert interval(0.5, 10) == pytest.approx((0.2366, 0.7634), abs=1e-4)
    assert interval(0, 15) == pytest.approx((0, 0.2039), abs=1e-4)
