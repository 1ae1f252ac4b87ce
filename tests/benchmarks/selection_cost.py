"""How the time to choose and lay out an export grows with the session. No cell is run.

python -m tests.benchmarks.selection_cost
"""

import tempfile
import time
from pathlib import Path

from kernel_agent.analysis import syntax
from kernel_agent.export import composing
from kernel_agent.export.record import RecordedSession
from kernel_agent.export.selection import Selection
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.notebook.store import Notebook

_TURN = (
    "t{n} = t{last}[t{last}.amount > {n}]\nframes.append(t{n})",
    "def tidy{n}(table):\n    table.dropna(inplace=True)\ntidy{n}(t{n})",
    "assert len(t{n}) > {n}",
    "trial{n} = t{n}.copy()\ntrial{n}.head()",
    "t{n}.to_csv('t{n}.csv')\nprint(t{n}.amount.sum())",
)


def session(turns, folder):
    notebook = Notebook(folder / "unsaved.ipynb", missing_ok=True)
    notebook.append(Cell.code("import pandas as pd\nframes, t0 = [], pd.read_csv('s.csv')"))
    for n in range(1, turns + 1):
        notebook.append(Cell.prose(Role.USER, "What is the total?"))
        for template in _TURN:
            cell = Cell.code(template.format(n=n, last=n - 1), Role.CALL, effects={})
            cell.data["execution_count"] = len(notebook.cells)
            notebook.append(cell)
        total = str(100_000 + n)
        cell.set_outputs([{"output_type": "stream", "name": "stdout", "text": total}])
        source = {
            "text": total,
            "start": 0,
            "end": len(total),
            "cell_id": cell.id,
            "how": "printed",
        }
        notebook.append(Cell.prose(Role.ASSISTANT, f"{total} in all.", sources=[source]))
    return RecordedSession(notebook)


def seconds(recorded):
    syntax.tree.cache_clear()
    start = time.process_time()
    selection = Selection(recorded)
    kept = selection.cells(selection.needed)
    composing.document(recorded, composing.code(recorded, kept, recorded.notebook.path))
    return time.process_time() - start, len(kept)


if __name__ == "__main__":
    print("| Cells | Kept | CPU seconds | ms per cell |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for turns in (20, 100, 500):
            recorded = session(turns, Path(folder))
            (taken, kept), cells = seconds(recorded), len(recorded.code)
            print(f"| {cells} | {kept} | {taken:.2f} | {1000 * taken / cells:.2f} |")
