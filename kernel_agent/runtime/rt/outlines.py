"""List the functions, classes and types that source files define."""

from __future__ import annotations

import ast
import fnmatch
import importlib
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from .finding import files
from .results import Rows
from .textfiles import StrPath, TextFile, split_lines

_GRAMMARS = {
    suffix: grammar
    for grammar, suffixes in {
        "python": ".py .pyi",
        "javascript": ".js .jsx .mjs .cjs",
        "typescript": ".ts .tsx",
        "go": ".go",
        "rust": ".rs",
        "java": ".java",
        "c": ".c .h",
        "cpp": ".cc .cpp .hpp",
        "c_sharp": ".cs",
        "ruby": ".rb",
    }.items()
    for suffix in suffixes.split()
}
_DEFINITION = re.compile(
    r"(?:abstract_|generator_)?(function|method|class|struct|enum|interface|trait|impl|type|module)"
    r"(?:_alias)?(?:_declaration|_definition|_item|_spec|_specifier|_signature_item)?"
)


class Symbol(NamedTuple):
    """A definition that `rt.symbols` found."""

    path: str
    line: int
    end: int
    kind: str
    name: str
    """The name, qualified by what it is defined in, as in `Shape.area`."""

    def __str__(self) -> str:
        return f"{self.path}:{self.line}-{self.end}: {self.kind} {self.name}"


def _in_python(path: str, node: ast.AST, scope: str = "", within: str = "") -> Iterator[Symbol]:
    """Yield the definitions in a Python syntax tree. `within` is the kind of the parent."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            function = "method" if within == "class" else "function"
            kind = "class" if isinstance(child, ast.ClassDef) else function
            first = min([child.lineno, *(d.lineno for d in child.decorator_list)])
            yield Symbol(path, first, child.end_lineno or first, kind, scope + child.name)
            yield from _in_python(path, child, f"{scope}{child.name}.", kind)
        elif not isinstance(child, ast.expr):
            yield from _in_python(path, child, scope, within)


def _defined(node: Any) -> tuple[str, str] | None:
    """The kind and name of what a tree-sitter node defines."""
    get_field = node.child_by_field_name
    if node.type == "variable_declarator":
        kind = "function" if get_field("value") and "function" in get_field("value").type else None
    else:
        found = _DEFINITION.fullmatch(node.type)
        is_mention = node.type.endswith("_specifier") and not get_field("body")
        kind = found[1] if found and not is_mention else None
    if kind is None:
        return None
    name = get_field("name") or get_field("declarator")
    if not name and kind == "impl":
        name = get_field("type")
    while name and (inner := name.child_by_field_name("declarator")):
        name = inner
    return (kind, name.text.decode(errors="replace")) if name else None


def _in_tree(path: str, root: Any) -> Iterator[Symbol]:
    """Yield the definitions in a tree-sitter syntax tree, in the order of the source."""
    stack = [(root, "", "")]
    while stack:
        node, scope, within = stack.pop()
        if defined := _defined(node):
            kind, name = defined
            if kind == "function" and within in ("class", "impl", "trait"):
                kind = "method"
            yield Symbol(path, node.start_point[0] + 1, node.end_point[0] + 1, kind, scope + name)
            scope, within = f"{scope}{name}.", kind
        stack += [(child, scope, within) for child in reversed(node.named_children)]


def _symbols(path: str) -> list[Symbol]:
    suffix = os.path.splitext(path)[1]
    grammar, text = _GRAMMARS[suffix], "".join(split_lines(TextFile.load(path).text))
    cause = ""
    if grammar == "python":
        try:
            return list(_in_python(path, ast.parse(text)))
        except SyntaxError as error:  # tree-sitter can parse the rest of such a file.
            cause = f"a syntax error at line {error.lineno}"
    try:
        library = importlib.import_module("tree_sitter")
        module = importlib.import_module(f"tree_sitter_{grammar}")
    except ImportError:
        package = f"tree-sitter-{grammar.replace('_', '-')}"
        raise ValueError(cause or f'it needs rt.install("tree-sitter", "{package}")') from None
    entry = {".ts": "language_typescript", ".tsx": "language_tsx"}.get(suffix, "language")
    parser = library.Parser(library.Language(getattr(module, entry)()))
    return list(_in_tree(path, parser.parse(text.encode()).root_node))


def symbols(path: StrPath = ".", name: str = "*", glob: str = "*") -> Rows:
    """List the definitions in a file or folder. Each has path, line, end, kind and name.

    `name` is a glob, such as `test_*`. Languages other than Python need tree-sitter.
    """
    found = Rows()
    skipped: dict[str, list[str]] = {}
    for file in files(glob, path):
        try:
            if os.path.splitext(file)[1] in _GRAMMARS:
                found += _symbols(file)
            elif os.path.isfile(os.path.expanduser(path)):
                raise ValueError("no grammar is known for this kind of file")
        except (OSError, ValueError) as error:
            skipped.setdefault(str(error), []).append(file)
    for cause, paths in skipped.items():
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        print(f"[Skipped {paths[0]}{more}: {cause}]", file=sys.stderr)
    return Rows(
        symbol
        for symbol in found
        if any(fnmatch.fnmatchcase(symbol.name, pattern) for pattern in (name, f"*.{name}"))
    )
