"""Find the global names that one cell would bind, delete or change in place."""

import re

from kernel_agent.analysis import syntax
from kernel_agent.analysis.names import Bindings, Names
from kernel_agent.analysis.statements import NameAnalyser

_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)


def bindings_of(code: str) -> Bindings:
    analyser = NameAnalyser(Names())
    body = syntax.parse(code).body
    analyser.visit_all(body)
    if not body:
        # The kernel's Python may be newer than ours, and accept code that we cannot parse.
        analyser.bindings.mutated.update(re.findall(r"[^\W\d]\w*", _COMMENT.sub("", code)))
    return analyser.bindings
