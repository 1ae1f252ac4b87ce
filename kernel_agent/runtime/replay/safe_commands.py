"""Tell which commands are safe to run again. What we don't know is not."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Sequence

_READERS = frozenset(
    """basename cat cmp column comm cut df diff dirname du echo egrep false fc-list fgrep file free
    grep head id jq ldconfig ls lscpu md5sum nl nproc od paste printf pwd readlink realpath rev
    seq sha1sum sha256sum sleep stat sysctl tac tail test tr true uname wc which whoami
    zcat""".split()  # noqa: SIM905
)
_READERS_UNLESS = {
    "awk": r"system|getline|[>|]|^-[fi]",
    "date": r"^-s|^--set|^\d",
    "find": r"^-(delete|exec|ok|fprint|fls)",
    "ldconfig": r"^(?!-p$)",
    "rg": r"^--pre",
    "sed": r"^(?!-[nEr]+$|[\d,$]+[pdq]$|s/[^/;]*/[^/;]*/g?$|[\w./]+\.\w+$)",
    "sort": r"^-\w*o|^--(output|compress)",
    "sysctl": r"=|^-[wpf]",
    "tree": r"^-\w*o",
    "uniq": r"^[^-]",
}
_SUBCOMMANDS = {
    "git": r"(--no-(pager|optional-locks) |--literal-pathspecs |-c core.fsmonitor= )*"
    r"(log|show|status|diff|ls-files|rev-parse|blame|describe|grep)\b"
    r"(?!.* (--output|-O|--open))",
    "pip": r"(list|show|freeze|--version)\b",
    "python": r"(-V|--version)$|-m pip (list|show|freeze)\b"
    # The workers of multiprocessing and joblib.
    r"|(-\w+ )*(-c from (multiprocessing|joblib)\.|-m joblib\.)",
    "curl": r"((-[sSLfI]+|--silent|--fail|--location|https?://\S+) ?)+$",
}
_FILE_TOOLS = frozenset(("cp", "mkdir", "mv", "rm", "rmdir", "tee", "touch"))
_SHELLS = ("sh", "bash", "dash", "zsh")
_RT_SHELL = 'eval "$(</dev/stdin)"; '
_JOINS = ("|", "||", "&&", ";")

MayWrite = Callable[[str], bool]


def is_safe(words: Sequence[str], may_write: MayWrite) -> bool:
    """Whether a command only reads, or changes nothing but the paths that `may_write` allows."""
    if not words:
        return True
    name, rest = re.sub(r"[\d.]+$", "", os.path.basename(words[0])), list(words[1:])
    if os.path.basename(os.path.dirname(words[0])) not in ("", "bin", "sbin", "Scripts"):
        return False  # The project's own script, whatever it is called.
    if name in _SHELLS and len(rest) == 2 and rest[0] == "-c":
        return is_safe_line(rest[1], may_write)
    if name in _FILE_TOOLS:
        plain = (re.fullmatch(r"-[prRfav]+", w) or _is_own(w, may_write) for w in rest)
        return all(plain)
    if name in _SUBCOMMANDS:
        return re.match(_SUBCOMMANDS[name], " ".join(rest)) is not None
    if name in _READERS_UNLESS:
        return not any(re.search(_READERS_UNLESS[name], word) for word in rest)
    return name in _READERS


def _is_own(word: str, may_write: MayWrite) -> bool:
    return not re.search(r"^[-~]|[$*?\[{]", word) and may_write(word)


def is_safe_line(line: str, may_write: MayWrite) -> bool:
    line = line.removeprefix(_RT_SHELL)
    if "`" in line or "$(" in line:
        return False
    line = re.sub(r"\s[12]?>&[12]\b", " ", line.strip()).replace("\n", " ; ")
    lexer = shlex.shlex(re.sub(r"\s[12]>", " >", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    command: list[str] = []
    try:
        words = iter([*lexer, ";"])
    except ValueError:
        return False
    for word in words:
        if word in (">", ">>", "&>"):
            if not _is_own(next(words, "-"), may_write):
                return False
        elif word in _JOINS:
            if command[:1] == ["cd"]:
                may_write = os.devnull.__eq__  # Relative paths now lead somewhere else.
            elif not is_safe(command, may_write):
                return False
            command = []
        elif word != "<" and re.fullmatch(r"[();<>|&]+", word):
            return False
        else:
            command.append(word)
    return not command
