"""The rules by which results are the same, and by which code is safe to run again."""

import gzip
import zipfile

import pytest

from kernel_agent.config.replay import ReplaySettings
from kernel_agent.export import external_effects
from kernel_agent.export.comparison import files
from kernel_agent.export.comparison.outputs import Comparison
from kernel_agent.export.comparison.timings import TimingFinder
from kernel_agent.notebook.cells import Cell
from kernel_agent.notebook.outputs import stream
from kernel_agent.runtime.replay.safe_commands import is_safe_line

COMPARISON = Comparison(ReplaySettings())
TIMED = "import time\nt = time.time()\ntook = time.time() - t\n"


@pytest.mark.parametrize(
    ("code", "before", "now", "same"),
    [
        ("", "0.30000000000000004", "0.3", True),
        ("", "0.3001", "0.3002", False),
        ("", "10000000000001", "10000000000002", False),
        ("", "p = 1e-20", "p = 1e-30", False),
        ("", "-0.5", "0.5", False),
        ("", "a\nb", "a", False),
        ("", "<A at 0x7f00aa10>", "<A at 0x7f11bb20>", True),
        ("", "crc 0x7f00aa10", "crc 0x7f11bb20", False),
        ("", "/tmp/tmpab12cd34/a.csv", "/tmp/tmpzz99yy88/a.csv", True),
        ("", "/tmp/tmpab12cd34/a.csv", "/tmp/tmpzz99yy88/b.csv", False),
        ("", "Wall time: 3 ms", "Wall time: 1.2 s", True),
        ("", "3 passed in 0.12s", "3 passed in 0.50s", True),
        ("", "3 passed in 0.12s", "2 passed in 0.12s", False),
        ("", "trip took 12.5 s", "trip took 13.5 s", False),
        ("", "2024-01-01 10:00:00", "2024-01-02 10:00:00", False),
        ("", "2024-01-01 10:00:00,123,7", "2024-01-02 10:00:00,124,7", False),
        (TIMED + "print(f'{n} ms in {took:.2f} s')", "5 ms in 0.10 s", "5 ms in 0.25 s", True),
        (TIMED + "print(f'{n} ms in {took:.2f} s')", "5 ms in 0.10 s", "6 ms in 0.10 s", False),
        (TIMED + "print('%d in %.1f' % (n, took))", "5 in 0.1", "5 in 0.2", True),
        (TIMED + "print(n)\nprint(took)", "1.5\n0.1", "1.5\n0.2", True),
        (TIMED + "print(n)\nprint(took)", "1.5\n0.1", "2.5\n0.1", False),
        (TIMED + "print(n, took)", "5 0.1", "6 0.1", False),
        (TIMED + "took = 3\nprint('n', took)", "n 3", "n 4", False),
        (TIMED + "if slow:\n    print(took)\nprint(n)", "1.5", "2.5", False),
        ("print('age', (datetime.now() - born).days)", "age 3", "age 4", False),
        ("print('year', datetime.now().strftime('%Y'))", "year 2024", "year 2025", False),
    ],
)
def test_printed_text(code, before, now, same):
    outputs = ([stream(text, "stdout")] for text in (before, now))

    assert (COMPARISON.outputs(*outputs, TimingFinder().lines(code)) is None) == same


def test_a_warning_may_move_but_other_text_on_stderr_counts():
    warning = stream("/tmp/ipykernel_1/2.py:1: UserWarning: old\n  f(x)\n")
    bare = stream("<string>:1: UserWarning: old\n")

    assert COMPARISON.outputs([warning], []) is None
    assert COMPARISON.outputs([warning, stream("loss 1\n")], [stream("loss 2\n")])
    assert COMPARISON.outputs([bare, stream("loss 1\n  x\n")], [bare, stream("loss 2\n  x\n")])


def test_a_page_counts_although_its_plain_text_is_the_same():
    def shown(html):
        return [
            {"output_type": "display_data", "data": {"text/plain": "<HTML>", "text/html": html}}
        ]

    assert COMPARISON.outputs(shown('<p id="T_1a2b3">1'), shown('<p id="T_9f8e7">1')) is None
    assert COMPARISON.outputs(shown("<p>1"), shown("<p>2"))


def zipped(path, year, text):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("sheet.xml", (year, 1, 1, 0, 0, 0)), text)
        archive.writestr("docProps/core.xml", str(year))


@pytest.mark.parametrize(
    "write",
    [
        zipped,
        lambda path, year, text: path.write_bytes(gzip.compress(text.encode(), mtime=year)),
        lambda path, year, text: path.write_text(f"%PDF {text} /CreationDate (D:{year})"),
    ],
)
def test_a_files_own_date_is_no_difference(tmp_path, write):
    first, later, other = (tmp_path / name for name in "abc")
    write(first, 2001, "1")
    write(later, 2002, "1")
    write(other, 2001, "2")

    assert files.mismatch(first, later, COMPARISON, "/scratch") is None
    assert files.mismatch(first, other, COMPARISON, "/scratch")


@pytest.mark.parametrize(
    ("line", "safe"),
    [
        ("ls -la | head -3 2>/dev/null", True),
        ("wc -l a.csv && git log --oneline", True),
        ("mkdir -p out; sort a.csv > out/b.csv", True),
        ("sha256sum a.csv", True),
        ("curl -sL https://example.org/a.csv", True),
        ("curl -d x https://example.org", False),
        ("echo x > /outside/log", False),
        ("ls\n./deploy", False),
        ("ls & ./deploy", False),
        ("./ls", False),
        ("echo $(./deploy)", False),
        ("cp a.csv $HOME", False),
        ("find . -delete", False),
        ("sed -i s/a/b/ a.csv", False),
        ("cd data && ls", True),
        ("cd /outside && touch log", False),
        ("git push", False),
        ("pip install polars", False),
        ("python job.py", False),
    ],
)
def test_commands(line, safe):
    assert is_safe_line(line, lambda path: not path.startswith("/outside")) == safe


@pytest.mark.parametrize(
    ("code", "is_held"),
    [
        ("import psycopg\ncur.execute('INSERT INTO t VALUES (1)')", True),
        ("from db import cur\ncur.execute(f'update {table} set a = 1')", True),
        ("df.to_sql('t', engine)", True),
        ("s3.put_object(Bucket='b')", True),
        ("import psycopg\ncur.execute('SELECT updated FROM t')", False),
        ("import sqlite3\ndb.execute('INSERT INTO t VALUES (1)')", False),
        ("print('Delete from the list')", False),
    ],
)
def test_a_compiled_clients_write_is_seen_in_the_code(code, is_held):
    cells = [Cell.code(code)]

    assert bool(external_effects.blocked_cells(cells, cells)) == is_held


def test_a_write_is_held_wherever_its_statement_was_put_together():
    cells = [Cell.code("import psycopg\nsql = 'DELETE FROM t'"), Cell.code("cur.execute(sql)")]

    assert cells[1].id in external_effects.blocked_cells(cells[1:], cells)
