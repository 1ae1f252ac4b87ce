"""The shipped tasks: their reference code gives their answers, and doing nothing fails."""

from pathlib import Path

import pytest

from kernel_agent.agents.evaluation.scoring import matches
from kernel_agent.agents.evaluation.tasks import TaskSet

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def test_there_are_two_halves_of_fifteen():
    tuning, held_out = (set(TaskSet(f"starter/{half}").digests) for half in ("tuning", "held-out"))
    assert len(tuning) == len(held_out) == 15
    assert len(tuning | held_out) == len(TaskSet("starter").tasks) == 30


@pytest.mark.parametrize("task", TaskSet("starter").tasks, ids=lambda task: task.id)
def test_solution_solves_the_task(task, work, capsys):
    for name, text in task.files.items():
        Path(name).write_text(text)
    left = {}
    exec(task.setup, left)
    assert not left.keys() - {"__builtins__"}
    if task.check:
        with pytest.raises((AssertionError, FileNotFoundError)):
            exec(task.check, {})
    exec(task.solution, {})
    if task.check:
        exec(task.check, {})
    else:
        assert capsys.readouterr().out.strip() == str(task.expect)
        assert matches(f"Answer: {task.expect}", task.expect, task.prompt)
        assert str(task.expect) not in task.prompt
