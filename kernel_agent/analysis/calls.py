"""Guess what a call changes, from its name and from whether its value is used."""

import ast
import re
from collections.abc import Iterator

from kernel_agent.analysis import syntax
from kernel_agent.analysis.names import SETTINGS, Names

_SETTER = re.compile(
    r"set(?!diff|xor|p$|_index)\w*|reset_\w+|use|rc|rcdefaults|xkcd|ion|ioff|chdir|(put|unset)env"
    r"|load_dotenv|(simple)?filter(warnings)?|basicConfig|register\w*|enable\w*|disable\w*|reload"
    r"|addsitedir|manual_seed|field_size_limit|switch_backend|insert|append|extend|update|pop"
    r"|remove|clear|add\w*|start"
)
_KEEPS_NO_STATE = re.compile(
    r"(matplotlib|seaborn|time|shutil|json|pickle|joblib|subprocess|IPython|pprint|pathlib|numpy"
    r"|pandas|requests|httpx|urllib|csv|gc|sys\.std(out|err)|os(?!\.environ))\b"
)
_CHANGES_SELF = re.compile(
    r"pop\w*|setdefault|(partial_)?fit\w*|send|read(line|lines)?|fetch\w+|get_nowait|step|append"
    r"|set_(?!index|axis)\w+|add_(?!prefix|suffix)\w+|update_\w+|__next__|write"
)
_ONLY_SHOWS = re.compile(
    r"print|display|pprint|help|info|show|to_\w+|savefig|plot|hist|boxplot|write_(text|bytes)"
    r"|mkdir|unlink|head|tail|describe|len|type|dir|repr|sum|sorted|min|max|raise_for_status"
)
_CHANGES_ARGUMENT = re.compile(r"shuffle|heap(push|pop|ify|replace)|insort\w*|(set|del)attr|next")
_MUTATING_METHODS = frozenset(
    {"append", "extend", "insert", "remove", "pop", "popitem", "clear", "sort", "reverse"}
    | {"update", "setdefault", "discard", "fill", "resize", "put", "appendleft", "popleft"}
    | {"fit", "partial_fit", "fit_transform", "set_params", "load_state_dict", "close"}
)
_MUTATING_FUNCTIONS = ("shuffle", "setattr", "delattr", "fill_diagonal", "copyto", "heappush")
_USES_RANDOMNESS = re.compile(r"sample|rvs|train_test_split|shuffle|fit\w*|cross_val\w+")


def root(node: ast.AST) -> str:
    """The name that an expression starts with: `a` for `a.b().c`."""
    return syntax.dotted(node).partition(".")[0]


def arguments(call: ast.Call) -> list[str]:
    """The names that the arguments are, or are parts of."""
    return [root(part) for part in (*call.args, *(keyword.value for keyword in call.keywords))]


def containing_variable(node: ast.expr) -> str:
    """The variable that an expression is a part of: `a` for `a.b[0]`, but none for `a.copy()`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def plainly_changed_by(call: ast.Call) -> Iterator[str]:
    """The variables that a call changes in place, by a well-known name or by its options."""
    name = syntax.dotted(call.func).rpartition(".")[2]
    options = {keyword.arg: keyword.value for keyword in call.keywords}
    in_place = getattr(options.get("inplace"), "value", False) is True
    # A trailing underscore is how tensors mark a change in place.
    is_mutator = name in _MUTATING_METHODS or (name.endswith("_") and not name.endswith("__"))
    if isinstance(call.func, ast.Attribute) and (in_place or is_mutator):
        yield containing_variable(call.func)
    if name in _MUTATING_FUNCTIONS and call.args:
        yield containing_variable(call.args[0])
    if "out" in options:
        yield containing_variable(options["out"])


def possibly_changed_by(call: ast.Call, names: Names, *, discarded: bool) -> Iterator[str]:
    """The variables and hidden state that a call may change.

    A call whose value is `discarded` is taken to be made for an effect.
    """
    owner, path = root(call.func), names.path(call.func)
    value, last = names.value(owner), path.rpartition(".")[2]
    is_method = "." in syntax.dotted(call.func)
    options = {keyword.arg: keyword.value for keyword in call.keywords}
    for_effect = discarded and not _ONLY_SHOWS.fullmatch(last)
    if "out" in options:
        yield root(options["out"])
    if _CHANGES_ARGUMENT.fullmatch(last):
        yield from arguments(call)[:1]
    elif value.changes_arguments or (for_effect and not value.bodies and not is_method):
        yield from (name for name in arguments(call) if not names.value(name).module)
    if value.module:
        yield from _module_state(path, names, for_effect)
    elif owner == syntax.SETTING or path in ("rt.cd", "agent_rt.cd"):
        yield SETTINGS
    elif is_method and owner not in ("rt", "agent_rt", "get_ipython", "open"):
        in_place = getattr(options.get("inplace"), "value", False)
        if (
            for_effect
            or in_place
            or _CHANGES_SELF.fullmatch(last)
            or last in names.changing_methods
        ):
            yield owner


def _module_state(path: str, names: Names, for_effect: bool) -> Iterator[str]:
    """The hidden state that a call of a module's function may change."""
    package, last = path.partition(".")[0], path.rpartition(".")[2]
    if re.match(r"matplotlib\.(use|pyplot\.switch_backend)|.*set_matplotlib_close", path):
        names.keeps_figures_open = True  # Otherwise each cell ends by closing them.
    sets = for_effect and _SETTER.fullmatch(last) and path != "os.remove"
    if sets or path in ("os.environ.setdefault", "os.environ.pop"):
        yield SETTINGS
    elif for_effect and not _KEEPS_NO_STATE.match(path) and package != "random":
        yield f"~module {package}"
    if names.keeps_figures_open and package in ("matplotlib", "seaborn"):
        yield "~pyplot"


def random_generator(call: ast.Call, names: Names) -> str | None:
    """The global random generator that the call seeds or may draw from."""
    path = names.path(call.func)
    if match := re.fullmatch(r"((?:numpy\.)?random)\.(?!default_rng)[a-z_]+", path):
        return f"~{match[1]}"
    has_seed = any(keyword.arg in ("random_state", "seed") for keyword in call.keywords)
    return (
        "~numpy.random"
        if _USES_RANDOMNESS.fullmatch(path.rpartition(".")[2]) and not has_seed
        else None
    )
