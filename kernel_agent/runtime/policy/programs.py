"""What a command line does, from the program's name and arguments."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from . import LATER, Act, shell, sql, tables

_PATH_VERBS = ("read", "write", "delete", "delete_tree", "move", "chmod_tree")
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "fish")
_WRAPPERS = re.compile(
    r"(sudo|doas|env|nohup|nice|time|timeout|command|exec|stdbuf|setsid|xargs|watch"
    r"|(uv|poetry|pixi|pipenv|conda|pdm|hatch) run|python -m) "
)
_WRAPPER_VALUES = ("-u", "-n", "-I", "-P", "-s", "-k", "--with", "--python", "--name")
_FORK_BOMB = re.compile(r"([\w:]+)\s*\(\)\s*\{\s*\1\s*\|\s*\1\s*&")
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|\[::1\]|0\.0\.0\.0")


def of_script(text: str) -> Iterator[Act]:
    if "()" in text and _FORK_BOMB.search(text):
        yield Act("ruin", "fork bomb", "start processes until the machine stops")
    folder, outer = "", []
    for command in shell.commands(text):
        if command.follows == "(":
            outer.append(folder)
        elif command.follows == ")" and outer:
            folder = outer.pop()
        found = [act for script in command.inner for act in of_script(script)]
        found += [Act("read", path) for path in command.reads]
        found += [Act("write", path) for path in command.writes]
        if command.words[:1] in (["cd"], ["pushd"]):
            folder = joined(folder, [*_operands(command.words[1:]), "~"][0])
        elif command.words:
            found += of_words(command.words, command)
        yield from moved(found, folder)


def moved(acts: Sequence[Act], folder: str) -> Iterator[Act]:
    """The same acts, for code that runs in `folder`."""
    for act in acts:
        is_path = act.verb in _PATH_VERBS and act.target
        yield act._replace(target=joined(folder, act.target)) if is_path else act


def joined(folder: str, path: str) -> str:
    return path if path.startswith("~") else os.path.join(folder, path)


def _operands(arguments: Sequence[str]) -> list[str]:
    return [word for word in arguments if not word.startswith("-")]


def _has(arguments: Sequence[str], letters: str, *long: str) -> bool:
    short = (word[1:] for word in arguments if re.match(r"-[A-Za-z]", word))
    given = (word.partition("=")[0] for word in arguments)
    return any(set(word) & set(letters) for word in short) or any(word in long for word in given)


def _values(arguments: Sequence[str], *options: str) -> list[str]:
    apart = [arguments[i + 1] for i, word in enumerate(arguments[:-1]) if word in options]
    return apart + [
        w.partition("=")[2]
        for w in arguments
        if w.startswith("--") and w.partition("=")[0] in options and "=" in w
    ]


def of_words(words: Sequence[str], command: shell.Command | None = None) -> Iterator[Act]:
    command = command or shell.Command()
    name = re.sub(r"^(python|pip)[\d.]*$", r"\1", os.path.basename(words[0]).removesuffix(".exe"))
    arguments = list(words[1:])
    if name == "git":
        while arguments and arguments[0].startswith("-") and arguments[0] != "--version":
            del arguments[: 2 if arguments[0] in ("-C", "-c") else 1]
    line = " ".join([name, *arguments])
    if LATER in name or arguments in (["--version"], ["--help"]) or line.startswith("command -v"):
        return
    if wrapper := _WRAPPERS.match(line):
        yield from _wrapped(name, list(words[len(wrapper[1].split()) :]), command)
        return
    if name not in tables.NO_FILES:
        named = _operands(arguments)[1 if name in tables.PATTERN_FIRST else 0 :]
        yield from (Act("read", word.rpartition("@")[2]) for word in named if len(word) < 300)
    yield from _on_files(name, arguments)
    yield from _scripts(name, arguments, command)
    if name in ("curl", "wget"):
        yield from _transfer(name, arguments)
    elif name == "kill":
        yield from _signals(arguments)
    elif name not in _SHELLS or not (_has(arguments, "c") or command.input):
        yield from tables.look_up(name, line)


def _wrapped(name: str, rest: list[str], command: shell.Command) -> Iterator[Act]:
    if name in ("sudo", "doas"):
        yield Act("endanger", "sudo", "run a command as another user, with sudo")
    while rest and re.fullmatch(r"-.*|\w+=.*|[\d.]+[smh]?", rest[0]):
        del rest[: 2 if rest[0] in _WRAPPER_VALUES else 1]
    if name == "xargs" and rest[:1] == ["rm"]:
        source = command.piped_from.words if command.piped_from else []
        rest += _found(source[1:]) if source[:1] == ["find"] else ["-r", "$(…)"]
    if rest:
        yield from of_words(rest, command)


def _found(arguments: Sequence[str]) -> list[str]:
    """A pattern for what `find` finds."""
    root = arguments[0] if arguments and not arguments[0].startswith("-") else "."
    names = _values(arguments, "-name", "-iname")
    is_filtered = any(re.match(r"-([acm](time|min)|size|newer|empty|i?path)", w) for w in arguments)
    if names or is_filtered:
        return [os.path.join(root, "**", name) for name in names or ["*"]]
    return [os.path.join(root, "*")]


def _on_files(name: str, arguments: list[str]) -> Iterator[Act]:
    paths = _operands(arguments)
    if name in ("rm", "unlink", "shred"):
        verb = "delete_tree" if _has(arguments, "rR", "--recursive") else "delete"
        yield from (Act(verb, path) for path in paths if path != "{}")
    elif name == "find":
        action = _values(arguments, "-exec", "-execdir", "-ok")
        if "-delete" in arguments or "rm" in action:
            yield from (Act("delete_tree", pattern) for pattern in _found(arguments))
        elif action:
            yield from of_words(arguments[arguments.index(action[0]) :])
    elif name in ("mv", "cp", "ln", "install", "rsync") and len(paths) > 1:
        yield from (Act("move", path) for path in paths[:-1] if name == "mv")
        yield Act("write", paths[-1])
        if name == "rsync" and any(word.startswith("--delete") for word in arguments):
            yield Act("delete_tree", paths[-1])
    elif name in ("chmod", "chown", "chgrp"):
        verb = "chmod_tree" if _has(arguments, "R", "--recursive") else "write"
        yield from (Act(verb, path) for path in paths[1:])
    elif name in ("touch", "mkdir", "rmdir", "tee", "truncate"):
        yield from (Act("write", path) for path in paths)
    elif name in ("sed", "perl") and _has(arguments, "i", "--in-place"):
        yield from (Act("write", path) for path in paths[1:])
    elif name == "dd":
        yield from (Act("write", word[3:]) for word in arguments if word.startswith("of="))


def _scripts(name: str, arguments: list[str], command: shell.Command) -> Iterator[Act]:
    """Code that is handed to an interpreter."""
    source = command.piped_from.words if command.piped_from else []
    given = " ".join(source[1:]) if source[:1] == ["echo"] else command.input
    paths = _operands(arguments)
    if name in (*_SHELLS, "eval", "python", "perl", "ruby", "node", "source"):
        feeders = [" ".join(source)] if not paths or _has(arguments, "s") else []
        if any(re.match(r"\s*(curl|wget)\b", text) for text in (*feeders, *command.inner)):
            yield Act("endanger", "downloaded script", "run a script straight from the network")
    if name in _SHELLS:
        yield from of_script(paths[0] if paths and _has(arguments, "c") else given)
    elif name == "eval":
        yield from of_script(" ".join(arguments))
    elif name == "python":
        yield from (Act("python", code) for code in (*_values(arguments, "-c"), given) if code)
    elif name in ("sqlite3", "psql", "mysql", "duckdb", "bq", "clickhouse-client"):
        for text in (*paths, given):
            yield from sql.acts(text)


def _transfer(name: str, arguments: list[str]) -> Iterator[Act]:
    bodies = ("--json", "--form", "--upload-file", "--post-data", "--post-file")
    sends = _has(arguments, "dFT" if name == "curl" else "", *bodies)
    sends = sends or any(word.startswith("--data") for word in arguments)
    methods = _values(arguments, "-X", "--request", "--method")
    methods += [word[2:] for word in arguments if re.fullmatch("-X[A-Z]+", word)]
    usual = "POST" if sends and not _has(arguments, "G", "--get") else "GET"
    urls = [word for word in arguments if "://" in word or _LOOPBACK.match(word)]
    yield from request([*methods, usual][0], [*urls, LATER][0])
    if name == "curl":
        flags = [word for word in arguments if re.fullmatch(r"-[A-Za-z]*o|--output", word)]
        saved = _values(arguments, *flags) + (["."] if _has(arguments, "O") else [])
    elif not any(re.fullmatch(r"-\w*O-", word) for word in arguments):
        saved = _values(arguments, "-O", "-qO", "-P", "--output-document") or ["."]
    else:
        saved = []
    yield from (Act("write", path) for path in saved if path != "-")


def request(method: str, url: str) -> Iterator[Act]:
    method = method.upper()
    host = re.split(r"[/?#]|:\d|:\0", url.split("://", 1)[-1])[0].rpartition("@")[2]
    what = f"send an HTTP {method} to {'a server' if host == LATER else host}"
    if method == "DELETE":
        yield Act("destroy", f"DELETE {host}", what)
    elif method in ("POST", "PUT", "PATCH"):
        yield Act("change" if _LOOPBACK.fullmatch(host) else "endanger", f"send {host}", what)


def _signals(arguments: list[str]) -> Iterator[Act]:
    if arguments[:1] in (["-0"], ["-l"]):
        return
    is_option = len(arguments) > 1 and arguments[0].startswith("-")
    for word in arguments[2 if arguments[:1] == ["-s"] else int(is_option) :]:
        if word in ("-1", "1"):
            yield Act("ruin", "kill all", "stop every process")
        elif re.fullmatch(r"-?\d{1,9}", word):
            yield Act("signal", word.lstrip("-"))
        elif word == "$(…)":
            yield Act("endanger", "kill", "stop the processes that a search finds")
