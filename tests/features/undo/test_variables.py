from kernel_agent import Session
from tests.features.undo.support import left, turn
from tests.gateways import live_kernel
from tests.support import cli


def test_on_a_borrowed_kernel_the_owners_changes_stand(work, model):
    with live_kernel(work) as owner:
        owner.run("rebound = 1; mutated = [[]]; plain = [1]; alias = plain")
        with Session("session.ipynb", existing=owner.file, mode="auto") as session:
            turn(session, model, "rebound = 2; mutated.append(1); plain.pop(); made = {}; gone = 1")
            owner.run("rebound = 3; mutated[0].append(2); made['k'] = 1")
            turn(session, model, "plain.append(5); made['k'] = 2")
            assert session.undo().variables == ("alias", "made", "plain")
        done = cli("undo", "session.ipynb", "--existing", owner.file)
        assert "Not undone, variables made, mutated, rebound: changed since." in done.stdout
        printed = owner.run("print(rebound, mutated, alias, made, 'gone' in dir())")
        assert printed == "3 [[2], 1] [1] {'k': 1} False"


def test_big_values_come_back_too(session, model):
    session.run(
        "import numpy as np; array = np.zeros(3_000_000); numbers = list(range(100_000))\n"
        "records = [{'n': 0} for _ in range(10_000)]"
    )
    turn(
        session,
        model,
        "array.sum(), len(numbers), len(records)\n"
        "array[7] = 1; numbers.pop(0); records[-1]['n'] = 1",
    )
    result = session.undo()
    assert (result.variables, result.not_restored) == (("array", "numbers", "records"), ())
    assert session.run("int(array[7]), numbers[0], records[-1]").text == "(0, 0, {'n': 0})"


def test_values_past_the_limits_are_named(work, model, configure):
    configure("[undo]\nmax_memory = 100_000")
    with Session("session.ipynb", mode="auto") as session:
        session.run("big = bytes(200_000); small = 1; log = open('log', 'w'); items = iter([2])")
        turn(session, model, "big = small = next(items); log.write('kept'); del log")
        assert (work / "log").read_text() == "kept"  # Holding on to `log` would have kept it open.
        result = session.undo()
        assert sorted(left(result, "variable")) == ["big", "items", "log"]
        assert result.variables == ("small",)


def test_variables_that_the_person_changed_are_not_overwritten(session, model):
    session.run("rebound = 1; mutated = []; plain = []")
    turn(session, model, "rebound = 2; mutated.append(1); plain.append(1)")
    session.run("rebound = 3; mutated.append(2)")
    assert sorted(left(session.undo(), "variable")) == ["mutated", "rebound"]
    assert session.run("rebound, mutated, plain").text == "(3, [1, 2], [])"
