"""Cases that others wrote: the examples in libraries' docstrings that change an object in place.

They are read from the installed libraries. The judge finds them, by running each example alone.
"""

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
# Examples that may reach beyond the process are never run.
_REACHES_OUT = re.compile(r"://|fetch|clipboard|plot|plt|show|sql|database|cloud|write_|sink_|open")


def _examples(owners):
    """The statements of each docstring, by the name of what it describes."""
    found = {}
    for owner in owners:
        members = [getattr(owner, n, None) for n in dir(owner) if not n.startswith("_")]
        for member in (owner, *members):
            text = inspect.getdoc(member) or ""
            with contextlib.suppress(ValueError):
                sources = tuple(e.source for e in doctest.DocTestParser().get_examples(text))
                if len(sources) > 1 and not _REACHES_OUT.search("".join(sources)):
                    found.setdefault(sources, getattr(member, "__qualname__", repr(member)))
    return found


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


def collect():
    modules = {"__name__": "__main__"}
    exec(IMPORTS, modules)
    cases = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        for library, owners in _OWNERS.items():
            given, lead = dict(modules), _GIVEN.get(library, "")
            exec(lead, given)
            for sources, name in _examples(eval(f"[{owners}]", modules)).items():
                if (index := _first_change(given, sources)) is not None:
                    setup = [lead, *sources[:index]]
                    cases.append(Case(f"{library}: {name}", setup, [sources[index]], {"": library}))
    return cases
