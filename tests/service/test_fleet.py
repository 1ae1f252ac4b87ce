"""Several workers on a real PostgreSQL and a real gateway, sharing no disk."""

import json
import signal
import threading

import pytest

from tests.gateways import TOKEN as GATEWAY_TOKEN
from tests.gateways import Gateway, Proxy
from tests.service.rig import Rig, blocking, postgres, task
from tests.support import cells, is_running, ours, wait_for

pytestmark = pytest.mark.xdist_group("service-fleet")

# The lease is long, so that a busy machine can't make a healthy worker lose it.
CONFIG = "[service]\nwarm_kernels = 0\nlease = 600\n"


@pytest.fixture(scope="module")
def database():
    with postgres() as server:
        yield server


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    limit = "--KernelGatewayApp.max_kernels=2"
    with Gateway("kernelgateway", tmp_path_factory.mktemp("gateway"), limit) as server:
        yield server


@pytest.fixture
def rig(tmp_path, database):
    with Rig(tmp_path, CONFIG, PROCRASTINATE_DSN=database.database()) as rig:
        yield rig


def elsewhere(rig, name):
    """The variables of a process on another machine."""
    return {f"XDG_{kind}_HOME": str(rig.folder / name / kind) for kind in ("STATE", "CACHE")}


def on(gateway, url=None):
    return {"KERNEL_AGENT_GATEWAY": url or gateway.url, "KERNEL_AGENT_GATEWAY_TOKEN": GATEWAY_TOKEN}


def short_lived_worker(rig, warm_kernels=0, **env):
    """Start a worker that the test will kill or freeze, with a lease that it can wait out."""
    rig.configure(f"[service]\nwarm_kernels = {warm_kernels}\nlease = 10\n")
    worker = rig.worker(**env)
    rig.configure(CONFIG)
    return worker


def test_runs_and_chats_move_between_workers_with_their_files(rig, database):
    assert "worker install" in rig.cli("worker", "check").stderr
    assert "is ready" in rig.cli("worker", "install").stdout
    api = rig.serve()
    look = f"import os\nrt.write('a.txt', str({database.PASSWORD[:-1]!r} in str(os.environ)))"
    ask = "import getpass\nprint(open('a.txt').read(), input('Name? '), len(getpass.getpass()))"
    run_id, chat = rig.create(look, blocking("cut"), ask), rig.chat()
    api.kill()
    first = short_lived_worker(rig, PGPASSWORD=database.PASSWORD, **elsewhere(rig, "first"))
    rig.serve()
    rig.begun(run_id, "cut")
    rig.say(chat, task("n = 1\nrt.write('chat.txt', 'carried')"))

    second = rig.worker(**elsewhere(rig, "second"))
    for expected in "234":  # Each message finds the worker that has the chat's kernel.
        assert rig.say(chat, task("n += 1\nprint(n)"))["messages"][1]["content"] == expected
    first.kill()
    said = rig.say(chat, task("print(rt.read('chat.txt'))\nrt.write('chat.txt', 'changed')"))
    assert "carried" in said["messages"][1]["content"]
    for answer in ("Ada", "open-sesame-77"):
        rig.until(run_id, "waiting_input")
        rig.call("POST", f"/run/{run_id}/input", {"input": answer})
    assert rig.result(run_id).endswith("False Ada 14")
    assert [ours(c)["status"] for c in cells(rig.notebook(run_id))] == ["ok", "unknown", "ok"]
    dump = database.dump(rig.env["PROCRASTINATE_DSN"])
    assert "Ada" in dump and "open-sesame" not in dump and b"open-sesame".hex() not in dump

    database.stop()
    assert rig.http.post("/run/", json={"input": "Now?"}).status_code == 503
    assert rig.http.get("/health").status_code == 503
    database.start()
    run_id = rig.create(blocking("after"))
    pid, _ = rig.begun(run_id, "after")
    assert rig.call("POST", f"/run/{run_id}/cancel")["status"] == "cancelled"
    wait_for(lambda: not is_running(pid))
    assert second.stop() == 0 and "Workers: 0" in rig.cli("worker", "check").stdout
    rig.worker(**elsewhere(rig, "first"))  # That machine still has the chat's older file.
    said = rig.say(chat, task("print(open('chat.txt').read())"))
    assert said["messages"][1]["content"] == "changed"
    assert not [p for p in rig.processes if database.PASSWORD in p.log.read_text()]


def test_a_frozen_worker_loses_its_run_and_its_kernel_and_cannot_write_on(rig, gateway):
    rig.serve()
    frozen = short_lived_worker(rig, **on(gateway))
    count = "open('count.txt', 'a').write('{}')\n"
    delegated = f"rt.agent({json.dumps(task(count.format('a') + blocking('cut')))!r})"
    run_id = rig.create(delegated, count.format("b") + blocking("next"))
    pid, folder = rig.begun(run_id, "cut")
    assert folder.is_relative_to(gateway.disk / "kernel-agent-runs")
    assert len(gateway.kernels()) == 2  # The run's, and its sub-agent's.
    frozen.popen.send_signal(signal.SIGSTOP)
    other = rig.worker(**on(gateway), **elsewhere(rig, "other"))
    rig.begun(run_id, "next")
    assert not is_running(pid)

    frozen.popen.send_signal(signal.SIGCONT)
    frozen.wait_for_log("is ready", times=2)
    (folder / "go").touch()
    run = rig.until(run_id, "completed")
    found = {file["name"]: rig.http.get(file["url"]).text for file in run["artifacts"]}
    assert (found["count.txt"], run["attempts"]) == ("ab", 2)
    assert [name for name in found if name.startswith("sub-agents/")]
    assert [ours(c)["status"] for c in cells(rig.notebook(run_id))] == ["unknown", "ok"]
    wait_for(lambda: not gateway.kernels() and not folder.exists())
    assert (frozen.stop(), other.stop()) == (0, 0)


def test_a_kernel_whose_id_was_never_learnt_is_ended_and_a_full_gateway_is_waited_for(rig, gateway):
    other_kernel = gateway.http.post("api/kernels", json={}).json()["id"]
    proxy, asked = Proxy(gateway.port), threading.Event()

    def lose_the_answer(data):
        if data.startswith(b"POST"):
            proxy.drop_replies = True
            asked.set()
        return data

    proxy.on_request = lose_the_answer
    url = gateway.url.replace(str(gateway.port), str(proxy.port))
    doomed = short_lived_worker(rig, warm_kernels=1, **on(gateway, url))
    wait_for(lambda: asked.is_set() and len(gateway.kernels()) == 2)
    doomed.kill()
    proxy.on_request = lambda data: data
    proxy.drop()

    heir = rig.worker(**on(gateway, url))
    heir.wait_for_log("which had no worker")
    assert gateway.kernels() == [other_kernel]

    rig.serve()  # While the gateway is full, a run waits and does not fail.
    first = rig.create(blocking("last"))
    rig.begun(first, "last")
    second = rig.create("print('had room')")
    rig.logged(second, "no room")
    gateway.http.delete(f"api/kernels/{other_kernel}")
    assert rig.result(second) == "had room"
    assert rig.call("POST", f"/run/{first}/cancel")["status"] == "cancelled"
    wait_for(lambda: not gateway.kernels())
    proxy.close()


def test_files_are_collected_when_a_cells_effects_could_not_be_recorded(rig, gateway):
    rig.serve()
    worker = rig.worker(**on(gateway))
    run_id = rig.create(
        "import os, sys\nopen('old.txt', 'w').close()",
        "sys.modules['_kernel_agent.effects.observer'].before = None",
        "os.remove('old.txt')\nwith open('new.txt', 'w') as file: file.write('new')",
    )
    run = rig.until(run_id, "completed")
    assert "effects" not in ours(cells(rig.notebook(run_id))[-1])
    found = {file["name"]: rig.http.get(file["url"]).text for file in run["artifacts"]}
    assert found == {"new.txt": "new"}
    assert worker.stop() == 0
    assert worker.log.read_text().count("Traceback") == 1
    worker.log.write_text("")  # The rig allows no traceback, and this one was provoked.
