"""What the command lines of one cell say that they will write.

A subprocess is not traced, since tracing can make it wait or fail. Its command line is the
evidence of what it wrote.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from itertools import islice

from ..policy import Act, programs, shell

_WRITING_VERBS = ("write", "delete", "delete_tree", "move", "chmod_tree")
_MAX_PATHS = 20_000
_MAX_TEXT = 200_000
_ONLY_READS = re.compile(
    r"(cat|cd|df|du|echo|grep|head|ls|pwd|sleep|stat|tail|wc|which"
    r"|git( -C \S+| --no-pager)* (status|diff|log|show|blame|grep|ls-files|rev-parse))( .*)?",
    re.DOTALL,
)
_WRITES_ONLY_TARGETS = re.compile(
    r"(chmod|cp|ln|mkdir|mv|printf|rm|rmdir|tee|touch)( -[afnprRsv]+)*( [^-\s]\S*(?<![/.]))+"
)
_WRITES_IN_SHELL = re.compile(r">(?!&\d|\s*/dev/null)|`|[$<]\(|--output")


class Commands:
    def __init__(self) -> None:
        self.text = ""
        """The command lines so far, in which the host looks for the names of files."""
        self.has_background_job = False
        self.are_targets_complete = True
        """Whether the commands are all so simple that they write nothing but their targets."""
        self._only_read: dict[str, bool] = {}

    def read_only_programs(self) -> list[str]:
        return sorted(name for name, only_read in self._only_read.items() if only_read)

    def add(self, words: list[str]) -> bool:
        """Note a command, and return whether it may write."""
        self.text += f"{' '.join(words)}\n"[: max(0, _MAX_TEXT - len(self.text))]
        script = shell.script_of(words)
        lines, may_write = [words], False
        if script is not None:
            commands = list(shell.commands(script))
            lines = [command.words for command in commands if command.words]
            self.has_background_job |= any(command.follows == "&" for command in commands)
            if re.search(r"[$`(]", script):
                self.are_targets_complete = False
            if _WRITES_IN_SHELL.search(script):
                may_write = True
                self._only_read.update(dict.fromkeys(shell.program_names(script), False))
        for program, *arguments in lines:
            name = os.path.basename(program)
            line = " ".join([name, *arguments])
            only_reads = bool(_ONLY_READS.fullmatch(line))
            if not only_reads and not _WRITES_ONLY_TARGETS.fullmatch(line):
                self.are_targets_complete = False
            self._only_read[name] = self._only_read.get(name, True) and only_reads
            may_write = may_write or not only_reads
        return may_write


def with_cell_script(words: list[str], source: str) -> list[str]:
    """The command with its script, if it is the shell of a `%%bash` cell."""
    first_line, _, script = source.lstrip().partition("\n")
    if len(words) == 1 and first_line.strip() in ("%%bash", "%%sh"):
        return [words[0], "-c", script]
    return words


def targets(words: list[str], cwd: str) -> Iterator[str]:
    """The absolute paths that a command says it will change, each with all that is under it."""
    acts = list(programs.of_words(words))
    operands = [act for act in acts if act.verb == "read"]
    for act in acts:
        if act.verb not in _WRITING_VERBS:
            continue
        # In `for f in a b; do echo > $f; done`, the target is one of the loop's words.
        for each in _loop_words(words) if re.fullmatch(r"\$\{?\w+\}?", act.target) else [act]:
            for path in _expanded(each, cwd):
                if act.verb != "write" or not os.path.isdir(path):
                    yield path
                    continue
                # `cp a folder` writes `folder/a`, and nothing else in the folder.
                sources = (source for operand in operands for source in _expanded(operand, cwd))
                for source in islice(sources, _MAX_PATHS):
                    if (name := os.path.basename(source.rstrip(os.sep))) not in ("", ".", ".."):
                        yield os.path.join(path, name)


def _loop_words(words: list[str]) -> Iterator[Act]:
    for command in shell.split(shell.script_of(words) or ""):
        if command.words[:1] == ["for"]:
            yield from (Act("write", word) for word in command.words[3:])


def _expanded(act: Act, cwd: str) -> list[str]:
    """The paths that an act's target stands for now, as the shell will expand it."""
    target = os.path.expanduser(act.target)
    literal = os.path.join(cwd, target)
    if "**" in target:  # This stands for a `find`, whose search would be done twice.
        return []
    if not glob.has_magic(target):
        return [literal] if target else []
    matches = glob.iglob(os.path.join(glob.escape(cwd), target))
    return [literal, *islice(matches, _MAX_PATHS)]
