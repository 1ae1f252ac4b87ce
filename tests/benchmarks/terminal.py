"""How the terminal's time grows with a reply's length, and how soon it takes typing.

python -m tests.benchmarks.terminal

The real command runs on a pseudo terminal, and the scripted model sends 16 characters a delta.
Time is the terminal process's own CPU time, from Enter to the reply's last word.
"""

import os
import statistics
import tempfile
import time

import psutil

from tests.scripted import ScriptedModel, say
from tests.terminal.driver import CTRL_D, ENTER, spawn

SIZES = (1_000, 10_000)
LINE = "a line with **some** words and `code`"
SHAPES = {
    "paragraphs": lambda lines: f"{LINE}\n\n" * (lines // 2),
    "one list": lambda lines: f"- {LINE}\n" * lines,
    "one code block": lambda lines: "```python\n" + "total = add(total, 'x')\n" * lines + "```",
    "one table": lambda lines: "| a | b |\n|---|---|\n" + "| some | words |\n" * lines,
    "one line": lambda lines: f"{LINE} " * lines,
}


def wait(child, words):
    child.expect_exact(words.encode(), timeout=900, searchwindowsize=200_000)


def run_cell(child):
    # A short number could be part of an escape sequence, and the status row is drawn in pieces.
    child.send(f">>> 111 * 1111{ENTER}")
    wait(child, "123321")


def reply_seconds(child, model, text):
    model.script(say(f"{text}\n\nFINIS"))
    process = psutil.Process(child.pid)
    before = sum(process.cpu_times()[:2])
    child.send(f"Go{ENTER}")
    wait(child, "FINIS\r")  # As it is printed for good, and not as a live row.
    seconds = sum(process.cpu_times()[:2]) - before
    child.send(f"/new{ENTER}")
    wait(child, "This is a new session.")
    run_cell(child)  # So that the kernel's start is no part of the next reply's time.
    return seconds


def start_seconds():
    began = time.perf_counter()
    child = spawn()
    wait(child, "›")
    child.send("typed")
    wait(child, "typed")
    typed = time.perf_counter() - began
    child.send("\x15")
    run_cell(child)
    ran = time.perf_counter() - began
    child.send(CTRL_D)
    child.read()
    return typed, ran


def main():
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(chunk_size=16) as model:
        os.chdir(folder)
        os.environ.update(KERNEL_AGENT_BASE_URL=model.url, KERNEL_AGENT_MODEL="scripted")
        for kind in ("CONFIG", "STATE", "CACHE"):
            os.environ[f"XDG_{kind}_HOME"] = os.path.join(folder, f".{kind}")
        typed, ran = map(statistics.median, zip(*(start_seconds() for _ in range(3)), strict=True))
        print(f"launch to typing {typed:.2f} s, to a cell's result {ran:.2f} s")
        child = spawn()
        child.maxread = 1 << 16
        wait(child, "›")
        reply_seconds(child, model, "".join(make(4) + "\n\n" for make in SHAPES.values()))
        print(f"{'reply':<16}{SIZES[0]:>9,}{SIZES[1]:>9,}  ratio (10 is linear)")
        for name, make in SHAPES.items():
            short, long = (reply_seconds(child, model, make(lines)) for lines in SIZES)
            print(f"{name:<16}{short:>8.2f}s{long:>8.2f}s  {long / short:.1f}", flush=True)
        child.send(CTRL_D)
        child.read()


if __name__ == "__main__":
    main()
