"""The file's layout is Jupyter's own, so that saving it there leaves no diff."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_agent.notebook import format
from kernel_agent.notebook.cells import Cell

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | st.dictionaries(st.text(max_size=3), inner, max_size=3)
        | st.dictionaries(st.integers(), inner, max_size=2)
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(VALUES)
def test_any_metadata_is_laid_out_as_nbformat_does(value):
    cell = {"cell_type": "raw", "id": "a", "metadata": {"theirs": value}}
    document = format.empty()
    document["metadata"]["theirs"] = value
    whole = document | {"cells": [cell | {"source": ["é\n", "b"]}]}
    expected = json.dumps(whole, indent=1, sort_keys=True, ensure_ascii=False) + "\n"
    encoded = format.encode_cell(Cell(cell | {"source": "é\nb"}))
    assert format.encode(document, [encoded]).decode() == expected
