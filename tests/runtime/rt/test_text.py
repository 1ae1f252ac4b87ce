import codecs

import pytest

from kernel_agent.runtime.rt.namespace import rt

FORMS = [
    (b"", "utf-8"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (b"", "cp1252"),
]


@pytest.mark.parametrize(("mark", "encoding"), FORMS)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_keeps_its_encoding_mark_and_line_ends(work, mark, encoding, end):
    file = work / "f.txt"
    file.write_bytes(mark + f"café{end}two{end}€3".encode(encoding))
    assert (rt.read(file), rt.read(file, 2, 2)) == ("café\ntwo\n€3", "two\n")
    rt.edit(file, "café\ntwo", "thé\n\\1\nzwei")
    assert file.read_bytes() == mark + f"thé{end}\\1{end}zwei{end}€3".encode(encoding)
    rt.write(file, "née\n")
    assert file.read_bytes() == mark + f"née{end}".encode(encoding)


def test_an_edit_leaves_mixed_line_ends_and_unknown_encodings_alone(work):
    original = "あ = 1\r\nb = 2\nc = 3\r\n".encode("shift_jis")
    (work / "f").write_bytes(original)
    rt.edit("f", "b = 2", "b = 9")
    assert (work / "f").read_bytes() == original.replace(b"2", b"9")
    assert rt.read("f", end=1, encoding="shift_jis") == "あ = 1\n"


def test_a_failed_edit_says_why_and_changes_nothing(work):
    original = "é = 1\ntotal = price * count\né = 1\n".encode("cp1252")
    (work / "f").write_bytes(original)
    for old, new, cause in [
        ("é = 1", "x", r"2 times in f \(lines 1, 3\)"),
        ("total = price*count", "x", "nearest match is at line 2"),
        ("price", "価格", "has no '価'"),
        ("", "x", "empty"),
    ]:
        with pytest.raises(ValueError, match=cause):
            rt.edit("f", old, new)
    assert (work / "f").read_bytes() == original


def test_files_search_run_and_help(work):
    rt.write("src/a.py", "x = 1\nneedle = 2\n")
    rt.write("node_modules/b.py", "needle")
    (work / "blob.py").write_bytes(b"\0needle")
    assert rt.files("**/*.py") == ["blob.py", "src/a.py"]
    assert repr(rt.search("need+le")) == "src/a.py:2: needle = 2"
    done = rt.run("cat; echo oops >&2; exit 3", input="in")
    assert (done.returncode, done.stdout, done.stderr) == (3, "in", "oops\n")
    assert "rt.edit(path, old, new" in rt.help()
    with pytest.raises(AttributeError, match=r"Did you mean rt\.search"):
        rt.serch  # noqa: B018
