"""The embedded service across kills, shutdowns and upgrades."""

import json
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from kernel_agent.service.store import migrations, tables
from tests.service.rig import Rig, blocking, descendants, task
from tests.support import cells, is_running, ours, wait_for

ONE_AT_A_TIME = "[service]\nconcurrency = 1\nwarm_kernels = 0\n"
FIRST_STORE = Path(__file__).parents[1] / "stored/runs-0.1.sql"


def test_a_killed_service_goes_on_from_the_notebook_and_repeats_no_cell(tmp_path):
    with Rig(tmp_path, ONE_AT_A_TIME + "max_attempts = 2") as rig:
        service = rig.serve()
        count = "open('count.txt', 'a').write('{}')\n"
        steps = count.format("a"), count.format("b") + blocking("cut")
        cut = rig.create(*steps, "print(open('count.txt').read())")
        queued = rig.create(blocking("once"), blocking("twice"))
        pid, _ = rig.begun(cut, "cut")
        service.kill()
        wait_for(lambda: not is_running(pid))

        service = rig.serve()
        run = rig.until(cut, "completed")
        assert (run["result_text"], run["attempts"]) == ("ab", 2)
        assert rig.http.get(run["artifacts"][0]["url"]).text == "ab"
        assert [ours(c)["status"] for c in cells(rig.notebook(cut))] == ["ok", "unknown", "ok"]
        assert len(cells(rig.notebook(cut), "user")) == 1
        assert any("its outcome is unknown" in request.last for request in rig.model.requests)

        for name in ("once", "twice"):  # A run that keeps killing its worker is given up.
            rig.begun(queued, name)
            service.kill()
            service = rig.serve()
        assert "attempt 2 of 2" in rig.until(queued, "failed")["error"]
        assert [cell.cell_type for cell in cells(rig.notebook(queued))] == ["raw", "raw"]


def test_shutdown_drains_and_a_chat_comes_back_with_its_variables(tmp_path):
    config = "[service]\nwarm_kernels = 0\ndrain = 600\nchat_idle = 0.1\ninput_timeout = 600"
    with Rig(tmp_path, config) as rig:
        service, chat = rig.serve(), rig.chat()
        said = rig.say(chat, task("import os\nn = 41\nprint(os.getpid())"))
        wait_for(lambda: not is_running(int(said["messages"][1]["content"])))
        rig.say(chat, task("n += 1"))

        finishing, slow = rig.create(blocking("a"), "print('done')"), rig.create(blocking("b"), "1")
        (_, folder), _ = rig.begun(finishing, "a"), rig.begun(slow, "b")
        kernels = descendants(service.popen.pid)
        service.popen.terminate()
        service.wait_for_log("to finish")
        late = rig.create()
        (folder / "go").touch()
        assert rig.result(finishing) == "done" and rig.get(late)["status"] == "queued"
        assert service.stop() == 0  # A second signal does not wait.
        assert not [kernel for kernel in kernels if is_running(kernel.pid)]

        rig.configure("[service]\nwarm_kernels = 0\nmax_attempts = 1\ninput_timeout = 0.1")
        rig.serve()
        assert rig.result(late) == "Hello." and rig.result(slow) == "1"
        assert ours(cells(rig.notebook(slow))[0])["status"] == "interrupted"
        assert rig.say(chat, task("print(n)"))["messages"][1]["content"] == "42"
        unanswered = rig.say(chat, task("input()"))["state"]["run_id"]
        assert "Nobody is there" in rig.result(unanswered)


def test_with_no_set_up_it_makes_a_token_that_only_its_own_clients_find(tmp_path):
    config = '[safety]\nmode = "plan"\n[service]\nshare_folder = true\nwarm_kernels = 0'
    with Rig(tmp_path, config, KERNEL_AGENT_SERVICE_TOKEN="") as rig:
        (rig.project / "data.txt").write_text("shared")
        service = rig.serve()
        (file,) = (tmp_path / "state").rglob("token")
        service.wait_for_log(str(file))
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert file.read_text().strip() not in service.log.read_text()
        assert rig.http.get("/run/").status_code == 401

        steps = "rt.plan('Write.')", "open('new', 'w')", "print(open('data.txt').read())"
        done = rig.cli("run", "create", json.dumps(task(*steps)), "--watch")
        assert (done.returncode, done.stdout) == (0, "shared\n")
        assert "Nobody is there to approve" in done.stderr and "Refused" in done.stderr
        wait_for(lambda: [path.name for path in rig.project.iterdir()] == ["data.txt"])

        rig.cli("run", "create", "Hello?", "--url", rig.model.url)
        assert "authorization" not in rig.model.all_requests[-1].headers
        second = rig.cli("serve", "--port", 0)
        assert second.returncode == 2 and "Another `kernel-agent serve`" in second.stderr


@pytest.mark.parametrize(
    ("arguments", "config", "message"),
    [
        (["worker", "start"], "", "needs PostgreSQL"),
        (["worker", "check", "--dsn", "hunter2-hunter2"], "", "DSN is malformed"),
        (["serve", "--token", "two words"], "", "visible ASCII"),
        (["serve", "--port", "70000"], "", "`port`"),
        (["serve"], '[service]\nruntime = "autogen"', "one of: callable"),
        (["serve"], '[service]\nruntime = "crewai"\nentrypoint = "app.py"', "module:attr"),
    ],
)
def test_a_bad_set_up_is_one_line(tmp_path, arguments, config, message):
    with Rig(tmp_path, config) as rig:
        done = rig.cli(*arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and message in done.stderr
    assert "hunter2" not in done.stderr


def test_a_store_of_the_first_version_opens_and_a_newer_one_is_left_alone(tmp_path):
    file = tmp_path / "data" / "store" / "runs.sqlite"
    file.parent.mkdir(parents=True)
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript(FIRST_STORE.read_text(encoding="utf-8"))
    with Rig(tmp_path, ONE_AT_A_TIME) as rig:
        service = rig.serve("--folder", tmp_path / "data")
        queued, cut, message, done = (run["id"] for run in rig.call("GET", "/run/")["runs"])
        run = rig.get(done)
        assert (run["result_text"], run["logs"][0]["message"]) == ("42", "Saved.")
        assert rig.http.get(run["artifacts"][0]["url"]).text == "42"
        assert len(cells(rig.notebook(done))) == 1 and rig.events(done)
        assert len(rig.call("GET", f"/chat/{rig.get(message)['chat_id']}/messages")) == 2
        assert rig.result(cut) == "kept" and rig.result(queued) == "Hello."
        service.stop()

        with create_engine(f"sqlite:///{file}").begin() as connection:
            options = {"version_table": migrations.VERSION_TABLE}
            context = MigrationContext.configure(connection, opts=options)
            assert compare_metadata(context, tables.schema) == []
            connection.exec_driver_sql(
                f"UPDATE {migrations.VERSION_TABLE} SET version_num = '9999'"
            )
        refused = rig.cli("serve", "--port", 0, "--folder", tmp_path / "data")
        assert refused.returncode == 2 and "Upgrade kernel-agent" in refused.stderr
