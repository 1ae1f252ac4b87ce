"""The system's sandbox around real kernels. A private TMPDIR makes the test's folder "outside"."""

import os
import shutil
import subprocess
import tempfile

import pytest

from kernel_agent import Session
from kernel_agent.config import folders
from kernel_agent.errors import ConfigError
from kernel_agent.features.sandbox.hook import Sandboxing
from tests.features.permissions.driving import fill, statuses, turn
from tests.scripted import say
from tests.support import cli, is_running, wait_for

BY_C = "import ctypes; print(ctypes.CDLL(None).open({!r}.encode(), {}, 0o644) >= 0)"
CREATE, READ = os.O_WRONLY | os.O_CREAT, os.O_RDONLY
PARALLEL = """
import multiprocessing as mp, tempfile
from multiprocessing import shared_memory
block = shared_memory.SharedMemory(create=True, size=8); block.close(); block.unlink()
tempfile.TemporaryFile().close()
with mp.Pool(2) as pool: print(pool.map(abs, [-1, -2]))
"""


@pytest.fixture(autouse=True)
def private_temp(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield


@pytest.mark.parametrize("engine", ["bubblewrap", "landlock"])
def test_the_kernel_writes_only_where_it_may(work, model, configure, tmp_path, engine):
    outside, extra, vault = (fill(tmp_path / name) for name in ("outside", "extra", "vault"))
    (work / "link").symlink_to(outside)
    config = configure(
        f"[safety]\nsandbox_engine = '{engine}'\nnetwork = false\nforbidden = ['../vault']"
    )
    with Session(mode="auto", allow_write=["../extra"]) as session:

        def opens(path, flags):
            return session.run(BY_C.format(str(path), flags)).text.startswith("True")

        for folder in (work, extra, folders.cache_dir().parent / "pip"):
            folder.mkdir(exist_ok=True)
            assert opens(folder / "new", CREATE)
        for folder in (outside, work / "link", config.parent, folders.state_dir()):
            assert not opens(folder / "new", CREATE)
        assert not opens(folders.cache_dir() / "new", CREATE)
        assert opens(outside / "0.csv", READ)
        for path in (config, vault / "0.csv", f"/proc/{os.getpid()}/environ"):
            assert not opens(path, READ)
        assert not opens(f"/proc/{os.getpid()}/root{outside}/new", CREATE)

        reach = f"import socket; socket.create_connection(('127.0.0.1', {model.port}))"
        results = turn(session, model, "open('link/0.csv', 'w')", "!rm link/*", reach, PARALLEL)
        assert statuses(results) == ["error", "ok", "error", "ok"]
        assert all("--allow-write" in result.text for result in results[:2])
        assert [file.read_text() for file in outside.iterdir()] == ["a\n1\n"] * 3
        assert "[1, 2]" in results[3].text

        (slow,) = turn(session, model, "import time; time.sleep(100)", timeout_s=0.1)
        assert "Variables are kept" in slow.text
        start = "import subprocess as s; print(s.Popen(['sleep', '100'], start_new_session=1).pid)"
        child = int(session.run(start).outputs[0]["text"])
        assert is_running(child)
        assert "SIGSEGV" in session.run("import os; os.kill(os.getpid(), 11)").text
        wait_for(lambda: not is_running(child))


def test_our_folders_are_safe_within_the_workspace_and_git_works_above_it(work, model, monkeypatch):
    subprocess.run(["git", "init", "-q", work], check=True)
    inner = fill(work / "inner")
    monkeypatch.setenv("XDG_STATE_HOME", str(inner / "local" / "state"))
    with Session(cwd=inner, sandbox="workspace") as session:
        record = str(folders.state_dir() / "forged.json")
        assert session.run(BY_C.format(record, CREATE)).text.startswith("False")
        session.run("import ctypes; ctypes.CDLL(None).rename(b'local', b'aside')")
        session.run("!git add 0.csv")
    assert not (inner / "aside").exists()
    assert subprocess.check_output(["git", "ls-files"], cwd=work) == b"inner/0.csv\n"


def test_a_bubblewrap_that_may_not_make_namespaces_gives_way(
    work, model, configure, tmp_path, monkeypatch
):
    (tmp_path / "bwrap").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    with Session(sandbox="workspace") as session:
        assert session._session._state.feature(Sandboxing).engine == "landlock"
    configure("[safety]\nsandbox_engine = 'bubblewrap'")
    with pytest.raises(ConfigError, match="no bubblewrap that works"):
        Session()


def test_what_cannot_be_given_is_an_error(work, model, configure):
    with pytest.raises(ConfigError, match="remote or borrowed"):
        Session(sandbox="workspace", gateway=model.url)
    with pytest.raises(ConfigError, match="missing, which does not exist"):
        Session(allow_write=["missing"])
    configure("[safety]\nnetwork = false")
    with pytest.raises(ConfigError, match="takes a sandbox"):
        Session(sandbox="off")


def test_doctor_names_the_sandbox(work, model):
    model.script(say("OK"))
    assert "ok    sandbox   bubblewrap: writes in" in cli("doctor").stdout
