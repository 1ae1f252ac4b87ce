"""Cases that others wrote: the examples in libraries' docstrings that change an object in place.

They are read from the installed libraries. The judge finds them, by running each example alone.
"""

import ast
import contextlib
import doctest
import inspect
import io
import re
import tempfile
import warnings

from tests.features.undo.trials import judge
from tests.features.undo.trials.cases import IMPORTS, Case

_OWNERS = {
    "numpy": "np.ndarray, np.ma.MaskedArray, np.random.Generator, np.put, np.place, np.putmask, "
    "np.copyto, np.fill_diagonal, np.put_along_axis, np.ufunc",
    "pandas": "pd.DataFrame, pd.Series, pd.Index",
    "polars": "pl.DataFrame, pl.Series",
    "networkx": "nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph, nx.classes.function",
    "scipy": "scipy.sparse.csr_array, scipy.sparse.coo_array, scipy.sparse.lil_array",
    "sklearn": "sklearn.preprocessing, sklearn.linear_model",
    "sortedcontainers": "sortedcontainers.SortedList, sortedcontainers.SortedDict, "
    "sortedcontainers.SortedSet, sortedcontainers.SortedKeyList",
    "pyroaring": "pyroaring.BitMap",
    "bidict": "bidict.bidict, bidict.OrderedBidict",
}
# The names that each library's examples take for granted.
_GIVEN = {
    "sortedcontainers": "from sortedcontainers import *",
    "pyroaring": "from pyroaring import BitMap",
}
_EXAMPLES_PER_TURN = 8
# Examples that may reach beyond the process are never run.
_REACHES_OUT = re.compile(r"://|fetch|clipboard|plot|plt|show|sql|database|cloud|write_|sink_|open")


def _examples(owners):
    """The statements of each docstring, with no repeats."""
    found = {}
    for owner in owners:
        members = [getattr(owner, n, None) for n in dir(owner) if not n.startswith("_")]
        for member in (owner, *members):
            text = inspect.getdoc(member) or ""
            with contextlib.suppress(ValueError):
                sources = tuple(e.source for e in doctest.DocTestParser().get_examples(text))
                if len(sources) > 1 and not _REACHES_OUT.search("".join(sources)):
                    found[sources] = None
    return list(found)


def _first_change(given, sources):
    """The index of the first statement that changes an object in place, or None."""
    namespace = dict(given)

    def fingerprints():
        own = {n: value for n, value in namespace.items() if given.get(n) is not value}
        return own, judge.variables(own)

    values, before = {}, {}
    for index, source in enumerate(sources):
        try:
            exec(source, namespace)
            now, after = fingerprints()
        except Exception:  # It fails on purpose, needs more context, or the judge can't read it.
            return None
        if any(now.get(n) is values[n] and before.get(n) != after.get(n) for n in values):
            return index
        values, before = now, after
    return None


def _renamed(sources, prefix):
    """Put a prefix on the variables that an example assigns, so that several can share a turn."""
    trees = [ast.parse(source) for source in sources]
    names = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)]
    assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    for name in names:
        if name.id in assigned:
            name.id = prefix + name.id
    return [ast.unparse(tree) for tree in trees]


def _add(case, library, sources, modules):
    """Add an example to a case, if it changes an object in place."""
    given, lead, prefix = dict(modules), _GIVEN.get(library, ""), f"e{len(case.objects)}_"
    exec(lead, given)
    with contextlib.suppress(SyntaxError):
        sources = _renamed(sources, prefix)
        if (index := _first_change(given, sources)) is not None:
            case.setup += [lead, *sources[:index]]
            case.changes.append(sources[index])
            case.objects[prefix] = library


def collect():
    modules = {"__name__": "__main__"}
    exec(IMPORTS, modules)
    cases = [Case("docstrings 0")]
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        for library, owners in _OWNERS.items():
            for sources in _examples(eval(f"[{owners}]", modules)):
                if len(cases[-1].objects) == _EXAMPLES_PER_TURN:
                    cases.append(Case(f"docstrings {len(cases)}"))
                _add(cases[-1], library, sources, modules)
    return [case for case in cases if case.objects]
