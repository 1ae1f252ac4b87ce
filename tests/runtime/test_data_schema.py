"""The model is told how a data file is laid out, and none of its values."""

import pytest

from kernel_agent.runtime.data_schema import layout

CASES = [
    ("a.csv", "who,n\r\nAda,1\r\nBo,NA\r\n", "has a header row: 'who' (text), 'n' (number)"),
    (
        "a.csv",
        '\ufeffday;"paid; net"\n2026-01-31;$1,250\n',
        "has a header row, separated by ';': 'day' (text shaped like 9999-99-99), "
        "'paid; net' (text shaped like $9,999)",
    ),
    ("a.csv", "Ada,1\nBo,2\n", ""),
    ("a.csv", "Salaries of 2026\nwho,n\nAda,1\n", ""),
    ("a.csv", "", ""),
    (
        "a.json",
        '[{"who": "Ada", "n": [1.5]}]',
        "is shaped like [{'who': str, 'n': [float, ...]}, ...]",
    ),
    ("a.json", '{"password": "x"}', ""),
    ("a.json", "[1, ", ""),
]


@pytest.mark.parametrize(("name", "text", "said"), CASES)
def test_layouts(tmp_path, name, text, said):
    (tmp_path / name).write_bytes(text.encode())
    assert layout(str(tmp_path / name)) == said
