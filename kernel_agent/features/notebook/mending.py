"""Work out from a kernel's history which code to restore, and in what order the cells must run.

A plan is a guess from reading code. Only running it in a scratch kernel shows that it is right.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

from kernel_agent.features.notebook.history import History, Run, Statement
from kernel_agent.notebook.cells import Cell, new_id


@dataclass
class Restored:
    """A new cell for code that ran, and that no cell holds any more."""

    id: str
    statements: set[Statement]
    needed_by: dict[str, set[str]]
    """For each cell that needs it, the names that the cell needs."""

    @property
    def source(self) -> str:
        ordered = sorted(self.statements, key=lambda statement: statement.time)
        run = ordered[0].run
        if len(ordered) == len(run.statements):
            return run.source.strip("\n")
        return "\n".join(statement.text for statement in ordered)


@dataclass(frozen=True)
class Order:
    """One cell must run before another, because of a name."""

    first: str
    second: str
    name: str


class Plan:
    """What it takes for the `targets` to read the same values as when they ran.

    It follows plain variables, and with `wide` also hidden state: aliases, options, seeds and
    files. `repeats` restores code that ran more often than the notebook has it.
    """

    def __init__(
        self, history: History, targets: Iterable[str], *, wide: bool, repeats: bool = False
    ) -> None:
        self._history, self._wide, self._repeats = history, wide, repeats
        self._places = {cell.id: place for place, cell in enumerate(history.cells)}
        self.restored: dict[Run, Restored] = {}
        self.orders: list[Order] = []
        self.outdated: dict[str, tuple[str, str]] = {}
        """For a target that read a value whose code has been edited: the cell and the name."""
        self.repeated: dict[str, tuple[str, str]] = {}
        """For a target that read a value which one cell changed several times: the same."""
        self._before: dict[str, dict[str, None]] = defaultdict(dict)
        self._changes: dict[tuple[str, str], dict[Statement, int]] = defaultdict(dict)
        """For each target and statement that changes a variable, its runs in the order found."""
        self._rivals: list[tuple[Order, Order | None]] = []
        """For cells that would change a value at the wrong time: an order, and a second choice."""
        for target in targets:
            self._trace(target)
        self._keep_working_orders()
        for choice, otherwise in self._rivals:
            if not self._require(choice) and otherwise is not None:
                self._require(otherwise)

    def _reads(self, statement: Statement) -> list[str]:
        return sorted(n for n in statement.flow.reads if self._wide or not n.startswith("~"))

    def _trace(self, target: str) -> None:
        """Follow all that a cell read, back through the history."""
        waiting = [(statement, target) for statement in self._history.run_of[target].statements]
        seen = set(waiting)
        while waiting:
            statement, cell = waiting.pop()
            for name in self._reads(statement):
                chain = self._chain(target, statement, name)
                for first, second in pairwise([*(holder for _, holder in chain), cell]):
                    self._require(Order(first, second, name))
                self._note_rivals(target, statement, cell, name, chain)
                waiting += [link for link in chain if link not in seen]
                seen.update(chain)

    def _chain(self, target: str, reader: Statement, name: str) -> list[tuple[Statement, str]]:
        """The statements behind a value, each with the cell that has it or will."""
        history, chain = self._history, []
        providers = history.providers(reader, name)
        if not providers:  # Nothing had made it yet, but a cell further down may.
            binding = (w for _, w in history.writers_in_cells(name) if name in w.flow.binds)
            providers = [w for w in binding if w.run is not reader.run][:1]
        for provider in providers:
            holder = history.holder(provider)
            if holder is not None and self._is_repeat(target, provider, name):
                self.repeated[target] = holder, name
                if self._repeats:
                    holder = None
            if holder is None and (edited := self._edited_into(target, provider, name)):
                self.outdated[target] = edited, name
            else:
                chain.append((provider, holder or self._restore(target, provider, name)))
        return chain

    def _is_repeat(self, target: str, provider: Statement, name: str) -> bool:
        """Whether a change to a variable had a part in the target more often than cells have it."""
        if name.startswith("~") or name not in provider.flow.reads:
            return False
        runs = self._changes[target, provider.key]
        return runs.setdefault(provider, len(runs)) >= self._history.times_held(provider)

    def _edited_into(self, target: str, lost: Statement, name: str) -> str | None:
        """The cell with newer code in place of a lost statement, which must then stay lost."""
        history = self._history
        for cell, writer in history.writers_in_cells(name):
            if history.first_time[writer.key] <= lost.time:
                continue
            if history.edited_from.get(cell) is lost.run:
                return cell
            builds_on_it = name in writer.flow.reads and lost in history.providers(writer, name)
            if self._places[cell] < self._places[target] and not builds_on_it:
                return cell
        return None

    def _restore(self, target: str, statement: Statement, name: str) -> str:
        restored = self.restored.setdefault(statement.run, Restored(new_id(), set(), {}))
        restored.statements.add(statement)
        restored.needed_by.setdefault(target, set()).add(name)
        return restored.id

    def _note_rivals(
        self,
        target: str,
        reader: Statement,
        cell: str,
        name: str,
        chain: list[tuple[Statement, str]],
    ) -> None:
        """Keep the cells that had no part in a value from changing it before it is read."""
        history = self._history
        if not chain or reader.run.is_assumed or name.startswith("~"):
            return
        involved = {cell, *(holder for _, holder in chain), self.outdated.get(target, ("",))[0]}
        for rival, writer in history.writers_in_cells(name):
            if rival in involved:
                continue
            later = Order(cell, rival, name)
            if history.first_time[writer.key] < chain[0][0].time:
                earlier = Order(rival, chain[0][1], name)
                is_below = self._places[rival] > self._places[target]
                self._rivals.append((later, earlier) if is_below else (earlier, later))
            elif not history.has_run(writer):
                if self._places[rival] < self._places[target]:
                    self.outdated.setdefault(target, (rival, name))
            else:
                self._rivals.append((later, None))

    def _keep_working_orders(self) -> None:
        """A cell that moves up takes along the cells above it that it needs."""
        last_writer: dict[str, str] = {}
        for cell in self._history.cells:
            for statement in self._history.run_of[cell.id].statements:
                for name in self._reads(statement):
                    if name in last_writer and not name.startswith("~"):
                        self._require(Order(last_writer[name], cell.id, name))
                last_writer |= dict.fromkeys(statement.flow.writes, cell.id)

    def _require(self, order: Order) -> bool:
        """Add an order, unless it contradicts those before it."""
        if order.first == order.second or order.first in self._before[order.second]:
            return True
        if order.second in self.needs(order.first):
            return False
        self._before[order.second][order.first] = None
        self.orders.append(order)
        return True

    def needs(self, cell_id: str) -> set[str]:
        """All the cells that must run before this one."""
        waiting, found = [cell_id], set[str]()
        while waiting:
            earlier = self._before[waiting.pop()].keys() - found
            waiting += earlier
            found |= earlier
        return found

    def arrange(self, cells: Iterable[Cell], make: Callable[[Restored], Cell]) -> list[Cell]:
        """The notebook's cells with the restored ones, each as late as the orders allow."""
        known = {cell.id: cell for cell in cells}
        ranks = {cell_id: (0, place) for place, cell_id in enumerate(known)}
        waiting = list(reversed(known))
        for restored in self.restored.values():
            known[restored.id] = make(restored)
            ranks[restored.id] = 1, min(statement.time for statement in restored.statements)
        done: dict[str, Cell] = {}
        while waiting:
            if missing := self._before[waiting[-1]].keys() - done.keys():
                waiting.append(min(missing, key=ranks.__getitem__))
            else:
                cell_id = waiting.pop()
                done.setdefault(cell_id, known[cell_id])
        return list(done.values())
