import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kernel_agent.runtime.rt.namespace import rt

pytestmark = pytest.mark.usefixtures("work")


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
    return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True).stdout


def tree():
    paths = (p for p in Path().rglob("*") if ".git" not in p.parts)
    return {str(p): (p.lstat().st_mode, p.is_file() and p.read_bytes()) for p in paths}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_insert_and_patch_keep_the_encoding_and_line_ends(encoding, end):
    Path("a").write_bytes(f"é{end}b{end}c".encode(encoding))
    rt.insert("a", 1, "first")
    rt.insert("a", None, "x\ny")
    rt.patch("--- a/a\n+++ b/a\n@@ -2,2 +2,2 @@\n é\n-b\n+ü\n", encoding="cp1252")
    assert Path("a").read_bytes() == end.join(["first", *"éücxy", ""]).encode(encoding)
    with pytest.raises(ValueError, match="from 1 to 7"):
        rt.insert("a", 0, "x")


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(*[st.lists(st.sampled_from(["a", "b", "", "-- c", "++ d", "@@"])).map("\n".join)] * 2)
def test_a_diff_applies_as_a_patch(old, new):
    Path("a").write_text(old)
    if change := rt.diff("a", text=new):
        rt.patch(change)
    assert Path("a").read_text() == new


def test_a_patch_from_git_creates_deletes_and_renames():
    git("init")
    for name in ("kept", "gone", "moved", "sp é"):
        Path(name).write_text(f"{name}\n" * 9)
    git("add", ".")
    git("commit", "-m", "start")
    Path("gone").unlink()
    Path("new").mkdir()
    Path("moved").rename("new/place")
    Path("new/empty").touch()
    Path("sp é").write_text("no end")
    Path("kept").chmod(0o755)
    Path("untracked").write_text("u\n")
    assert "+++ b/untracked\n@@ -0,0 +1 @@\n+u\n" in rt.diff()
    assert "untracked" not in rt.diff("gone")
    git("add", ".")
    change, wanted = rt.diff(), tree()
    git("reset", "--hard")
    assert "Renamed moved to new/place (+0 -0)" in rt.patch(change)
    assert tree() == wanted


def test_wrong_numbers_do_no_harm_and_a_misfit_changes_nothing():
    Path("a").write_text("one\ntwo  \n")
    Path("b").write_text("def total(rows):\n    return 0\n")
    good = "--- a\n+++ a\n@@ -40,7 +40,9 @@\n-two\n+2\n\n--- /dev/null\n+++ d/c\n@@\n+c\n"
    before = tree()
    with pytest.raises(ValueError, match=r"(?s)Hunk 1 of b.*line 1:\ndef total\(rows\)"):
        rt.patch(good + "--- b\n+++ b\n@@\n-def total(row):\n+def f():\n")
    with pytest.raises(FileExistsError):
        rt.patch(good + "--- /dev/null\n+++ b\n@@\n+b\n")
    with pytest.raises(ValueError, match="Line 5 of the patch"):
        rt.patch("--- a\n+++ a\n@@\n-one\ntwo\n+3\n")
    with pytest.raises(ValueError, match="no unified diff"):
        rt.patch("*** Begin Patch")
    assert tree() == before
    assert repr(rt.patch(good)) == "Patched a (+1 -1)\nCreated d/c (+1 -0)"
    assert (rt.read("a"), rt.read("d/c")) == ("one\n2\n", "c\n")


def test_a_transaction_puts_everything_back(work):
    for name in ("a", "b", "c", "deep/er/d", "moved/e", "built/f", "../outside"):
        rt.write(name, name)
    os.symlink("c", "link")
    before = tree()
    with pytest.raises(KeyboardInterrupt), rt.transaction("built"):
        rt.edit("a", "a", "changed")
        rt.write("../outside", "changed")
        with rt.transaction():
            rt.write("new/folder/file", "x")
        os.replace("a", "b")
        Path("link").write_text("through the link")
        os.chmod("c", 0o600)
        os.remove("link")
        shutil.rmtree("deep")
        os.rename("moved", "elsewhere")
        rt.write("elsewhere/e", "changed")
        rt.run("echo x > built/f; echo y > built/g", check=True)
        raise KeyboardInterrupt
    assert tree() == before
    assert rt.read("../outside") == "../outside"
    with rt.transaction():
        rt.write("a", "stays")
    assert rt.read("a") == "stays"


def test_an_edit_never_matches_half_of_a_character_in_an_unknown_encoding(work):
    file = work / "notes.txt"
    file.write_bytes(before := "表示 C:\\data".encode("cp932"))
    with pytest.raises(ValueError, match="part of another character"):
        rt.edit(file, "\\", "/", all=True)
    assert file.read_bytes() == before
    rt.edit(file, "\\", "/", all=True, encoding="cp932")
    assert file.read_text("cp932") == "表示 C:/data"
