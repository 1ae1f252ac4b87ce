"""Cells that misbehave, and hosts that die."""

import os
import signal
import subprocess

import psutil
import pytest

from kernel_agent import Session
from tests.benchmarks.crashes import crash_and_resume
from tests.scripted import run, say
from tests.support import COMMAND, cells, environment, is_running, ours, start_cli, wait_for

IGNORES_INTERRUPTS = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)\n"
    "open('ignoring', 'w').close()\n"
    "while True: pass"
)
FATAL = {
    "import os; os._exit(7)": "exited with code 7",
    "exit()": "made it exit",
    "import ctypes; ctypes.string_at(0)": "crashed with SIGSEGV",
    "import os; os.kill(os.getpid(), 9)": "running out of memory",
}


def test_the_turn_goes_on_after_a_cell_kills_its_kernel(session, model):
    for code in FATAL:
        model.script(run("x = open", code, "later = 1"), run("'x' in dir(), rt.help is not None"))
    model.script(say("Done."))
    assert session.ask("Go.").output == "Done."

    for n, cause in enumerate(FATAL.values()):
        told, after = model.requests[2 * n + 1 : 2 * n + 3]
        assert (cause in told.last, "variables and imports are gone" in told.last) == (True, True)
        assert after.last == "(False, True)"
    stored = [(cell.cell_type, ours(cell)["status"]) for cell in cells(session.path)]
    assert stored == [("code", "ok"), ("raw", "died"), ("raw", "skipped"), ("code", "ok")] * 4


def test_a_timeout_interrupts_and_keeps_variables(work, model):
    hangs = [
        "while True: pass",
        "re.match('(a+)+b', 'a' * 99)",  # Holds the GIL.
        "!sleep 600",
        "rt.run('sleep 600')",
        "await asyncio.sleep(600)",
        "await asyncio.sleep(0); time.sleep(600)",
    ]
    model.script(run("import asyncio, re, time; kept = 1", timeout_s=60), run(*hangs))
    model.script(run("time.sleep(0.8); kept", timeout_s=60), say("Done."))
    with Session("s.ipynb", cell_timeout=0.5) as session:
        session.ask("Go.")
        assert not [p for p in psutil.Process().children(recursive=True) if p.name() == "sleep"]
    assert model.requests[2].last.count("Timed out after 0.5 s") == len(hangs)
    assert model.requests[3].last == "1"


def test_a_cell_that_ignores_interrupts_costs_the_kernel_and_not_the_turn(work, model, configure):
    configure("[kernel]\ninterrupt_grace = 1")
    model.script(run(IGNORES_INTERRUPTS, timeout_s=1), run("1 + 1"), say("Done."))

    def deny_more_time(question):
        wait_for((work / "ignoring").exists)
        return "deny"

    with Session(on_question=deny_more_time) as session:
        session.ask("Go.")
    assert "ignored the interrupt" in model.requests[1].last
    assert model.requests[2].last == "2"


def test_milder_faults_keep_the_kernel(session, model, monkeypatch):
    chatter = (
        "import threading, time\n"
        "def chatter():\n"
        "    while True: print('noise'); time.sleep(0.001)\n"
        "threading.Thread(target=chatter, daemon=True).start()"
    )
    model.script(
        run("kept = 1; raise SystemExit(3)"),
        run("bytearray(1 << 50)"),
        run("input('Anyone?')"),
        run("!read -p Password: secret < /dev/tty", "rt.run('cat')"),
        run("%%capture\nprint('inner')", chatter),
        run("kept + 41"),
        say("Done."),
    )
    session.ask("Go.")
    told = [request.last for request in model.requests[1:]]
    expected = ["SystemExit", "MemoryError", "Nobody is there", "exit code 1", "", "42"]
    assert [word in text for word, text in zip(expected, told, strict=True)] == [True] * 6


def test_floods_are_clipped_before_they_reach_the_host(work, model):
    def peak(request):
        with open(f"/proc/{host.pid}/status") as status:
            peaks.extend(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        return say("Done.")

    peaks = []
    floods = [
        "line = 'x' * 999\nfor n in range(1_000_000): print(line)\nprint('the end')",
        "print('é' * 200_000_000)",
        "'x' * 100_000_000",
        "raise ValueError('x' * 30_000_000)",
        "!yes | head -c 50000000",
        "display({'image/png': 'A' * 50_000_000, 'text/plain': 'big'}, raw=True)",
        "import os; os.system('echo from a child');",
    ]
    model.script(*map(run, floods), peak)
    host = start_cli("ask", "Go.", "--session", "s.ipynb", stderr=subprocess.DEVNULL)
    assert host.wait() == 0

    assert peaks[0] < 300_000
    assert model.requests[1].last.endswith("the end")
    assert "too big to keep" in model.requests[6].last
    assert model.requests[7].last.startswith("from a child")
    assert max(len(request.last) for request in model.requests) <= 20_000
    for cell in cells("s.ipynb"):
        texts = [o.get("text") or o.get("data", {}).get("text/plain", "") for o in cell.outputs]
        assert len("".join(texts).encode()) <= 5_000_000


def test_a_child_is_asked_to_end_when_the_session_closes(work, model):
    child = "trap 'echo asked > ended; exit' TERM; touch ready; while :; do sleep 0.01; done"
    with Session("s.ipynb", mode="auto") as session:
        session.run(f"import subprocess\nchild = subprocess.Popen({child!r}, shell=True)")
        wait_for((work / "ready").exists)
    assert (work / "ended").read_text() == "asked\n"


@pytest.mark.parametrize(("name", "descriptor"), [("stdout", 1), ("stderr", 2)])
def test_what_a_child_prints_last_is_not_lost_on_a_busy_machine(work, model, name, descriptor):
    code = f"""\
import os, sys, threading, time
write, was_read = sys.{name}.write, threading.Event()
def delayed(text):
    was_read.set(); time.sleep(0.05)
    return write(text)
sys.{name}.write = delayed
os.system("echo from a child >&{descriptor}"); was_read.wait();"""
    model.script(run(code), say("Done."))
    assert start_cli("ask", "Go.", "--session", "s.ipynb", stderr=subprocess.DEVNULL).wait() == 0
    assert "from a child" in model.requests[1].last


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_kernel_or_child_outlives_the_host(work, model, number):
    code = (
        "import re, subprocess\n"
        "subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        "open('started', 'w').close()\n"
        "re.match('(a+)+b', 'a' * 99)"
    )
    model.script(run(code), say("Resumed."))
    host = start_cli("ask", "Go.", "--session", "s.ipynb", "--mode", "auto")
    wait_for((work / "started").exists)
    family = [process.pid for process in psutil.Process(host.pid).children(recursive=True)]
    assert len(family) >= 3
    os.kill(host.pid, number)
    _, errors = host.communicate()

    wait_for(lambda: not any(map(is_running, family)))
    assert "Traceback" not in errors
    assert host.returncode == (-9 if number == signal.SIGKILL else 130)
    with Session("s.ipynb") as session:
        session.ask("More.")
    status = "unknown" if number == signal.SIGKILL else "interrupted"
    assert [(c.cell_type, ours(c)["status"]) for c in cells("s.ipynb")] == [("raw", status)]


@pytest.mark.parametrize("seed", range(4))
def test_killing_the_host_at_a_random_moment_loses_nothing(tmp_path, seed):
    crash_and_resume(tmp_path, seed)


def test_a_full_disk_runs_no_unrecorded_cell_and_loses_no_output(work, model, home):
    fill = "open('ran', 'w').close(); print('x' * 400_000)"
    model.script(run(fill), run("open('unrecorded', 'w').close()"))
    script = (
        'mount -t tmpfs -o size=256k none disk && "$@"; code=$?; cp disk/s.ipynb left.ipynb; '
        "exit $code"
    )
    (work / "disk").mkdir()
    command = ["unshare", "-rm", "sh", "-c", script, "sh", *COMMAND]
    done = subprocess.run(
        [*command, "ask", "Go.", "--session", "disk/s.ipynb"],
        capture_output=True,
        text=True,
        env=environment(),
    )

    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "No space left on device" in done.stderr.splitlines()[-1]
    assert ((work / "ran").exists(), (work / "unrecorded").exists()) == (True, False)
    assert [cell.source for cell in cells(work / "left.ipynb")] == [fill]
    (rescued,) = home.rglob("rescued/s.ipynb")
    assert (str(rescued) in done.stderr, len(cells(rescued)[0].outputs[0].text)) == (True, 400_001)
