"""Run cells in a plain IPython shell that can't import our package.

One server process imports the libraries, and forks for each run, so a run costs little.
"""

import gc
import json
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

# Libraries import much of themselves on first use, which would otherwise happen in every fork.
_WARM_UP = """\
%%time
import csv, io, json, sqlite3, unittest, duckdb, numpy.testing, pandas as pd
frame = pd.read_csv(io.StringIO("name,qty\\na,1\\nb,2"))
frame["name"].str.strip().value_counts().to_csv(), frame.query("qty > 0").describe()
frame.to_sql("frame", sqlite3.connect(":memory:"))
repr(frame.merge(frame).groupby("name").sum())
"""


class Shell:
    def __enter__(self):
        self._server = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        return self

    def __exit__(self, *exc_info):
        self._server.communicate()

    def run(self, cells, files, *, with_rt=False):
        """Run pairs of source and whether it may fail, in a new folder that holds `files`.

        The result has the `lines` printed, the `answers` shown, the `files` written, the errors
        that were `tolerated`, and the `error` that stopped the run, if any.
        """
        with tempfile.TemporaryDirectory() as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text)
            print(json.dumps([cells, folder, with_rt]), file=self._server.stdin, flush=True)
            result = json.loads(self._server.stdout.readline())
            written = [path for path in Path(folder).iterdir() if path.name not in files]
            return {**result, "files": {path.name: path.read_text() for path in written}}


class _Rt:
    @staticmethod
    def answer(text):
        from IPython.display import display

        display({"text/markdown": text}, raw=True)


def _run(shell, cells, folder, with_rt):
    from IPython.utils.capture import capture_output

    os.chdir(folder)
    if with_rt:
        shell.user_ns["rt"] = _Rt
    tolerated, stopped_by = [], None
    with capture_output() as captured:
        for source, may_fail in cells:
            result = shell.run_cell(source, store_history=True)
            if result.success:
                continue
            error = repr(result.error_before_exec or result.error_in_exec)
            if not may_fail:
                stopped_by = error
                break
            tolerated.append(error)
    shown = [output.data.get("text/markdown") for output in captured.outputs]
    return {
        "lines": captured.stdout.splitlines(),
        "answers": [text for text in shown if text],
        "tolerated": tolerated,
        "error": stopped_by,
    }


def _serve():
    sys.modules["kernel_agent"] = None
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    # Nobody reads a traceback here, and formatting one takes longer than most runs.
    shell.set_custom_exc((Exception,), lambda *_, **__: [])
    shell.display_formatter.active_types = ["text/plain"]
    assert not _run(shell, [(_WARM_UP, False)], ".", with_rt=False)["error"]
    shell.reset()
    gc.freeze()
    for line in sys.stdin:
        if child := os.fork():
            if os.waitpid(child, 0)[1]:
                sys.exit("A run crashed.")
            continue
        try:
            print(json.dumps(_run(shell, *json.loads(line))), flush=True)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)


if __name__ == "__main__":
    _serve()
