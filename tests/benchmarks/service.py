"""The service's runs per second, CPU time and memory, beside bare kernels doing the same cells.

python -m tests.benchmarks.service [AT_ONCE ...] [--postgres]

Each run starts a kernel, does the cells and ends the kernel. A bare kernel's run does no more.
The service's also has HTTP, a scripted model, the sandbox, a notebook and an artifact. No kernel is
warm, so nothing is done before the clock starts.
"""

import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.service.rig import Rig, descendants, obedient, postgres
from tests.support import wait_for

CELLS = (
    "import csv, math\nrows = [(n, math.isqrt(n)) for n in range(10_000)]",
    "with open('roots.csv', 'w') as file:\n    csv.writer(file).writerows(rows)",
    "print(sum(root for _, root in rows))",
)
ANSWER = "661650"
TUNED_KERNEL = [
    "-c",
    "import gc, sys; gc.disable(); sys.modules['debugpy'] = None;"
    "from ipykernel.kernelapp import IPKernelApp; app = IPKernelApp.instance(); app.initialize();"
    "gc.freeze(); gc.enable(); app.start()",
    *("-f", "{connection_file}", "--HistoryManager.enabled=False"),
    "--IPythonKernel._execute_sleep=0",
]
"""Python's arguments for an ipykernel that starts the way that ours do."""
_FEWEST_RUNS = {1: 8, 10: 20}


def _tree(roots):
    return [p for root in roots for p in (psutil.Process(root), *descendants(root))]


def _total(roots, measure):
    found = 0
    for process in _tree(roots):
        with suppress(psutil.NoSuchProcess):
            found += measure(process)
    return found


class Contender:
    """One way of doing runs. Each run calls `pause` after its cells, while its kernel lives."""

    def pause(self):
        pass

    def cpu(self):
        """CPU seconds of this process and all under it, living or not: clients and model too."""
        return _total([psutil.Process().pid], lambda process: sum(process.cpu_times()[:4]))

    def measure(self, at_once):
        count, paused, memory = _FEWEST_RUNS.get(at_once, at_once), [0, 0], []

        def weigh():
            began = time.monotonic(), time.thread_time()
            memory.append(_total(self.roots, lambda p: p.memory_full_info().pss))
            paused[:] = time.monotonic() - began[0], time.thread_time() - began[1]

        all_there = threading.Barrier(at_once, weigh, timeout=600)
        self.pause = lambda: memory or all_there.wait()
        cpu, started = self.cpu(), time.monotonic()
        with ThreadPoolExecutor(at_once) as pool:
            assert set(pool.map(lambda _: self.run(), range(count))) == {ANSWER}
        self.settle()
        seconds = time.monotonic() - started - paused[0]
        return count / seconds, (self.cpu() - cpu - paused[1]) / count, memory[0] / 1e6


class Bare(Contender):
    """Runs the cells in a plain ipykernel, with nothing of ours."""

    def __init__(self, folder, *, tuned):
        import zmq
        from jupyter_client.manager import KernelManager

        self._folder, self._tuned, self.roots = folder, tuned, [psutil.Process().pid]
        self._manager, self._context = KernelManager, zmq.Context()
        self._context.setsockopt(zmq.RECONNECT_IVL, 5)

    def run(self):
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        # Fifty TCP kernels that start at once would race for their ports.
        places = {"ip": str(folder / "k"), "connection_file": str(folder / "k.json")}
        manager = self._manager(transport="ipc", context=self._context, **places)
        stock = ["-m", "ipykernel_launcher", "-f", "{connection_file}"]
        manager.kernel_spec.argv = [sys.executable, *(TUNED_KERNEL if self._tuned else stock)]
        env = {"PATH": "/usr/bin:/bin", "IPYTHONDIR": str(self._folder / "ipython")}
        manager.start_kernel(cwd=folder, env=env, stderr=subprocess.DEVNULL)
        began = time.monotonic()
        while not (folder / f"k-{manager.iopub_port}").exists():  # As the service waits.
            time.sleep(max(0.004, (time.monotonic() - began) / 50))
        client, outputs = manager.client(context=self._context), []
        client.start_channels(hb=False)
        # Not `wait_for_ready`, which ends by waiting 0.2 s for silence.
        while not client.iopub_channel.msg_ready():
            client.kernel_info(reply=True, timeout=600)
        for code in CELLS:
            client.execute_interactive(code, output_hook=outputs.append, timeout=600)
        self.pause()
        client.stop_channels()
        manager.shutdown_kernel(now=True)
        return "".join(output["content"].get("text", "") for output in outputs).strip()

    def settle(self):
        pass


class Service(Contender):
    """Runs the cells through the service."""

    def __init__(self, stack, folder, config, database=None):
        env = {"PROCRASTINATE_DSN": database.database()} if database else {}
        self._rig = rig = stack.enter_context(Rig(tempfile.mkdtemp(dir=folder), config, **env))
        rig.model.on("turn", self._reply)
        self._worker = rig.serve().popen.pid
        self.roots = [self._worker]
        if database:
            self._worker = rig.worker().popen.pid
            self.roots += [self._worker, database.process.pid]

    def _reply(self, request):
        step = obedient(request)
        if not step.calls:
            self.pause()
        return step

    def run(self):
        path = f"/run/{self._rig.create(*CELLS)}"
        run = self._rig.call("GET", path, params={"wait": 600}, timeout=600)
        assert [artifact["name"] for artifact in run["artifacts"]] == ["roots.csv"], run
        return run["result_text"]

    def settle(self):
        wait_for(lambda: not descendants(self._worker))

    def latency(self, ready):
        """Seconds from a request to its result, with the service at rest."""

        def once():
            wait_for(ready)
            started = time.monotonic()
            self.run()
            return time.monotonic() - started

        return statistics.median(once() for _ in range(5))

    def is_at_rest(self):
        before = _total(self.roots, lambda process: sum(process.cpu_times()[:4]))
        time.sleep(0.2)
        return _total(self.roots, lambda process: sum(process.cpu_times()[:4])) - before < 0.015


def main(levels, on_postgres):
    config, found = f"[service]\nconcurrency = {max(levels)}\nwarm_kernels = 0", {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for at_once in levels:
            for kind in ("stock", "tuned", "service"):
                with ExitStack() as stack:  # One at a time, since a bare one weighs all under us.
                    if kind == "service":
                        database = (
                            stack.enter_context(postgres(durable=True)) if on_postgres else None
                        )
                        contender = Service(stack, folder, config, database)
                    else:
                        contender = Bare(folder, tuned=kind == "tuned")
                    contender.run()  # Imports, and the disk's cache.
                    contender.settle()
                    found[at_once, kind] = contender.measure(at_once)
        with ExitStack() as stack:
            cold, warm = (Service(stack, folder, settings) for settings in (config, ""))
            latencies = [service.latency(service.is_at_rest) for service in (cold, warm)]

    print("| At once | | Runs a second | CPU a run, s | Memory, MB | The service's speed |")
    print("|---|---|---|---|---|---|")
    for (at_once, kind), (rate, cpu, memory) in found.items():
        ours = found[at_once, "service"]
        ratios = f"{ours[0] / rate:.2f}x ({cpu / ours[1]:.2f}x by CPU)" if kind != "service" else ""
        name = {"service": "Service"}.get(kind, f"Bare, {kind}")
        print(f"| {at_once} | {name} | {rate:.2f} | {cpu:.2f} | {memory:,.0f} | {ratios} |")
    print("From request to result: {:.2f} s cold, {:.2f} s with a warm kernel.".format(*latencies))


if __name__ == "__main__":
    main(
        [int(word) for word in sys.argv[1:] if word.isdigit()] or [1, 10, 50],
        "--postgres" in sys.argv,
    )
