"""Drive a session cell by cell, as the model and as the person."""

from kernel_agent.api.reproduce import replay
from kernel_agent.events import CellFinished
from tests.export.sessions import record
from tests.scripted import run, say


class Person:
    """Gives these answers in turn, and then is not there."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    def __call__(self, question):
        self.asked.append(question.text)
        return self.answers.pop(0) if self.answers else None


def turn(session, model, *codes, **options):
    """Have the model run these cells. Returns their results."""
    events = []
    model.script(run(*codes, **options), say("Done."))
    unsubscribe = session.subscribe(events.append)
    session.ask("Go.")
    unsubscribe()
    return [event.result for event in events if isinstance(event, CellFinished)]


def statuses(results):
    return [result.status.value for result in results]


def replay_unrecorded(model, monkeypatch, *codes):
    """Replay a session whose cells run these codes, which they did not when it was recorded.

    A replay skips a cell whose text or record shows an outside effect. These meet the blocker.
    """
    names = [f"CODE_{number}" for number in range(len(codes))]
    cells = [f"import os; exec(os.environ.get('{name}', ''))" for name in names]
    session = record(model, cells, sandbox="off")
    for name, code in zip(names, codes, strict=True):
        monkeypatch.setenv(name, code)
    return replay(session, sandbox="off")


def fill(folder, count=3):
    folder.mkdir(parents=True)
    for number in range(count):
        (folder / f"{number}.csv").write_text("a\n1\n")
    return folder
