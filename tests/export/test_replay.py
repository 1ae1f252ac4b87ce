"""`replay`: what counts as a difference, what it blames, and what it leaves alone."""

import base64
import io
import json
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import nbformat
import pytest
from matplotlib.figure import Figure

from kernel_agent import Session
from kernel_agent.api.reproduce import export_notebook, replay
from tests.export.sessions import code_cells, record, write_files
from tests.scripted import run, say
from tests.support import cli, ours, read_valid, wait_for


@pytest.fixture
def server():
    """Counts the requests that it gets, by method."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.server.seen.append(self.command)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"17")

        do_GET = do_POST = do_PUT = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.seen, served.url = [], f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
        yield served
        served.shutdown()


def edit(path, change):
    notebook = nbformat.read(path, 4)
    change(notebook)
    nbformat.write(notebook, path)


def test_noise_is_no_difference_and_a_changed_input_is_named(work, model):
    write_files(work, {"n.txt": "3"})
    noisy = (
        "import tempfile, time\nstart = time.perf_counter()\n%time x = object()\n"
        "print(x, tempfile.mkdtemp(), tempfile.gettempdir())\n"
        "print(f'took {time.perf_counter() - start:.6f} s')"
    )
    with Session("agent-sessions/s.ipynb", on_question=lambda question: "Ada") as session:
        cells = [noisy, "print(input('Name? '), rt.ask('Sure?'))", "n = int(open('n.txt').read())"]
        model.script(*map(run, [*cells, "print('mean', n * 4, 'ms')", "1 / 0"]), say("12"))
        session.ask("How slow?")
    saved, asked = session.path.read_bytes(), len(model.all_requests)

    same = cli("replay", session.path)
    (work / "n.txt").write_text("4")
    changed = cli("replay", session.path, "--json")

    assert (same.returncode, same.stderr) == (0, ""), same.stdout
    assert same.stdout.startswith("Reproduced: 5 cells") and "1e-09" in same.stdout
    result = json.loads(changed.stdout)
    assert (changed.returncode, result["verdict"]) == (1, "differs")
    (finding,) = result["findings"]
    assert finding["cell_id"] == code_cells(session.path)[-2].id
    assert (finding["before"], finding["now"]) == ("mean 12 ms", "mean 16 ms")
    assert finding["causes"][0].startswith("the input n.txt has changed (its hash was 4e07408562be")
    assert (session.path.read_bytes(), len(model.all_requests)) == (saved, asked)


def test_a_package_version_is_blamed(work, model):
    site = work / "env" / "site-packages"
    write_files(site, {"tax.py": "__version__ = '1.0'\nRATE = 5"})
    session = record(model, [f"import sys; sys.path.append('{site}')\nimport tax\ntax.RATE"])
    write_files(site, {"tax.py": "__version__ = '2.0'\nRATE = 70"})

    assert "tax was version 1.0, and is now 2.0" in replay(session).findings[0].causes


def test_a_figure_says_which_matplotlib_drew_it_where_the_notebook_does_not(work):
    drawn = io.BytesIO()
    Figure().savefig(drawn, metadata={"Software": "Matplotlib version3.1.0, https://example.org/"})
    data = {"image/png": base64.encodebytes(drawn.getvalue()).decode()}
    cell = nbformat.v4.new_code_cell("import matplotlib.pyplot as plt; plt.plot([1]); plt.show()")
    cell.outputs, cell.execution_count = [nbformat.v4.new_output("display_data", data)], 1
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), "old.ipynb")
    assert replay("old.ipynb").findings[0].causes[0].startswith("matplotlib was version 3.1.0, and")


def test_unseeded_randomness_is_blamed_and_never_verified_by_luck(work, model):
    cells = ["import random", "random.random()", "print(random.random() < 2)"]
    session = record(model, cells)

    replayed, exported = replay(session), export_notebook(session)

    assert "draws unseeded random numbers" in replayed.findings[0].causes[0]
    assert (exported.verdict, exported.findings) == ("unverified", [])
    assert "perhaps by chance" in exported.reason


def test_a_different_file_or_figure_counts_although_the_text_is_the_same(work, model):
    write_files(work, {"n.txt": "10"})
    draw = "from PIL import Image\nn = int(open('n.txt').read())\nImage.new('L', (2, 2), n)"
    session = record(model, [draw, "with open('out.txt', 'w') as f:\n    f.write(str(n))"])
    (work / "n.txt").write_text("90")

    figure, file = replay(session).findings

    assert figure.text.endswith("differs in a figure.")
    assert (file.file, file.before, file.now) == ("out.txt", "10", "90")
    assert (work / "out.txt").read_text() == "10"


def test_effects_outside_the_folder_are_repeated_only_when_asked(work, model, server, tmp_path):
    log, database = tmp_path / "outside.log", tmp_path / "outside.db"
    with closing(sqlite3.connect(database)) as db:
        db.execute("create table t (n)")
    reads = [
        f"import sqlite3, urllib.request as web\nweb.urlopen('{server.url}').read()",
        f"db = sqlite3.connect('{database}')\ndb.execute('select 6 * 7').fetchall()",
        "!ls | grep -c nothing",
    ]
    effects = [
        f"try:\n    reply = web.urlopen('{server.url}', b'x').read()\nexcept Exception:\n    pass",
        f"import httpx\nhttpx.Client().request('PUT', '{server.url}').text",
        "db.execute('insert into t values (1)')\ndb.commit()",
        f"with open('{log}', 'a') as f:\n    f.write('x')",
        f"!python -c \"open('{log}', 'a').write('y')\"",
    ]
    session = record(model, [*reads, *effects, "print(reply)"], sandbox="off")

    def traces():
        with closing(sqlite3.connect(database)) as db:
            (rows,) = db.execute("select count(*) from t").fetchone()
        return [method for method in server.seen if method != "GET"], rows, log.read_text()

    held = replay(session, sandbox="off")
    exported = export_notebook(session, sandbox="off")
    assert traces() == (["POST", "PUT"], 1, "xy")
    assert held.verdict == exported.verdict == "unverified"
    assert [finding.kind for finding in held.findings] == ["held"] * 5 + ["unchecked"]
    assert "sends a POST request" in exported.reason and "--allow-effects" in exported.summary

    assert replay(session, sandbox="off", allow_effects=True).verdict == "reproduced"
    assert traces() == (["POST", "PUT"] * 2, 2, "xyxy")


@pytest.mark.parametrize("sandbox", ["off", "workspace"])
def test_the_users_files_are_safe_behind_links_and_absolute_paths(work, model, configure, sandbox):
    configure("[replay]\ncopy_bytes = 0")
    write_files(work, {"data/big.txt": "1", "../shared.txt": "up"})
    cells = [
        "open('data/' + 'big.txt').read(), open('../shared.txt').read()",
        f"import os\nwith open('{work}/abs.txt', 'w') as f:\n    f.write(os.getcwd())\nf.name",
        "with open('data/big' + '.txt', 'a') as f:\n    f.write('2')",
    ]
    session = record(model, cells, sandbox=sandbox)
    stamps = {path: path.stat().st_mtime_ns for path in work.rglob("*")}
    assert replay(session, sandbox=sandbox).verdict == "reproduced"

    def hide_the_path(notebook):
        source = f"open('{str(work)[::-1]}'[::-1] + '/abs.txt', 'w')"
        notebook.cells = [nbformat.v4.new_code_cell(source, execution_count=1)]

    (work.parent / "hidden.ipynb").write_bytes(session.read_bytes())
    edit(work.parent / "hidden.ipynb", hide_the_path)
    result = replay(work.parent / "hidden.ipynb", cwd=work, sandbox=sandbox, allow_effects=True)

    assert result.verdict == "unverified" and "leaves the scratch copy" in result.summary
    assert {path: path.stat().st_mtime_ns for path in work.rglob("*")} == stamps


def test_a_cell_that_was_cut_short_never_runs_and_is_blamed(work, model):
    with Session("session.ipynb") as session:
        # The folder shows that `n` is set, which a time limit could not be sure of.
        slow = "n = 2\nimport os, time\nos.mkdir('started')\nwhile True:\n    time.sleep(0.01)"
        interrupter = threading.Thread(
            target=lambda: (wait_for((work / "started").exists), session.interrupt())
        )
        interrupter.start()
        model.script(run("n = 1"), run(slow))
        assert session.ask("Set n.").exit_reason == "interrupted"
        interrupter.join()
        model.script(run("print(n)"), say("2"))
        session.ask("What is n?")

    result = export_notebook(session.path, output="clean.ipynb")

    assert result.verdict == "unverified" and "which was cut short" in result.reason
    clean = read_valid("clean.ipynb")
    assert clean.metadata.kernel_agent.clean.verdict == "unverified"
    assert "**Unverified.**" in clean.cells[-1].source
    assert code_cells("clean.ipynb")[-1].outputs[0].text == "2\n"


def test_a_new_kernel_in_the_session_is_a_new_kernel_in_the_replay(work, model, configure):
    configure("[checkpoint]\nenabled = false")
    session = record(model, ["x = 1", "REOPEN", "x", "x = 2\nx", "Out[2] + 1"])

    assert replay(session).verdict == "reproduced"


def test_an_ordinary_notebook_without_outputs_is_not_called_reproduced(work):
    cells = [nbformat.v4.new_code_cell("print(1)")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "plain.ipynb")

    first = replay("plain.ipynb", output="ran.ipynb")

    assert first.verdict == "unverified" and "no outputs to compare" in first.summary
    assert replay("ran.ipynb").verdict == "reproduced"


def test_a_large_input_is_hashed_after_its_cell(work, model, monkeypatch):
    # A loaded machine may need more than the usual wait. Closing returns once the hash is done.
    monkeypatch.setattr("kernel_agent.features.export.provenance._WAIT_ON_CLOSE", 120)
    (work / "big.bin").write_bytes(b"1" * 3_000_000)
    session = record(model, ["print(len(open('big.bin', 'rb').read()), open('big.bin').read(1))"])
    (work / "big.bin").write_bytes(b"2" * 3_000_000)

    assert "big.bin has changed (its hash was" in replay(session).findings[0].causes[0]


def test_files_past_the_limit_of_a_record_are_still_accounted_for(work, model, monkeypatch):
    monkeypatch.setattr("kernel_agent.limits.EFFECT_ENTRIES", 3)
    (work / "in").mkdir()
    for number in range(6):
        (work / f"in/{number}.txt").write_text("1")
    read = "import glob, os\nprint(max(open(name).read() for name in glob.glob('in/*.txt')))"
    write = "os.mkdir('out')\nfor n in range(6):\n    open(f'out/{n}.txt', 'x').close()"
    session = record(model, [read, write])
    assert len(ours(code_cells(session)[-1])["effects"]["files_written"]) == 3

    exported = export_notebook(session, output="first.ipynb")
    assert exported.verdict == "verified"
    assert "the others were checked only by their times" in (work / "first.ipynb").read_text()

    (work / "in/5.txt").write_text("0")
    exported = export_notebook(session, output="second.ipynb")
    assert exported.verdict == "unverified"
    assert "in/5.txt was written after the session read it" in (work / "second.ipynb").read_text()
