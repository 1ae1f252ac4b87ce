import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kernel_agent.runtime.rt import prefilter
from kernel_agent.runtime.rt.namespace import rt


@pytest.fixture
def project(work):
    for number in range(60):
        rt.write(f"filler/{number}.txt", "nothing here\n")
    rt.write(".gitignore", "data/\n*.log\n")
    for name in ("data/a.csv", "debug.log", "tracked.log", ".github/ci.yml", "deleted"):
        rt.write(name, "needle 1\n")
    for encoding in ("utf-8-sig", "utf-16", "utf-32", "cp1252"):
        Path(f"{encoding}.txt").write_bytes("needle 2\r\ncafé needle\r\n".encode(encoding))
    Path("folded.txt").write_text("\u212aELVIN")
    Path("binary").write_bytes(b"needle\0")
    for command in ("init", "add -f tracked.log deleted"):
        subprocess.run(["git", *command.split()], check=True, capture_output=True)
    Path("deleted").unlink()


def test_files_follow_git_but_ignored_data_can_be_found(project):
    listed = rt.files()
    assert {".github/ci.yml", "tracked.log", "binary"} <= set(listed)
    assert not {"debug.log", "data/a.csv", "deleted"} & set(listed)
    assert rt.files("*.csv") == rt.files("*", "data") == ["data/a.csv"]
    assert rt.files("*.log", ignored=True) == ["debug.log", "tracked.log"]


def test_globs_as_people_write_them_in_a_shell(work, capsys):
    for name in ("src/a.py", "src/b.md", "src/c.txt"):
        rt.write(name, "one\n")
    assert rt.files("*.{py,md}") == rt.files("./src/*.{py,md}") == ["src/a.py", "src/b.md"]
    assert rt.files(f"{work}/*/a.py") == rt.files(work / "src/a.py") == [f"{work}/src/a.py"]
    assert rt.files("../*.md", "src") == ["src/b.md"]
    assert (rt.read("src/a.py", 2), capsys.readouterr().err) == (
        "",
        "[src/a.py has only 1 lines.]\n",
    )


@pytest.mark.parametrize("programs", [("git", "rg"), ("git",), ()])
def test_every_engine_finds_the_same(project, programs, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for program in programs:
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert ("filler/1.txt" in prefilter.ruled_out(re.compile("needle"), ".")) == bool(programs)

    encoded = ["cp1252.txt", "utf-16.txt", "utf-32.txt", "utf-8-sig.txt"]
    for pattern in (r"(?<=é )needle$", "caf.|absent", "(absent)?café", r"\w+é", "(?i:CAF)"):
        assert rt.search(pattern) == [(name, 2, "café needle") for name in encoded]
    assert [m.path for m in rt.search(r"^needle \d", glob="*.txt")] == encoded
    assert rt.search("kelvin", ignore_case=True) == [("folded.txt", 1, "\u212aELVIN")]
    assert "tracked.log:1: needle 1" in repr(rt.search("needle"))


def test_symbols_in_python_and_other_languages(work, monkeypatch, capsys):
    rt.write("a.py", "class A:\n    @property\n    async def b(self):\n        def c(): ...\n")
    rt.write("b.js", "class K { go() {} }\nconst f = () => 1\nfunction g() {}\nlet n = 1\n")
    rt.write("c.rs", "struct S;\nimpl S {\n    fn area(&self) {}\n}\n")
    rt.write("d.go", "package d\ntype T struct{}\nfunc F() {}\n")
    rt.write("e.py", "def fine(): pass\n\nx = = 1\n")
    assert repr(rt.symbols()).splitlines() == [
        "a.py:1-4: class A",
        "a.py:2-4: method A.b",
        "a.py:4-4: function A.b.c",
        "b.js:1-1: class K",
        "b.js:1-1: method K.go",
        "b.js:2-2: function f",
        "b.js:3-3: function g",
        "c.rs:1-1: struct S",
        "c.rs:2-4: impl S",
        "c.rs:3-3: method S.area",
        "d.go:2-2: type T",
        "d.go:3-3: function F",
    ]
    assert [(s.path, s.line) for s in rt.symbols(name="are*")] == [("c.rs", 3)]
    monkeypatch.setitem(sys.modules, "tree_sitter", None)
    assert {s.path for s in rt.symbols()} == {"a.py"}
    said = capsys.readouterr().err
    assert 'rt.install("tree-sitter", "tree-sitter-go")' in said
    assert "e.py: a syntax error at line 3" in said
