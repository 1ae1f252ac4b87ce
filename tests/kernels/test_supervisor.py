"""The supervisor around a server. test_faults.py covers it around a kernel."""

import subprocess
import sys

from kernel_agent.kernels.process import supervised
from tests.support import is_running

LEAVES_AN_ORPHAN = """
import subprocess, sys
print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid, input())
sys.exit(3)
"""
IGNORES_SIGTERM = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(os.getpid(), flush=True)
time.sleep(600)
"""


def test_a_server_keeps_its_pipes_and_exit_code_and_leaves_no_orphan():
    command = supervised([sys.executable, "-S", "-c", LEAVES_AN_ORPHAN])
    done = subprocess.run(command, input="hello", capture_output=True, text=True)
    orphan, echoed = done.stdout.split()
    assert (done.returncode, echoed, done.stderr) == (3, "hello", "(exit code 3)\n")
    assert not is_running(int(orphan))


def test_a_server_that_ignores_sigterm_is_killed():
    command = supervised([sys.executable, "-S", "-c", IGNORES_SIGTERM])
    with subprocess.Popen(command, stdout=subprocess.PIPE) as supervisor:
        server = int(supervisor.stdout.readline())
        supervisor.terminate()
    assert (supervisor.returncode, is_running(server)) == (137, False)
