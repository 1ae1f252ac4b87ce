"""Record a session, and run its export without our package.

Among the cells, `TURN` starts another turn, and `REOPEN` does so in a new kernel.
"""

import json
import subprocess
import sys
from pathlib import Path

from kernel_agent import Session
from tests.scripted import run, say
from tests.support import read_valid

DEAD = "# dead end\n"


def dead(code):
    return DEAD + code


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def record(model, /, cells, path="session.ipynb", answer="Done.", **options):
    """Let the scripted model run the cells, and return the notebook's path."""
    for kernel_cells in "\0".join(cells).split("\0REOPEN\0"):
        with Session(path, **{"mode": "auto", **options}) as session:
            for turn in kernel_cells.split("\0TURN\0"):
                model.script(*map(run, turn.split("\0")), say(answer))
                session.ask("What comes out?")
    return Path(path).resolve()


def code_cells(path):
    return [cell for cell in read_valid(path).cells if cell.cell_type == "code"]


def printed(cell):
    return "".join(output.text for output in cell.outputs if output.get("name") == "stdout")


_ORACLE = """
import contextlib, io, json, sys
cells, ipython = json.load(sys.stdin)
sys.modules["kernel_agent"] = None
if ipython:
    from IPython.core.interactiveshell import InteractiveShell
    shell = InteractiveShell.instance()
    shell.displayhook.write_output_prompt = shell.displayhook.write_format_data = lambda *_: None
    execute = lambda code: shell.run_cell(code, store_history=True).raise_error()
else:
    names = vars(sys.modules.setdefault("cells", type(sys)("cells")))
    execute = lambda code: exec(code, names)
texts = []
for code, may_fail in cells:
    with contextlib.redirect_stdout(io.StringIO()) as text:
        with contextlib.suppress(Exception if may_fail else ()):
            execute(code)
    texts.append(text.getvalue())
print(json.dumps(texts))
"""


def run_without_us(cells, folder, ipython=False):
    """What each cell prints in another interpreter, which can't import our package."""
    given = [(cell.source, "raises-exception" in cell.metadata.get("tags", ())) for cell in cells]
    done = subprocess.run(
        [sys.executable, "-c", _ORACLE],
        input=json.dumps([given, ipython]),
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
