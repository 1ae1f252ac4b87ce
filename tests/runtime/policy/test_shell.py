"""One tokeniser serves the policy, the replay and the effect record. Nothing here is run."""

import pytest

from kernel_agent.runtime.policy import shell
from kernel_agent.runtime.replay.safe_commands import is_safe_line


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (r"""grep "a\.b" 'c\d' e\ f "g\"h" """, ["grep", r"a\.b", r"c\d", "e f", 'g"h']),
        ("echo ';' a#b # comment", ["echo", ";", "a#b"]),
        ("ls \\\n -l 2>&1", ["ls", "-l"]),
    ],
)
def test_words_lose_their_quotes_as_in_the_shell(line, words):
    assert [command.words for command in shell.split(line)] == [words]


@pytest.mark.parametrize(
    ("script", "names"),
    [
        ("cat <<END\nnot a program\nEND\nsort x", ["cat", "sort"]),
        ("# it's a comment\nA=1 /bin/ls", ["ls"]),
        ("for f in *.csv; do wc $f; done", ["wc"]),
        ("echo ';' word; $TOOL run", ["echo"]),
        ("diff <(sort a) b", ["sort", "diff"]),
    ],
)
def test_program_names(script, names):
    assert list(shell.program_names(script)) == names


@pytest.mark.parametrize(
    ("line", "safe"),
    [
        ("ls # it's a comment", True),
        ("cut -d ';' -f 1 a.csv", True),
        ("ls \\\n -l", True),
        ("find . ';' ls -delete", False),
        ("PATH=. ls", False),
        ("(ls)", False),
        ("cat <(./deploy)", False),
        ("ls >& /outside/log", False),
        ("cd . > /outside/log", False),
        ("echo 'open; ./deploy", False),
        ("cat <<END\nx\nEND\n./deploy", False),
    ],
)
def test_safe_lines(line, safe):
    assert is_safe_line(line, lambda path: not path.startswith("/outside")) == safe
