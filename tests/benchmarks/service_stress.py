"""Runs on PostgreSQL and a real gateway, while workers and APIs are killed at random.

python -m tests.benchmarks.service_stress [RUNS] [SEED]
"""

import json
import random
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from tests.benchmarks.service import TUNED_KERNEL
from tests.gateways import TOKEN, Gateway, free_port
from tests.service.rig import ENDED, Rig, descendants, postgres, task
from tests.support import cells, ours, wait_for

WORKERS, APIS, CLIENTS, RUNS_PER_KILL = 3, 2, 24, 8
CONFIG = """
[safety]
mode = "auto"
[service]
concurrency = 2
warm_kernels = 1
lease = 10
max_attempts = 100
"""


def _cells(number, ledger):
    """Each signs the ledger as it begins. One run in 10 asks, and one in 25 has a sub-agent."""

    def signed(step, code):
        line = f"{number} {step} {{os.environ['KERNEL_AGENT_LABEL']}}\\n"
        return (
            f'import os, time\nwith open({str(ledger)!r}, "a") as f:\n    f.write(f"{line}")\n'
            f"time.sleep(0.1)\n{code}"
        )

    middle = "print(input('Go on? '))" if number % 10 == 3 else "print('middle')"
    if number % 25 == 7:
        middle = f"rt.agent({json.dumps(task(signed('sub-agent', 'pass')))!r})"
    steps = f"rt.write('n.txt', '{number}')", middle, "print('end')"
    return [signed(step, code) for step, code in enumerate(steps)]


class Fleet:
    """Several workers and APIs, each started again when it is killed."""

    def __init__(self, rig):
        self.rig, self.ports = rig, [free_port() for _ in range(APIS)]
        self.slots = [*(("worker", n) for n in range(WORKERS)), *(("API", p) for p in self.ports)]
        self.running = {slot: self._start(*slot) for slot in self.slots}
        self.kills = Counter()

    def _start(self, kind, number):
        if kind == "API":
            return self.rig.serve("--port", number, wait=False)
        own = self.rig.folder / f"machine-{number}"
        disk = {"XDG_STATE_HOME": str(own / "state"), "XDG_CACHE_HOME": str(own / "cache")}
        return self.rig.worker(wait=False, **disk)

    def wait_until_ready(self):
        for process in self.running.values():
            process.wait_until_ready()

    def kill_one(self, rng):
        slot = rng.choice(self.slots)
        assert self.running[slot].popen.poll() is None, self.running[slot].log.read_text()
        self.running[slot].kill()
        self.running[slot] = self._start(*slot)
        self.kills[slot[0]] += 1

    def request(self, method, path, **options):
        """Asks any API, until one answers."""

        def attempt():
            url = f"http://127.0.0.1:{random.choice(self.ports)}{path}"
            with suppress(httpx.TransportError):
                return self.rig.http.request(method, url, **options)

        response = wait_for(attempt, 600)
        assert response.status_code in (200, 409), (path, response.status_code, response.text)
        return response

    def complete_run(self, number, codes):
        """Post a run, answer its questions, and return it with its notebook and files."""
        posted = {"json": {"input": task(*codes)}, "headers": {"Idempotency-Key": str(number)}}
        path = f"/run/{self.request('POST', '/run/', **posted).json()['id']}"
        deadline = time.monotonic() + 3600
        while (run := self.request("GET", f"{path}?wait=30").json())["status"] not in ENDED:
            assert time.monotonic() < deadline, f"a run is stuck: {run}"
            if question := run["question"]:
                answer = {"input": "yes", "question_id": question["id"]}
                self.request("POST", f"{path}/input", json=answer)
        notebook = self.rig.folder / f"{number}.ipynb"
        notebook.write_bytes(self.request("GET", f"{path}/notebook").content)
        files = {a["name"]: self.request("GET", a["url"]).text for a in run["artifacts"]}
        return run | {"notebook": notebook, "files": files}


def _check(runs, codes, ledger):
    """Returns how many cells ended in each way."""
    lines = [tuple(line.split()) for line in ledger.read_text().splitlines()]
    begun = Counter((int(number), step) for number, step, _ in lines)
    assert not (twice := [cell for cell, count in begun.items() if count > 1]), twice
    kernels = Counter(kernel for kernel, _ in {(kernel, number) for number, _, kernel in lines})
    assert max(kernels.values()) == 1, "a kernel served two runs"
    statuses = Counter()
    for number, run in enumerate(runs):
        assert run["status"] == "completed", run
        stored = cells(run["notebook"])
        assert [cell.source for cell in stored] == codes[number], run
        for step, status in enumerate(ours(cell)["status"] for cell in stored):
            has_begun = (number, str(step)) in begun
            allowed = ("ok", "unknown", "interrupted") if has_begun else ("unknown", "skipped")
            assert status in allowed, (step, status, run)
            statuses[status] += 1
        if ours(stored[0])["status"] == "ok":
            assert run["files"]["n.txt"] == str(number), run
    return dict(statuses)


def main(count=1000, seed=0):
    rng = random.Random(seed)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = stack.enter_context(postgres(durable=True))
        (folder / "gateway").mkdir()
        gateway = Gateway("kernelgateway", folder / "gateway")
        spec = gateway.folder / "data" / "kernels" / "python3" / "kernel.json"
        stock = json.loads(spec.read_text())
        spec.write_text(json.dumps(stock | {"argv": [stock["argv"][0], *TUNED_KERNEL]}))
        stack.enter_context(gateway)
        env = {"KERNEL_AGENT_GATEWAY": gateway.url, "KERNEL_AGENT_GATEWAY_TOKEN": TOKEN}
        rig = stack.enter_context(Rig(folder, CONFIG, PROCRASTINATE_DSN=database.database(), **env))
        fleet, ledger = Fleet(rig), folder / "ledger"
        fleet.wait_until_ready()

        started, codes = time.monotonic(), [_cells(number, ledger) for number in range(count)]
        clients = ThreadPoolExecutor(CLIENTS)
        stack.callback(clients.shutdown, wait=False, cancel_futures=True)
        jobs = [clients.submit(fleet.complete_run, *job) for job in enumerate(codes)]

        def ended():
            return len([job.result() for job in jobs if job.done()])

        # Paced by the runs and not by the clock, so that a slow machine gets as many kills.
        for due in sorted(rng.randrange(count) for _ in range(count // RUNS_PER_KILL)):
            while ended() < due:
                time.sleep(0.2)
            time.sleep(rng.random())
            fleet.kill_one(rng)
            print(f"{time.monotonic() - started:.0f} s: {ended()} runs ended", file=sys.stderr)
        runs = [job.result() for job in jobs]
        seconds = time.monotonic() - started

        fleet.wait_until_ready()
        metrics = fleet.request("GET", "/metrics").text.splitlines()
        stored = sum(float(m.split()[1]) for m in metrics if m.startswith("kernel_agent_runs{"))
        assert stored == len({run["id"] for run in runs}) == count, "a retry made a second run"
        wait_for(lambda: len(gateway.kernels()) == WORKERS, 300)  # The warm ones.
        assert {process.stop() for process in fleet.running.values()} == {0}
        assert not gateway.kernels() and not descendants(gateway.process.pid), "a kernel is left"
        statuses = _check(runs, codes, ledger)
        logs = "".join(process.log.read_text() for process in rig.processes)
        assert not [
            s
            for s in (TOKEN, database.PASSWORD, rig.env["KERNEL_AGENT_SERVICE_TOKEN"])
            if s in logs
        ]
        folders = len(list((gateway.disk / "kernel-agent-runs").iterdir()))
    print(
        f"{count} runs completed in {seconds:.0f} s: none lost, no cell run twice, no kernel left."
    )
    print(f"Kills: {dict(fleet.kills)}. Leases lost besides: {logs.count('lost its lease')}.")
    print(f"Runs that were picked up again: {sum(run['attempts'] > 1 for run in runs)}.")
    print(f"Kernels ended for a dead worker: {len(set(re.findall('Ended kernel (.*),', logs)))}.")
    print(f"Cells: {statuses}. Folders left on the gateway: {folders}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
