"""Typing and streaming beside 500 cells, and beside none: python -m tests.benchmarks.panel"""

import json
import statistics
import tempfile
import time

from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.notebook.store import Notebook
from tests.lab.analyst import Analyst, chromium_page
from tests.lab.server import Lab
from tests.scripted import ScriptedModel, say
from tests.scripted import server as scripted

ROUNDS = 3
CELLS = 500
ANSWER = "".join(f"Point {n} is **clear**, as `frame.head({n})` shows.\n\n" for n in range(40))
TABLE = "<table>" + "<tr><td>north</td><td>1250</td><td>0.31</td></tr>" * 5 + "</table>"
# From a key's own timestamp to the frame after it, and the gaps between all frames.
METER = """() => {
    const meter = window.meter = {keys: [], frames: []};
    window.onkeydown = event => requestAnimationFrame(() =>
        setTimeout(() => meter.keys.push(performance.now() - event.timeStamp)));
    let last;
    const frame = now => {
        last && meter.frames.push(now - last);
        last = now;
        window.meter === meter && requestAnimationFrame(frame);
    };
    requestAnimationFrame(frame);
}"""


class PacedModel(ScriptedModel):
    """Sends a turn's events 10 ms apart, as a fast model does."""

    def _respond(self, sock, request):
        if request.purpose != "turn":
            return super()._respond(sock, request)
        sock.sendall(scripted._STREAM)
        usage = scripted._usage(say(ANSWER), request)
        for event in scripted.streams.chat_completions(say(ANSWER + "Finis."), [], usage, 5):
            if event is not scripted.streams.MIDDLE:
                sock.sendall(scripted._chunk([event]))
                time.sleep(0.01)
        sock.sendall(b"0\r\n\r\n")
        return True


def write_session(path, count):
    notebook = Notebook(path, missing_ok=True)
    notebook.note(id=path.stem, title=path.stem)
    notebook.append(Cell.prose(Role.USER, "Begin."))
    for number in range(count):
        cell = Cell.code(f"frame.groupby('region').head({number})", Role.CALL, status="ok")
        data = {"text/html": TABLE, "text/plain": "a table"}
        cell.set_outputs([{"output_type": "display_data", "data": data, "metadata": {}}])
        notebook.append(cell)
    notebook.append(Cell.prose(Role.ASSISTANT, "Loaded."))
    notebook.flush()
    notebook.release()


def typing(analyst):
    analyst.page.evaluate(METER)
    analyst.box.press_sequentially("the quick brown fox jumps over the lazy dog", delay=40)
    meter = analyst.page.evaluate("meter")
    analyst.box.fill("")
    return statistics.median(meter["keys"]), statistics.quantiles(meter["frames"], n=20)[-1]


def measure(analyst, name, count):
    write_session(analyst.lab.root / "agent-sessions" / f"{name}.ipynb", count)
    analyst.button("Sessions").click()
    entry = analyst.panel.get_by_role("button", name=name)
    entry.wait_for()
    started = time.perf_counter()
    entry.click()
    analyst.sees("Loaded.")
    opened = 1000 * (time.perf_counter() - started)
    idle_key, _ = typing(analyst)
    analyst.send("Tell me.")
    analyst.sees("Point 0")
    key, frame = typing(analyst)
    analyst.sees("Finis.")
    analyst.waits()
    analyst.button("New session").click()
    return {
        "open, ms": opened,
        "key to frame, idle, median ms": idle_key,
        "key to frame, streaming, median ms": key,
        "frame gap, streaming, 95th percentile ms": frame,
    }


def main():
    runs = {0: [], CELLS: []}
    with (
        tempfile.TemporaryDirectory() as folder,
        PacedModel(validate=False) as model,
        Lab(folder, model) as lab,
        chromium_page() as page,
    ):
        analyst = Analyst(lab, page)
        analyst.arrive()
        measure(analyst, "warm-up", 1)
        for round_ in range(ROUNDS):
            for count, results in runs.items():
                results.append(measure(analyst, f"run-{round_}-of-{count}", count))
    for name in runs[0][0]:
        empty, full = (statistics.median(run[name] for run in runs[n]) for n in runs)
        row = {"empty": round(empty, 1), f"{CELLS} cells": round(full, 1)}
        print(name, json.dumps(row | {"ratio": round(full / empty, 2)}))


if __name__ == "__main__":
    main()
