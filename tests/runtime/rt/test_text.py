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
    stated = None if encoding.startswith("utf") else encoding
    rt.edit(file, "café\ntwo", "thé\n\\1\nzwei", encoding=stated)
    assert file.read_bytes() == mark + f"thé{end}\\1{end}zwei{end}€3".encode(encoding)
    rt.write(file, "née\n", stated)
    assert file.read_bytes() == mark + f"née{end}".encode(encoding)


def test_an_edit_leaves_mixed_line_ends_and_unknown_encodings_alone(work):
    original = "あ = 1\r\nb = 2\nc = 3\r\n".encode("shift_jis")
    (work / "f").write_bytes(original)
    rt.edit("f", "b = 2", "b = 9")
    assert (work / "f").read_bytes() == original.replace(b"2", b"9")
    assert rt.read("f", end=1, encoding="shift_jis") == "あ = 1\n"


WRITERS = {
    "edit": lambda text, **stated: rt.edit("f", "old", text, **stated),
    "insert": lambda text, **stated: rt.insert("f", 2, text, **stated),
    "write": lambda text, **stated: rt.write("f", rt.read("f", **stated) + text, **stated),
    "patch": lambda text, **stated: rt.patch(f"--- f\n+++ f\n@@\n-old\n+{text}\n", **stated),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1251", "чай"), ("gbk", "咖啡"), ("cp1252", "thé")]
)
def test_only_ascii_is_written_until_the_encoding_is_stated(work, write, encoding, word):
    file, original = work / "f", f"{word}\nold\n".encode(encoding)
    file.write_bytes(original)
    for text in ("café", word):
        with pytest.raises(ValueError, match=r"f is not UTF-8.*pass the same encoding="):
            write(text)
        assert file.read_bytes() == original

    write("plain")
    assert file.read_bytes().decode(encoding).replace("old\n", "").split() == [word, "plain"]
    file.write_bytes(original)
    write(word, encoding=encoding)
    assert file.read_bytes().decode(encoding).replace("old\n", "").split() == [word, word]


def test_a_patch_over_files_in_two_encodings(work):
    (work / "new").write_bytes("да\n".encode())
    (work / "old").write_bytes("да\n".encode("cp1251"))
    diff = "".join(f"--- {name}\n+++ {name}\n@@\n-да\n+нет\n" for name in ("new", "old"))
    diff += "--- /dev/null\n+++ made\n@@\n+нет\n"
    with pytest.raises(ValueError, match="old is not UTF-8"):
        rt.patch(diff)
    with pytest.raises(ValueError, match="Pass its encoding="):
        rt.edit("old", "да", "yes")
    assert (work / "new").read_bytes() == "да\n".encode()
    rt.patch(diff, encoding="cp1251")
    assert (work / "new").read_bytes() == "нет\n".encode()
    assert (work / "old").read_bytes() == (work / "made").read_bytes() == "нет\n".encode("cp1251")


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
            rt.edit("f", old, new, encoding="cp1252")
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
