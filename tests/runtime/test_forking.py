"""The frozen copy of a kernel, tried in real kernels."""

import os
import shelve
import signal

import pytest

from kernel_agent import Session
from tests.gateways import TOKEN, Gateway
from tests.support import is_running, wait_for

SETUP = """\
import os, threading, time
from _kernel_agent import forking
def evaluate(code): return repr(eval(code)).encode()
def ask(copy, code, timeout=30):
    try:
        return copy.call(evaluate, code, timeout=timeout).decode()
    except forking.CopyError as error:
        return str(error)
"""


def printed(session, code):
    return session.run(code).text.strip()


@pytest.fixture
def kernel(work, model, configure):
    configure("[checkpoint]\nenabled = false")
    with Session("s.ipynb", mode="auto") as session:
        session.run(SETUP)
        yield session


def test_the_copy_keeps_the_earlier_state_whatever_its_jobs_do(kernel):
    code = """\
import random
items = [1]; random.seed(1)
copy = forking.FrozenCopy()
items.append(2)
def pieces(): yield from (bytes(3_000_000), b"", memoryview(b"end"))
print(ask(copy, "items.append(3) or print('unseen')"), ask(copy, "items"), items)
print(ask(copy, "random.random()") == repr(random.random()))
print(ask(copy, "1 / 0"))
print(ask(copy, "os.abort()"))
print(forking.FrozenCopy().call(pieces, timeout=30) == bytes(3_000_000) + b"end", copy.alive)
data = bytearray(b"x") * 30_000_000
holder = forking.FrozenCopy()
before = holder.private_bytes()
del data
print(before < 15e6, holder.private_bytes() - before > 29e6)
copy.close()
print(ask(copy, "1"), copy.alive)
"""
    assert printed(kernel, code).splitlines() == [
        "None [1] [1, 2]",
        "True",
        "ZeroDivisionError: division by zero",
        "the copy of the kernel crashed or was killed",
        "True True",
        "True True",
        "the copy of the kernel has ended False",
    ]


def test_the_copy_holds_nothing_open_and_cleans_nothing_up(kernel, work):
    code = """\
import atexit, fcntl, socket, tempfile
log = open("log", "w"); log.write("once")
atexit.register(lambda: open("exited", "w").close())
read, write = os.pipe(); near, far = socket.socketpair()
lock = open("lock", "w"); fcntl.flock(lock, fcntl.LOCK_EX)
local, ready, done = threading.local(), threading.Event(), threading.Event()
def work():
    local.file = open("local", "w"); local.file.write("once")
    local.folder = tempfile.TemporaryDirectory(dir=".", prefix="kept")
    ready.set(); done.wait(); local.file.close()
thread = threading.Thread(target=work); thread.start(); ready.wait()

copy = forking.FrozenCopy()
print(ask(copy, "log.flush()"))
print(sum(name.startswith("kept") for name in os.listdir()))
os.close(write); near.close(); lock.close()
fcntl.flock(open("lock"), fcntl.LOCK_EX | fcntl.LOCK_NB)
print(os.read(read, 1), far.recv(1), copy.alive)
copy.close(); log.close(); done.set(); thread.join()
"""
    assert printed(kernel, code).splitlines()[:3] == [
        "OSError: [Errno 9] Bad file descriptor",
        "1",
        "b'' b'' True",
    ]
    assert (work / "log").read_text() == (work / "local").read_text() == "once"
    assert not (work / "exited").exists()


def test_a_held_lock_ends_in_a_timeout_and_children_are_unaffected(kernel):
    code = """\
import multiprocessing
lock = threading.Lock()
with lock:
    copy = forking.FrozenCopy()
print(ask(copy, "lock.acquire()", 0.2))
try:
    os.wait()
except ChildProcessError:
    print("no children", multiprocessing.active_children(), ask(copy, "2"))
pool = multiprocessing.get_context("fork").Pool(1)
print(pool.map(abs, [-1]))
copy.close()
print(copy.pid)
"""
    reason, children, mapped, pid = printed(kernel, code).splitlines()[:4]
    assert "within 0.2 s" in reason
    assert "lock" in reason
    assert (children, mapped) == ("no children [] 2", "[1]")
    wait_for(lambda: not is_running(int(pid)))  # Although the pool's worker still runs.


def test_what_libraries_print_at_a_fork_stays_out_of_the_cell(kernel):
    code = """\
import ctypes, warnings
libc = ctypes.CDLL(None)
libc.__register_atfork(libc.malloc_stats, libc.malloc_stats, libc.malloc_stats, None)
os.register_at_fork(before=lambda: warnings.warn("A fork!"))
read, write = os.pipe(); stderr = os.dup(2); os.dup2(write, 2)
copy = forking.FrozenCopy()
os.write(2, b"only this"); os.dup2(stderr, 2)
print(os.read(read, 9999), ask(copy, "2"))
"""
    assert printed(kernel, code).partition("\n[")[0] == "b'only this' 2"


def test_a_file_in_a_large_list_is_still_flushed_at_exit(kernel, work):
    kernel.run(
        "copy = forking.FrozenCopy()\n"
        "items = [open('log', 'w'), *range(200_000)]\nitems[0].write('kept')"
    )
    kernel.close()
    assert (work / "log").read_text() == "kept"


def test_an_object_in_a_large_list_still_saves_itself_at_exit(kernel, work):
    kernel.run(
        "import shelve\ncopy = forking.FrozenCopy()\n"
        "items = [shelve.open('shelf', writeback=True), *range(200_000)]\n"
        "items[0]['notes'] = []\nitems[0]['notes'].append('kept')"
    )
    kernel.close()
    with shelve.open(str(work / "shelf")) as shelf:
        assert shelf["notes"] == ["kept"]


def test_an_interrupt_ends_the_job_and_spares_the_copy(kernel, work):
    code = """\
def interrupt(group):
    with open("job", "w") as file: file.write(str(os.getpid()))
    os.killpg(group, 2)
    time.sleep(600)
copy = forking.FrozenCopy()
copy.call(interrupt, os.getpgrp(), timeout=600)
"""
    assert "KeyboardInterrupt" in printed(kernel, code)
    wait_for(lambda: not is_running(int((work / "job").read_text())))
    assert printed(kernel, "print(ask(copy, '2'))") == "2"


def test_killing_a_gateways_kernel_ends_its_copy_and_a_busy_job(work, model, tmp_path):
    code = """\
def spin():
    yield b"%10d" % os.getpid()
    sum(range(10**15))  # This never lets go of the GIL.
copy = forking.FrozenCopy()
output = copy.start(spin).reader(30)
print(os.getpid(), copy.pid, int(output.read(10)))
"""
    with (
        Gateway("kernelgateway", tmp_path) as gateway,
        Session("s.ipynb", gateway=gateway.url, gateway_token=TOKEN) as session,
    ):
        kernel, *others = map(int, printed(session, SETUP + code).split())
        assert [is_running(pid) for pid in others] == [True, True]
        os.kill(kernel, signal.SIGKILL)
        wait_for(lambda: not any(map(is_running, others)))
