"""Export many sessions, and count what verifies, what truly reproduces and what is dropped.

python -m tests.benchmarks.clean_exports [GENERATED]
"""

import os
import sys
import tempfile
from collections import Counter
from contextlib import chdir
from pathlib import Path

from kernel_agent.api.reproduce import export_notebook
from tests.export import generated
from tests.export.hidden_state import CASES, Case
from tests.export.sessions import DEAD, code_cells, printed, record, run_without_us, write_files
from tests.scripted import ScriptedModel


def measure(case, model, top):
    work, elsewhere = top / "work", top / "colleague"
    for folder in (work, elsewhere):
        folder.mkdir()
        write_files(folder, case.files)
    with chdir(work):
        session = record(model, case.cells, base_url=model.url, model="scripted")
        result = export_notebook(session, output="clean.ipynb")
        cells, original = code_cells("clean.ipynb"), code_cells(session)
    same = result.ok and run_without_us(cells, elsewhere, case.ipython)[-1] == printed(original[-1])
    return Counter(
        {
            "sessions": 1,
            "verified": result.ok,
            "verified at the first run": result.ok and result.runs == 1,
            "verified, yet different": result.ok and not same,
            "dead ends planted": sum(cell.startswith(DEAD) for cell in case.cells),
            "dead ends kept": sum(cell.source.startswith(DEAD) for cell in cells),
        }
    )


def main(count=100):
    groups = {
        "written": CASES.values(),
        "generated": [Case("", generated.session(seed, length=20)) for seed in range(count)],
    }
    with ScriptedModel() as model, tempfile.TemporaryDirectory() as top:
        for kind in ("CONFIG", "CACHE", "STATE"):
            os.environ[f"XDG_{kind}_HOME"] = os.path.join(top, kind.lower())
        for name, cases in groups.items():
            total = Counter()
            for case in cases:
                total.update(measure(case, model, Path(tempfile.mkdtemp(dir=top))))
            print(name, dict(total), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
