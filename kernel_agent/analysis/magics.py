"""What IPython's magics run and which names they bind, read from the calls that they become."""

import ast
from dataclasses import dataclass
from itertools import pairwise

RUN_PYTHON = {"time": "", "timeit": "nrpv", "prun": "DlsT", "debug": "b", "memit": "rti"}
"""The magics that run their line as Python, each with the letters of its options with values."""
SHELL_COMMANDS = (
    *("rm", "rmdir", "mkdir", "mv", "cp", "cat"),
    *("pip", "conda", "mamba", "micromamba", "uv"),
)
"""The magics that run the program of the same name."""
_AUTOMAGICS = (
    *RUN_PYTHON,
    *SHELL_COMMANDS,
    *("sx", "sc", "system", "cd", "sql", "reset", "reset_selective", "xdel", "store", "macro"),
)
"""IPython runs any line magic without its `%`. These are the ones whose effects we follow."""
_SCRIPTS = ("script", "bash", "sh", "python", "python2", "python3", "pypy", "perl", "ruby")


@dataclass(frozen=True)
class Magic:
    """One use of a line magic or a cell magic. A `!command` counts as `%sx command`."""

    name: str
    line: str
    body: str = ""

    @property
    def resets_namespace(self) -> bool:
        return self.name in ("reset", "reset_selective")

    def python_code(self) -> list[str]:
        """The pieces of code that it runs in the kernel, in order."""
        if self.name == "capture":
            return [self.body]
        if self.name in RUN_PYTHON:
            return [self._options_and_code()[1], self.body]
        return []

    def bound_names(self) -> list[str]:
        """The variables that its arguments tell it to assign or delete."""
        words = self.line.split()
        operands = [word for word in words if not word.startswith("-")]
        names = []
        if self.name in ("capture", "xdel", "macro"):
            names = operands[:1]
        elif self.name == "store" and "-r" in words:
            names = operands
        elif self.name == "sc" and operands:
            names = [operands[0].partition("=")[0]]
        elif self.name == "timeit":
            names = [self._options_and_code()[0].get("v", "")]
        elif self.name in _SCRIPTS:
            words = self.line.replace("=", " ").split()
            pairs = pairwise(words)
            names = [value for option, value in pairs if option in ("--out", "--err", "--proc")]
        return [name for name in names if name.isidentifier()]

    def _options_and_code(self) -> tuple[dict[str, str], str]:
        """Split a line such as `-q -n 5 f(x)` into the options that have values, and the code."""
        options, rest = {}, self.line.strip()
        while rest.startswith("-") and (self.name != "time" or rest.startswith("--")):
            word, rest = _first_word(rest)
            if word.startswith("--"):
                continue
            for place, letter in enumerate(word):
                if letter in RUN_PYTHON[self.name]:
                    options[letter] = word[place + 1 :]
                    if not options[letter]:
                        options[letter], rest = _first_word(rest)
                    break
        return options, rest


def _first_word(text: str) -> tuple[str, str]:
    word, rest, *_ = *text.split(maxsplit=1), "", ""
    return word, rest


def called_by(node: ast.AST) -> Magic | None:
    """The magic that a node calls, if it is a call of the form that IPython writes for one."""
    match node:
        case ast.Call(
            ast.Attribute(attr="run_cell_magic"),
            [ast.Constant(str(name)), ast.Constant(str(line)), ast.Constant(str(body)), *_],
        ):
            return Magic(name, line, body)
        case ast.Call(
            ast.Attribute(attr="run_line_magic" | "run_cell_magic"),
            [ast.Constant(str(name)), ast.Constant(str(line)), *_],
        ):
            return Magic(name, line)
        case ast.Call(
            ast.Attribute(ast.Call(ast.Name("get_ipython")), "system" | "getoutput"),
            [ast.Constant(str(command)), *_],
        ):
            return Magic("sx", command)
    return None


def automagic(code: str) -> Magic | None:
    """The magic that a one-line cell names without a `%`, as in `rm -r data`.

    IPython's transformer leaves these alone, because only the running shell knows whether a
    variable hides the magic.
    """
    line = code.strip()
    if "\n" in line:
        return None
    end = 0
    while end < len(line) and (line[end].isalnum() or line[end] in "_.*"):
        end += 1
    name, rest = line[:end], line[end:].lstrip()
    if name not in _AUTOMAGICS or rest.startswith(("=", ",")):
        return None
    return Magic(name, rest)
