"""Seeded sessions that look like an analyst's work. Each cell's role is known by construction."""

import random
from dataclasses import dataclass

from tests.export.judge.styles import STYLES, Question


@dataclass(frozen=True)
class Cell:
    source: str
    is_dead_end: bool = False
    typo: str = ""
    """A statement after `source` that fails, and any that follow it and so never run."""

    @property
    def typed(self):
        return f"{self.source}\n{self.typo}".strip()


@dataclass(frozen=True)
class Turn:
    cells: list
    question: Question
    is_computed: bool
    """Whether it ends in `rt.answer`. Otherwise a plain reply repeats a printed line."""


def label(question):
    """How the line starts that a plain reply rests on."""
    return question.name.replace("_", " ").capitalize() + ":"


class _Analyst:
    def __init__(self, seed):
        self.chance, self.style = random.Random(seed), STYLES[seed % len(STYLES)]

    def pick(self, snippets):
        return [Cell(source) for source in self.chance.choice(snippets).split("\n#--\n")]

    def dead_end(self):
        if self.chance.random() < 0.3:
            return [Cell("", typo=self.chance.choice(self.style.typos))]
        return [Cell(self.chance.choice(self.style.looks), is_dead_end=True)]

    def maybe_failing(self, cells):
        """Sometimes the last cell goes on to a typo, after it has done its work."""
        if self.chance.random() > 0.3:
            return cells
        never_run = self.chance.choice(self.style.steps).split("\n#--\n")[0]
        typo = self.chance.choice(self.style.typos)
        if not never_run.startswith("%%"):
            typo += f"\n{never_run}"
        return [*cells[:-1], Cell(cells[-1].source, typo=typo)]

    def load(self):
        if self.chance.random() < 0.5:
            return [Cell(source) for source in self.style.load]
        return self.maybe_failing([Cell("\n".join(self.style.load))])

    def work(self):
        cells = []
        for _ in range(self.chance.randint(2, 4)):
            kind = self.chance.random()
            if kind < 0.45:
                cells += self.maybe_failing(self.pick(self.style.steps))
            elif kind < 0.57:
                cells += self.maybe_failing(self.pick(self.style.checks))
            elif kind < 0.67:
                cells += self.pick(self.style.writes)
            else:
                cells += self.dead_end()
        return cells

    def turn(self, question, is_computed):
        cells, name = self.work(), question.name
        if self.chance.random() < 0.4:
            cells.append(Cell(f"{name} = {question.first_try}\nprint({name})", is_dead_end=True))
        compute = f"{name} = {question.expression}"
        answer = f'rt.answer(f"{question.reply.format("{" + name + "}")}")'
        if is_computed and self.chance.random() < 0.4:
            return Turn([*cells, Cell(f"{compute}\n{answer}")], question, is_computed)
        if not is_computed:
            compute += f"\nprint({label(question)!r}, {name})"
        cells += self.maybe_failing([Cell(compute)])
        if self.chance.random() < 0.15:
            cells += self.pick(self.style.checks)
        if self.chance.random() < 0.5:
            cells += self.dead_end()
        if is_computed:
            cells.append(Cell(answer))
        return Turn(cells, question, is_computed)


def session(seed, *, plain_replies_only=False):
    analyst = _Analyst(seed)
    chance, turns = analyst.chance, []
    for question in chance.sample(analyst.style.questions, chance.randint(2, 3)):
        is_computed = chance.random() < 0.5 and not plain_replies_only
        turns.append(analyst.turn(question, is_computed))
    turns[0].cells[:0] = analyst.load()
    return turns
