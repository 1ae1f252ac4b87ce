"""The guard, the effect record, a replay and a transaction agree on what an operation touches."""

import os
import sqlite3
import subprocess
from contextlib import closing

import pytest

from kernel_agent import Session
from kernel_agent.api.reproduce import replay
from tests.export.sessions import record, write_files
from tests.features.permissions.driving import replay_unrecorded, statuses, turn
from tests.gateways import live_kernel
from tests.support import cells, ours

CHANGES = {
    "linked": "os.link('own', f'{there}/linked')",
    "removed": "os.remove('removed', dir_fd=fd)",
    "renamed": "os.rename('spare', 'renamed', dst_dir_fd=fd)",
    "chmodded": "os.chmod('chmodded', 0o600, dir_fd=fd)",
    "symlinked": "os.symlink('removed', 'symlinked', dir_fd=fd)",
    "through_link": "os.remove('link/../through_link')",
    "a b.db": "sqlite3.connect(f'file://{there}/a%20b.db', uri=True).execute(create).close()",
    "why?.db": "sqlite3.Connection(f'{there}/why?.db').execute(create).close()",
}
"""Ways to change a file in the folder `there`, by the name of that file."""


def prepare(work, there):
    """Reset the files that `CHANGES` needs. Returns the cell that must run before them."""
    for name in CHANGES:
        (there / name).unlink(missing_ok=True)
    write_files(there, dict.fromkeys(["removed", "chmodded", "through_link", "sub/file"], "x"))
    write_files(work, {"own": "x", "spare": "x"})
    if not (work / "link").is_symlink():
        (work / "link").symlink_to(there / "sub")
    return (
        f"import os, sqlite3; there = {str(there)!r}; fd = os.open(there, os.O_RDONLY)\n"
        "create = 'CREATE TABLE t (x)'"
    )


def state(folder):
    return {path.name: path.lstat().st_mode for path in folder.iterdir()}


def test_the_guard_sees_each_change(work, model, configure):
    there = work / "there"
    start = prepare(work, there)
    configure(f"[safety]\nforbidden = {[f'there/{name}' for name in CHANGES]}")
    before = state(there)
    # As data, so that the host cannot refuse them from their text.
    start += f"\nchanges = {CHANGES!r}"
    with Session(mode="auto", sandbox="off") as session:
        results = turn(session, model, start, *(f"eval(changes[{name!r}])" for name in CHANGES))
    assert statuses(results) == ["ok", *["refused"] * len(CHANGES)]
    assert state(there) == before


def test_the_record_has_each_change(work, model, tmp_path):
    there = tmp_path / "there"
    session = record(model, [prepare(work, there), *CHANGES.values()], sandbox="off")
    for name, cell in zip(CHANGES, cells(session)[1:], strict=True):
        effects = ours(cell)["effects"]
        changed = effects.get("files_written", []) + effects.get("files_deleted", [])
        assert [path for path in changed if os.path.isabs(path)] == [str(there / name)]


def test_a_replay_blocks_each_change(work, model, tmp_path, monkeypatch):
    there = tmp_path / "there"
    start = prepare(work, there)
    before = state(there)
    result = replay_unrecorded(model, monkeypatch, start, *CHANGES.values())
    assert state(there) == before
    held = [finding.text for finding in result.findings if finding.kind == "held"]
    for name, text in zip(CHANGES, held, strict=True):
        assert f"writes {name} outside the working folder" in text


def test_a_transaction_rolls_back_each_change(work, model):
    there = work / "there"
    changes = [code for code in CHANGES.values() if "sqlite3" not in code]
    changes.append("os.close(os.open('there/created', os.O_CREAT))")
    with Session(sandbox="off") as session:
        session.run(prepare(work, there))
        before = state(there)
        result = session.run(f"with rt.transaction(): {'; '.join(changes)}; 1 / 0")
    assert "ZeroDivisionError" in result.text
    assert state(there) == before
    assert (work / "spare").exists()


def test_the_backup_of_a_transaction_is_not_a_read_of_the_cells(work, session):
    (work / "out.txt").write_text("old")
    code = (
        "from _kernel_agent import audit\n"
        "class Opens(audit.Subscriber):\n"
        "    def on_open(self, path, flags):\n"
        "        if path.endswith('out.txt'): print(bool(flags & audit.WRITE_FLAGS))\n"
        "opens = Opens(); audit.subscribe(opens)\n"
        "with rt.transaction(): open('out.txt', 'w').close()\n"
        "audit.unsubscribe(opens)"
    )
    assert session.run(code).text.splitlines()[:-1] == ["True"]


def test_a_replay_does_not_signal_a_process_that_it_did_not_start(work, model):
    own = "import subprocess; child = subprocess.Popen(['sleep', '100']); child.kill()"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        other = f"import os, signal; os.kill({bystander.pid}, signal.SIGCONT)"
        result = replay(record(model, [own, other], sandbox="off"), sandbox="off")
    (held,) = [finding.text for finding in result.findings if finding.kind == "held"]
    assert f"sends a signal to process {bystander.pid}" in held


def test_a_replay_protects_a_database_that_is_named_by_a_uri(work, model, tmp_path, monkeypatch):
    path = tmp_path / "a b.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE t (x)")
    connect = f"import sqlite3; db = sqlite3.connect({path.as_uri()!r}, uri=True)"
    insert = "db.execute('INSERT INTO t VALUES (1)'); db.commit()"
    before = path.read_bytes()
    (held,) = replay_unrecorded(model, monkeypatch, connect, insert).findings
    assert "writes to a database outside" in held.text
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("code", "programs"),
    [
        ("rt.shell('echo a | wc -l')", ["echo", "wc"]),
        ("import os; os.system('if true; then echo $(date); fi')", ["date", "echo", "true"]),
        ("import subprocess; subprocess.run(['label'], executable='true')", ["true"]),
    ],
)
def test_the_record_names_the_programs_that_ran(session, model, code, programs):
    turn(session, model, code)
    assert ours(cells(session.path)[-1])["effects"]["subprocesses"] == programs


def test_the_hook_has_no_work_between_our_cells(work, model):
    with live_kernel(work) as owner, Session(existing=owner.file) as session:
        turn(session, model, "with rt.transaction(): 1 / 0")
        assert owner.run("from _kernel_agent import audit; print(audit._routes)") == "{}"
