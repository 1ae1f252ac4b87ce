import pytest

from kernel_agent.context.unfinished import left_code_unrun

BLOCK = "```python\nprint(df.mass.mean())\n```"


@pytest.mark.parametrize(
    ("prompt", "reply", "worked"),
    [
        ("What is the mean mass?", BLOCK, True),
        ("What is the mean mass?", f"Here it is:\n{BLOCK}\nThis prints the mean.", False),
        ("What is the mean mass?", f"Loaded. Now I'll take the mean:\n{BLOCK}", True),
        ("Write code for the mean.", f"{BLOCK}\nLet me run it.", False),
        ("Write code for the mean and run it.", BLOCK, False),
        ("What is the mean mass?", "Let me look at the data first:", False),
        ("What is the mean mass?", 'run_python({"code": "df"})', False),
    ],
)
def test_code_that_was_meant_to_run(prompt, reply, worked):
    assert left_code_unrun(reply, prompt, ["df = load()"], worked=worked)


@pytest.mark.parametrize(
    ("prompt", "reply", "worked"),
    [
        ("What is the mean mass?", "It is 4,202 g. Let me know if you need more.", True),
        ("Show me the code for the mean.", BLOCK, False),
        ("How do I take a mean?", f"Like this:\n{BLOCK}", False),
        ("Take the mean, but do not run anything.", BLOCK, False),
        ("Give an example.", f"{BLOCK}\nLet me run through it: it takes a mean.", False),
        ("给我求平均值的代码", BLOCK, False),
        ("What is the mean mass?", f"It is 4,202 g. The short form is:\n{BLOCK}", True),
        ("What is the mean mass?", f"There is no data. Once there is, you can use\n{BLOCK}", False),
        ("Load it.", "I'll quote what ran:\n```python\n# Load\ndf=load()\n```", False),
        ("What is in the file?", "```text\nmass\n4202\n```", False),
    ],
)
def test_an_answer_that_shows_code(prompt, reply, worked):
    assert not left_code_unrun(reply, prompt, ["df = load()"], worked=worked)
