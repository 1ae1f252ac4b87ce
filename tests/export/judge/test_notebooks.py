"""The judge of real notebooks can tell a false "Verified", and a result that is left to chance."""

import nbformat

from tests.export.judge import notebooks, stock
from tests.export.judge.cutting import Turn


def studied(sources, project):
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), project / "analysis.ipynb")
    result = notebooks.study(project, project / "analysis.ipynb")
    return [Turn(**turn) for turn in result["turns"]], result["runs"]


def test_the_judge_catches_a_spoilt_export_of_a_notebook(tmp_path):
    write, total = "open('note.txt', 'w').write('done');", "print('Total', 600 + 5)"
    turns, runs = studied([write, total], tmp_path)

    def faults(*sources):
        return notebooks.faults(turns, ["605"], runs, stock.run(sources, tmp_path, "."))

    assert faults(write, total) == []
    assert faults("print(606)", "1 / 0") == [
        "fails with ZeroDivisionError: division by zero",
        "lacks the answer '605'",
        "writes other files",
    ]


def test_the_judge_sees_an_answer_that_is_left_to_chance(tmp_path):
    turns, runs = studied(["import numpy\nprint(numpy.random.random())"], tmp_path)

    assert notebooks.what_varies(turns, runs) == ["answers"]
