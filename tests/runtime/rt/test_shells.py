import os
import subprocess

import pytest

from kernel_agent.runtime.rt.namespace import rt


def test_the_shell_remembers_and_survives(work, monkeypatch):
    monkeypatch.setenv("INHERITED", "yes")
    rt.shell("mkdir 'a b'; cd 'a b'; x=$'1\\n2'; export y=3; z=(4 5); unset INHERITED", reset=True)
    assert rt.shell("set -eu; greet() { echo hi; }; exit 7").returncode == 7
    assert not rt.shell("if then").ok
    with pytest.raises(subprocess.TimeoutExpired):
        rt.shell("cd ..; y=lost; sleep 60", timeout=0.2)
    done = rt.shell('cat; echo "$x" ${z[1]} $INHERITED; printenv y; greet; basename "$PWD"')
    assert (done.stdout, done.stderr) == ("1\n2 5\n3\nhi\na b\n", "")
    assert (os.getcwd(), "y" in os.environ) == (str(work), False)

    job = rt.shell("sleep 60 >/dev/null 2>&1 & echo $!")
    os.kill(int(job.stdout), 9)
    rt.cd("..")
    assert rt.shell("echo $PWD $y").stdout == f"{work.parent} 3\n"
    assert rt.shell("echo $y$INHERITED", reset=True).stdout == "yes\n"
