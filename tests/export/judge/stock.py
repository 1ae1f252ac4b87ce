"""Run cells in stock Jupyter, where our package can't be imported, and note what they show."""

import hashlib
import json
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import psutil
from jupyter_client import BlockingKernelClient, write_connection_file

_PRELOADED = [
    __name__,
    "ipykernel.kernelapp",
    "ipykernel.debugger",
    "seaborn",
    *(f"sklearn.{name}" for name in ("compose", "datasets", "ensemble", "impute", "neighbors")),
]
_OUTPUTS = ("stream", "display_data", "execute_result", "error")
_FIGURES = ("image/", "application/vnd.plotly")
_BLOCK_US = "__import__('sys').modules['kernel_agent'] = None"
# A session's own cells need something to call. An export has to do without.
RT = """\
class rt:
    def answer(text):
        display({"text/markdown": text, "text/plain": text}, raw=True, metadata={"answer": True})"""
_RANDOM_STATE = (
    "print(hash((__import__('random').getstate(), "
    "str(__import__('numpy').random.get_state()[1:3]))))"
)


@contextmanager
def timed():
    """Yield a dict that gets the block's seconds, on the clock and on the CPU."""

    def cpu():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    seconds, wall_start, cpu_start = {}, time.perf_counter(), cpu()
    yield seconds
    seconds.update(wall=time.perf_counter() - wall_start, cpu=cpu() - cpu_start)


def shown(outputs):
    """A cell's text, answer, hashes of figures, and error."""
    result = {"text": "", "answer": None, "figures": [], "error": None}
    for output in outputs:
        data = output.get("data", {})
        if output["output_type"] == "error":
            result["error"] = f"{output['ename']}: {output['evalue']}"
        elif output.get("name") == "stdout":
            result["text"] += "".join(output["text"])
        elif drawn := [data[kind] for kind in data if kind.startswith(_FIGURES)]:
            result["figures"].append(hashlib.sha256(json.dumps(drawn).encode()).hexdigest())
        elif "text/markdown" in data:
            result["answer"] = "".join(data["text/plain"])
        elif "text/plain" in data:
            result["text"] += "".join(data["text/plain"]) + "\n"
    return result


def hashes(folder):
    return {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("*")
        if path.is_file()
    }


def _be_kernel(connection_file, folder):
    import numpy
    import pandas
    from ipykernel.kernelapp import IPKernelApp

    # A fork shares its parent's random state, and pandas took that parent for a terminal.
    numpy.random.seed()
    pandas.set_option("display.max_columns", 20)
    os.chdir(folder)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # The kernel greets on its standard output.
    IPKernelApp.launch_instance(["-f", connection_file, "--log-level=ERROR"])


@contextmanager
def _kernel(connection_file, folder, is_forked):
    """Run a stock ipykernel, and yield its process id. A fork skips seconds of imports."""
    if is_forked:
        os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED)
        process = context.Process(target=_be_kernel, args=(connection_file, folder))
        process.start()
        wait = process.join
    else:
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", connection_file]
        process = subprocess.Popen(
            [*command, "--log-level=ERROR"], cwd=folder, stdout=subprocess.DEVNULL
        )
        wait = process.wait
    try:
        yield process.pid
    finally:
        process.kill()
        wait()


def _execute(client, source):
    messages = []
    client.execute_interactive(
        source, output_hook=messages.append, stop_on_error=False, allow_stdin=False, timeout=600
    )
    return shown(nbformat.v4.output_from_msg(m) for m in messages if m["msg_type"] in _OUTPUTS)


def run(sources, project, subfolder, *, is_session=False, is_forked=True):
    """Run every cell, whatever fails, in `subfolder` of a scratch copy of `project`.

    A session gets `rt.answer`. A run that is timed should not be forked, since it skips imports.
    """
    before, after = [_BLOCK_US], []
    if is_session:
        before, after = [_BLOCK_US, RT, _RANDOM_STATE], [_RANDOM_STATE]
    with tempfile.TemporaryDirectory() as top:
        copy = Path(shutil.copytree(project, Path(top, "project")))
        inputs = hashes(copy)
        connection_file, _ = write_connection_file(
            f"{top}/kernel.json",
            ip=f"{top}/socket",
            transport="ipc",
            key=os.urandom(8).hex().encode(),
        )
        client = BlockingKernelClient(connection_file=connection_file)
        client.load_connection_file()
        with timed() as seconds, _kernel(connection_file, copy / subfolder, is_forked) as pid:
            client.start_channels(hb=False)
            client.kernel_info(reply=True, timeout=600)
            client.wait_for_ready(timeout=600)
            results = [_execute(client, source) for source in (*before, *sources, *after)]
            kernel_cpu = sum(psutil.Process(pid).cpu_times()[:2])
        client.stop_channels()
        return {
            "cells": results[len(before) : len(before) + len(sources)],
            "files": dict(hashes(copy).items() - inputs.items()),
            "drew_random_numbers": is_session and results[2]["text"] != results[-1]["text"],
            "seconds": seconds,
            "kernel_cpu": kernel_cpu,
        }
