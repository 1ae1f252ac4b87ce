"""Drive a session cell by cell, as the model and as the person."""

from kernel_agent.events import CellFinished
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


def only_in_a_replay(code):
    """A statement that does nothing until a test sets the variable REPLAYING.

    A replay skips a cell whose record shows an outside effect. This one meets the effect blocker.
    """
    return f"if __import__('os').environ.get('REPLAYING'): {code}"


def fill(folder, count=3):
    folder.mkdir(parents=True)
    for number in range(count):
        (folder / f"{number}.csv").write_text("a\n1\n")
    return folder
