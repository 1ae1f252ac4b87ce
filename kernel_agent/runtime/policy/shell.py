"""Split shell text into simple commands, as far as can be done without running it."""

from __future__ import annotations

import re
from collections.abc import Iterator

_TOKEN = re.compile(
    r"""(?P<space>[ \t\r]+|\\\n)
    |(?P<comment>\#[^\n]*)
    |(?P<heredoc><<-?[ \t]*['"\\]?(?P<end>[\w.-]+)['"]?)
    |(?P<redirect>\d*[<>]&(?:\d+|-)|&>>?|\d*>[>|&]?(?!\()|<<<|\d*<(?!\())
    |(?P<operator>&&|\|\||\|&?|[;&\n()])""",
    re.VERBOSE,
)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?\?[^}]*)?\})")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_KEYWORDS = ("if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!", "{", "}")


class Command:
    def __init__(self, piped_from: Command | None = None) -> None:
        self.words: list[str] = []
        self.reads: list[str] = []
        self.writes: list[str] = []
        self.input = ""
        """A here-document."""
        self.piped_from = piped_from
        self.follows = ""
        """The operator before it."""
        self.inner: list[str] = []
        """The text of each substitution, which is a script of its own."""


def commands(text: str) -> Iterator[Command]:
    """A variable that the text itself sets is filled in. Any other keeps its `$`."""
    variables = {"HOME": "~", "PWD": "."}
    for command in _split(text):
        words = command.words
        for group in (words, command.reads, command.writes):
            group[:] = [
                _VARIABLE.sub(lambda m: variables.get(m[1] or m[2], m[0]), word) for word in group
            ]
        while words and (words[0] in (*_KEYWORDS, "export") or _ASSIGNMENT.fullmatch(words[0])):
            if assigned := _ASSIGNMENT.fullmatch(words.pop(0)):
                is_temp = any(script.startswith("mktemp") for script in command.inner)
                variables[assigned[1]] = "/dev/shm/mktemp" if is_temp else assigned[2]
        words[:] = [each for word in words for each in _alternatives(word)]
        if words[:1] == ["for"]:
            if len(words) == 4:
                variables[words[1]] = words[3]
            words.clear()
        yield command


def _alternatives(word: str) -> list[str]:
    braces = re.fullmatch(r"([^{\s]*)\{([^{}\s]*,[^{}\s]*)\}(\S*)", word)
    return [braces[1] + part + braces[3] for part in braces[2].split(",")] if braces else [word]


def _split(text: str) -> list[Command]:
    found, at, redirect = [Command()], 0, ""
    heredocs: list[tuple[Command, str]] = []
    while at < len(text):
        command, token = found[-1], _TOKEN.match(text, at)
        if token is None:
            word, at = _word(text, at, command.inner)
            if redirect == "<<<":
                command.input = word
            elif redirect:
                (command.writes if ">" in redirect else command.reads).append(word)
            else:
                command.words.append(word)
            redirect = ""
            continue
        at = token.end()
        if token["heredoc"]:
            heredocs.append((command, token["end"]))
        elif token["redirect"] and not re.search(r"&[\d-]", token[0]):
            redirect = token[0]
        elif token["operator"]:
            found.append(Command(command if token[0] in ("|", "|&") else None))
            found[-1].follows = token[0]
            while token[0] == "\n" and heredocs:
                reader, end = heredocs.pop(0)
                last = re.compile(rf"^\s*{re.escape(end)}\s*$|\Z", re.MULTILINE).search(text, at)
                assert last is not None
                reader.input, at = text[at : last.start()], last.end()
    return found


def _word(text: str, at: int, inner: list[str]) -> tuple[str, int]:
    """Read one word without its quotes. Returns where it ends too."""
    word, quote = "", ""
    while at < len(text):
        char, pair = text[at], text[at : at + 2]
        if char == quote or (not quote and char in "'\""):
            quote = "" if quote else char
        elif quote == "'":
            word += char
        elif char == "\\":
            word, at = word + pair[1:].strip("\n"), at + 1
        elif char == "`" or pair == "$(" or (not quote and pair in ("<(", ">(")):
            start = at + (1 if char == "`" else 2)
            at = _closing(text, start, "`" if char == "`" else ")")
            script = text[start:at]
            inner += [] if script.startswith("(") else [script]  # $((...)) is arithmetic.
            word += "." if script == "pwd" else "$(…)"
        elif not quote and char in " \t\r\n;&|()<>":
            break
        else:
            word += char
        at += 1
    return word, at


def _closing(text: str, start: int, closer: str) -> int:
    depth = 0
    for at in range(start, len(text)):
        if text[at] == closer and depth <= 0:
            return at
        depth += (text[at] == "(") - (text[at] == ")")
    return len(text)
