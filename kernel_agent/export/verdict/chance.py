"""Recognise in a statement's code where chance may start, and what is done with it.

The kernel sees the draws of Python's and NumPy's generators. This reads the code for what it can't
see: generators in SQL and in compiled frames, the date, and orders that nothing fixes.
"""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto

from kernel_agent.analysis import syntax

DRAWS = re.compile(
    r"(^|\.)(random|rng|rand(n|int|range|perm)?|sample|shuffle|choices?|permutation|rvs|uniform"
    r"|default_rng|RandomState)(\.|$)"
)
SHOWS = ("print", "display")
_DATE = re.compile(r"(^|\.)(today|now|utcnow|localtime|gmtime)(\.|$)")
_NEVER_SEEDED = re.compile(r"SystemRandom|secrets\.\w+|urandom|uuid[14]")
_GENERATORS = re.compile(r"(^|\.)(default_rng|Random|RandomState|PCG64|SeedSequence|seed)$")
_SQL = re.compile(r"\b(select|from)\b", re.IGNORECASE)
_SQL_DRAWS = re.compile(
    r"\b(random|rand|uuid|gen_random_uuid|newid)\s*\(\s*\)|\b(using\s+|table)sample\b", re.I
)
_SQL_SEEDS = re.compile(
    r"\b(setseed|repeatable)\s*\(|\(\s*(system|bernoulli|reservoir)\s*,", re.IGNORECASE
)
_SQL_DATE = re.compile(r"\bcurrent_(date|timestamp)\b|\b(now|today|getdate)\(\)|'now'", re.I)
_SQL_UNORDERED = re.compile(r"\b(group\s+by|select\s+distinct|union)\b", re.IGNORECASE)
_KEEPS_ORDER = re.compile(r"select|with_columns|rename|collect|to_(pandas|list|dicts)|(iter_)?rows")
_BY_POSITION = ("row", "head", "tail", "limit", "fetchone", "pop", "next", "show_answer")
_ONLY_SHAPE = ("shape", "ndim", "dtype", "dtypes", "size")


class Chance(Enum):
    """The way in which a value depends on chance."""

    DRAW = auto()
    SAMPLE = auto()
    """It is some rows picked at random, and nothing has been computed from them."""
    DATE = auto()
    NOW = auto()
    """It is the date or a duration, and has not been combined with data."""
    POSITION = auto()
    """It depends on which of some unordered groups came first."""
    SET_ORDER = auto()
    ROW_ORDER = auto()


Marks = dict[Chance, str]
"""For each kind of chance that reaches a value: a clause that names its source."""


def unseeded(label: str) -> str:
    return f"{label} draws unseeded random numbers"


def open_order(label: str) -> str:
    return f"{label} leaves the order of rows open"


def _has_argument(call: ast.Call) -> bool:
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    return any(not isinstance(v, ast.Constant) or v.value is not None for v in given)


def sets_seed(call: ast.Call) -> bool:
    name = syntax.dotted(call.func)
    return bool(_GENERATORS.search(name) or name.endswith("_seed")) and _has_argument(call)


def is_given_seed(call: ast.Call) -> bool:
    seeds = (keyword.value for keyword in call.keywords if keyword.arg in ("seed", "random_state"))
    return any(not isinstance(v, ast.Constant) or v.value is not None for v in seeds)


def starts_unseeded(call: ast.Call) -> bool:
    """Whether a call makes a generator without a seed, or uses one that takes none."""
    name = syntax.dotted(call.func)
    return bool(_NEVER_SEEDED.search(name) or (_GENERATORS.search(name) and not sets_seed(call)))


def is_date(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and bool(_DATE.search(syntax.dotted(node.func)))


def in_queries(nodes: Sequence[ast.AST], label: str, code: str) -> Marks:
    """The chance that starts in the SQL among these nodes. `code` is the whole notebook's."""
    found: Marks = {}
    texts = (n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
    for query in filter(_SQL.search, texts):
        if (draw := _SQL_DRAWS.search(query)) and not _SQL_SEEDS.search(code):
            is_sample = re.search(r"(?is)select\s+\*.*(sample|order by rand)", query)
            kind = Chance.SAMPLE if is_sample and "(*)" not in query else Chance.DRAW
            found[kind] = f"{unseeded(label)}, with {draw[0]} in SQL"
        if _SQL_DATE.search(query):
            found[Chance.DATE] = f"{label} computes with today's date"
        if _SQL_UNORDERED.search(query):
            found[Chance.ROW_ORDER] = open_order(label)
    return found


def is_set(node: ast.AST) -> bool:
    match node:
        case ast.Set() | ast.SetComp() | ast.Call(ast.Name("set" | "frozenset"), [_]):
            return True
    return False


def exposes_set_order(node: ast.AST) -> bool:
    """Whether a node has a new set among its parts, and lets its order show."""
    if isinstance(node, ast.Compare):
        return False
    if isinstance(node, ast.Call):
        name = syntax.dotted(node.func).rpartition(".")[2]
        if name in ("sorted", "len", "sum", "isin", "issubset", "issuperset"):
            return False
    return any(
        is_set(part) or (isinstance(part, ast.Call) and syntax.dotted(part.func) == "set")
        for part in ast.iter_child_nodes(node)
    )


def shown_parts(statement: ast.stmt) -> Sequence[ast.expr]:
    """The expressions that a statement prints, shows or names."""
    if not isinstance(statement, ast.Expr | ast.Assign):
        return []
    value = statement.value
    is_shown = isinstance(value, ast.Call) and syntax.dotted(value.func) in SHOWS
    return value.args if isinstance(value, ast.Call) and is_shown else [value]


def is_sample(node: ast.expr) -> bool:
    """Whether an expression that involves a sample is just its rows."""
    match node:
        case ast.Name() | ast.Call(ast.Attribute(_, "sample" | "sql" | "execute")):
            return True
        case (
            ast.Subscript(value, ast.List())
            | ast.Attribute(value, "T")
            | ast.Call(ast.Attribute(value, "head" | "to_string" | "df" | "pl" | "show"))
        ):
            return is_sample(value)
    return False


def is_grouped(node: ast.AST, names: Collection[str]) -> bool:
    """Whether an expression has a row for each group, in no fixed order, as `names` do."""
    match node:
        case ast.Name(name):
            return name in names
        case ast.Call(ast.Attribute(ast.Call(ast.Attribute(_, "group_by"), _, keywords))):
            return all(keyword.arg != "maintain_order" for keyword in keywords)
        case ast.Subscript(value, ast.Constant(str())):
            return is_grouped(value, names)
        case ast.Call(ast.Attribute(value, method)) if _KEEPS_ORDER.fullmatch(method):
            return is_grouped(value, names)
        case ast.ListComp(_, [loop]) | ast.GeneratorExp(_, [loop]):
            return is_grouped(loop.iter, names)
    return False


def uses_group_order(node: ast.AST, names: Collection[str]) -> bool:
    """Whether an expression picks one of some unordered groups, or fixes their order as is."""
    match node:
        case (
            ast.Subscript(value, ast.Constant(int()) | ast.UnaryOp())
            | ast.Call(ast.Attribute(value, "row" | "item"), [ast.Constant(int()), *_])
            | ast.Call(ast.Attribute(value, "head" | "tail" | "limit"), [ast.Constant(1)])
            | ast.Call(ast.Attribute(value, "write_parquet" | "write_ipc" | "write_json"))
            | ast.Call(ast.Attribute(ast.Constant(str()), "join"), [value])
        ):
            return is_grouped(value, names)
    return False


def takes_by_position(node: ast.AST) -> bool:
    """Whether an expression takes items by their place, or writes them into a text in order."""
    match node:
        case ast.Subscript(_, ast.Constant(int()) | ast.UnaryOp() | ast.Slice() | ast.Tuple()):
            return True
        case ast.Call(function):
            return syntax.dotted(function).rpartition(".")[2] in _BY_POSITION
    return False


def read_for_shape(node: ast.AST) -> set[str]:
    """The variables of which some code uses only the size or type, and no value."""

    def uses(part: ast.AST) -> Iterator[tuple[str, bool]]:
        match part:
            case ast.Attribute(ast.Name(name), attribute) if attribute in _ONLY_SHAPE:
                yield name, True
            case ast.Call(ast.Name("len" | "type"), [ast.Name(name)]):
                yield name, True
            case ast.Name(name):
                yield name, False
            case _:
                for child in ast.iter_child_nodes(part):
                    yield from uses(child)

    try:
        found = set(uses(node))
    except RecursionError:
        return set()
    return {name for name, is_shape in found if is_shape and (name, False) not in found}
