"""`replay -p` and `--repair`: the same notebook on new values and new data."""

import json

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from kernel_agent.api.reproduce import replay
from kernel_agent.errors import ConfigError
from kernel_agent.export.parameters import CommandLineValue
from tests.export.sessions import code_cells, printed, record, write_files
from tests.gateways import TOKEN, Gateway
from tests.scripted import run, say
from tests.support import cli

LOAD = "import csv\nrows = list(csv.DictReader(open('sales.csv')))"
TOTAL = "total = sum(int(row['units']) for row in rows)"
SAVE = "with open('total.txt', 'w') as f:\n    f.write(str(total))\nprint(total)"


def notebook(*sources, tagged=True):
    cells = [new_code_cell(source) for source in sources]
    if tagged:
        cells[0].metadata.tags = ["parameters"]
    nbformat.write(new_notebook(cells=cells), "report.ipynb")
    return "report.ipynb"


def test_parameters_are_data_and_the_run_is_a_new_notebook(work):
    source = notebook(
        "code = '000'\ntop = 1\ntags = []\nnote = None",
        "print([code, top, tags, note])\nopen('top.txt', 'w').write(str(top));",
    )
    before, sly = (work / source).read_bytes(), "'); open('ran', 'w') #\n%who"
    given = ["code=012", "top=2.5", 'tags=["a", null]', f"note={sly}"]

    done = cli("replay", source, *(f"-p{pair}" for pair in given), "-o", "runs/may.ipynb")

    assert done.returncode == 0, done.stdout + done.stderr
    _, injected, last = code_cells("runs/may.ipynb")
    assert injected.metadata.tags == ["injected-parameters"]
    assert printed(last) == f"{['012', 2.5, ['a', None], sly]}\n"
    assert [file.name for file in (work / "runs/may_files").iterdir()] == ["top.txt"]
    assert sorted(file.name for file in work.iterdir()) == ["report.ipynb", "runs"]
    assert (work / source).read_bytes() == before


def test_without_a_tag_a_name_set_to_one_literal_is_a_parameter(work, model):
    session = record(model, ["é = 'ü'; month = 'may'  # Which.\n%who_ls", "print(month)"])

    result = replay(session, parameters={"month": "june"})

    assert (result.verdict, result.output) == ("ran", str(work / "session-run.ipynb"))
    *_, first, last = code_cells(result.output)
    assert first.source == "é = 'ü'; month = 'june'  # Which.\n%who_ls"
    assert printed(last) == "june\n"


@pytest.mark.parametrize(
    ("tagged", "parameters", "message"),
    [
        (True, {"tpo": 1}, "no parameter tpo. Its parameters cell sets: top, half"),
        (True, {"a b": 1}, "can't be a parameter's name"),
        (
            True,
            {"top": CommandLineValue("ten")},
            "is 1 in the notebook, and 'ten' is no such value",
        ),
        (True, {"top": object()}, "can't be a object"),
        (False, {"half": 1}, "no cell tagged `parameters`, and sets half more than once, or by"),
        (False, {"month": 1}, "sets month nowhere"),
    ],
)
def test_a_wrong_parameter_is_refused_before_anything_runs(work, tagged, parameters, message):
    with pytest.raises(ConfigError, match=message):
        replay(notebook("top = 1\nhalf = top / 2", tagged=tagged), parameters=parameters)
    assert [file.name for file in work.iterdir()] == ["report.ipynb"]


def test_a_run_in_place_adds_to_what_the_session_wrote(work, model):
    session = record(model, ["month = 'may'", "with open('log', 'a') as f:\n    f.write(month)"])

    assert replay(session, parameters={"month": "june"}, files=".").verdict == "ran"
    assert (work / "log").read_text() == "mayjune"
    with pytest.raises(ConfigError, match="must not replace yours"):
        replay(session, files=".")


def test_a_run_on_a_gateway_leaves_its_disk_alone(work, tmp_path):
    write_files(work, {"sales.csv": "units\n3\n4\n"})
    source = notebook("factor = 1", LOAD, TOTAL + " * factor", SAVE)
    (tmp_path / "gateway").mkdir()
    with Gateway("kernelgateway", tmp_path / "gateway") as gateway:
        remote = {"gateway": gateway.url, "gateway_token": TOKEN, "upload": ["sales.csv"]}
        result = replay(source, parameters={"factor": 3}, output="out.ipynb", **remote)
        assert (gateway.kernels(), list(gateway.disk.iterdir())) == ([], [])

    assert result.verdict == "ran", result.summary
    assert printed(code_cells("out.ipynb")[-1]) == "21\n"
    assert (work / "out_files/total.txt").read_text() == "21"


def test_repair_fixes_a_copy_and_reports_the_diff(work, model):
    write_files(work, {"sales.csv": "quantity\n3\n4\n"})
    source = notebook(LOAD, TOTAL, SAVE, tagged=False)
    before, fixed = (work / source).read_bytes(), TOTAL.replace("units", "quantity")
    model.script(run("print(rows[0])"), run(fixed), run("total"), say("The column was renamed."))

    done = cli("replay", source, "--repair", "-o", "june.ipynb", "--json")

    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"]) == (0, "repaired"), done.stderr
    (fix,) = result["fixes"]
    assert fix["diff"].endswith(f"-{TOTAL}\n+{fixed}")
    assert fix["explanation"] == "The column was renamed."
    assert "{'quantity': '3'}" in done.stderr
    assert [cell.source for cell in code_cells("june.ipynb")] == [LOAD, fixed, SAVE]
    assert (work / "june_files/total.txt").read_text() == "7"
    assert (work / source).read_bytes() == before and not (work / "total.txt").exists()

    asked = len(model.all_requests)
    assert replay("june.ipynb", repair=True).verdict == "ran"
    assert len(model.all_requests) == asked


def test_a_failure_that_the_agent_cannot_repair_stays_one(work, model):
    model.script(run("print('looking')"), say("CANNOT: the file is not there."))

    result = replay(notebook(LOAD, "print('later')", tagged=False), repair=True)

    assert (result.verdict, result.fixes) == ("failed", [])
    assert "FileNotFoundError" in result.summary and "the file is not there" in result.summary
    assert code_cells(result.output)[-1].outputs == []
