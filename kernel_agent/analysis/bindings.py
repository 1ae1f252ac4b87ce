"""Find the global names that one cell would bind, delete or change in place."""

from contextlib import suppress

from kernel_agent.analysis import syntax
from kernel_agent.analysis.names import Bindings, Names
from kernel_agent.analysis.statements import NameAnalyser


def bindings_of(code: str) -> Bindings:
    analyser = NameAnalyser(Names())
    with suppress(RecursionError):
        analyser.visit_all(syntax.parse(code).body)
    return analyser.bindings
