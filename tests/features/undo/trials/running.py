"""Run a case as a turn while another process writes, undo it, redo it, and judge each state."""

import json
import random
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from kernel_agent import Session
from tests.features.undo.trials import judge
from tests.features.undo.trials.cases import FILES, IMPORTS, Case
from tests.scripted import run, say

_HERE = Path(__file__).parent
_CASES_PER_SESSION = 60
STILL_WRITING = 0.5
"""The share of writers that go on during the undo. The rest can't hide a loss by writing again."""
_START = f"""\
{IMPORTS}
import importlib.util as _util, sys as _sys
_spec = _util.spec_from_file_location('judge', {str(_HERE / "judge.py")!r})
_judge = _sys.modules['judge'] = _util.module_from_spec(_spec)
_spec.loader.exec_module(_judge)
_judge.remember_names()
"""
_RESET = "_judge.reset_names(); os.chdir({folder!r})"
# Each case undoes one turn. Older copies of the kernel, and checkpoints, would only take time.
_CONFIG = "undo.max_turns = 1\ncheckpoint.enabled = false"


@dataclass
class Verdict:
    case: Case
    differs: list[tuple[str, str]] = field(default_factory=list)
    """What is not as it was before the turn, named or not."""
    faults: list[str] = field(default_factory=list)
    """Broken promises: a silent difference, half a restore, a lost write or a wrong redo."""
    needless: list[str] = field(default_factory=list)
    """Variables and files that the report warns of, although they are as they were."""
    names_theirs: bool = False
    """Whether the report lists files of the other process, as changed by an unknown writer."""
    report: str = ""

    def __str__(self):
        parts = (self.case.name, *self.case.setup, "--- the turn", *self.case.changes, "---")
        found = f"differs: {self.differs}\nfaults: {self.faults}\nneedless: {self.needless}"
        return "\n".join([*filter(None, parts), self.report, found, ""])


def try_all(cases, model, work):
    """Yield a verdict for each case. `work` is the workspace."""
    cases = list(cases)
    (config := work.parent / "trials.toml").write_text(_CONFIG)
    for first in range(0, len(cases), _CASES_PER_SESSION):
        with Session(work / f"{first}.ipynb", cwd=work, config=config, mode="auto") as session:
            _run(session, _START)
            for number, case in enumerate(cases[first : first + _CASES_PER_SESSION], first):
                yield _try(case, session, model, work / f"case-{number}")


def _run(session, code):
    result = session.run(code)
    assert result.status == "ok", f"{code}\n{result.text}"
    return result


def _state(session, folder, code=""):
    """After `code`, every fingerprint, by its kind and its name as a report would give them."""
    outputs = _run(session, f"{code}\n_judge.print_variables()").outputs
    printed = "".join(output["text"] for output in outputs if output.get("name") == "stdout")
    state = {
        ("variable", name): value for name, value in json.loads(printed.splitlines()[-1]).items()
    }
    for path, value in judge.files(folder).items():
        if "their-" not in path:
            state["file", f"{folder.name}/{path}"] = value
    return state


def _try(case, session, model, folder):
    rng, verdict = random.Random(case.name), Verdict(case)
    folder.mkdir()
    for name in ("their-log", "their-page", "their-draft", "their-old"):
        (folder / name).write_text("start\n")
    setup = [_RESET.format(folder=str(folder)), FILES, *case.setup]
    before = _state(session, folder, "\n".join(setup))

    statements = list(case.changes)
    statements.insert(rng.randint(0, len(statements)), "_judge.wait_for_growth('their-log')")
    split = rng.randint(1, len(statements))
    codes = ["\n".join(part) for part in (statements[:split], statements[split:]) if part]
    model.script(run(*codes), say("Done."))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-S", _HERE / "writer.py"], cwd=folder, **pipes
    ) as other:
        session.ask(case.name)
        printed = None if rng.random() < STILL_WRITING else other.communicate()[0]
        after = _state(session, folder)
        assert after != before, f"The turn changed nothing:\n{verdict}\n{model.requests[-1].last}"
        credited = (path for path in session.undo_history()[0].files if "their-" in path)
        verdict.faults += [f"the turn is credited with {path}" for path in credited]
        undone = session.undo()
        theirs = json.loads(printed or other.communicate()[0])

    now = _state(session, folder)
    verdict.report = undone.summary
    verdict.differs = _differences(now, before)
    verdict.faults += _judge("undo", undone, now, wanted=before, start=after)
    verdict.faults += _lost_writes("undo", folder, theirs)
    for kind, name in sorted(_named(undone)):
        if "their-" in name:
            verdict.names_theirs = True
        elif now.get((kind, name)) == before.get((kind, name)):
            verdict.needless.append(name)

    redone = session.redo()
    verdict.report += f"\n{redone.summary}"
    later = _state(session, folder)
    verdict.faults += [f"redo did not give back {name}" for _, name in _differences(later, after)]
    verdict.faults += _lost_writes("redo", folder, theirs)
    return verdict


def _differences(one, other):
    return sorted(key for key in one.keys() | other.keys() if one.get(key) != other.get(key))


def _named(result):
    named = ((left.kind, left.name.rstrip("/")) for left in result.not_restored)
    return {(kind, name) for kind, name in named if kind in ("variable", "file")}


def _judge(action, result, now, wanted, start):
    named = _named(result)
    for kind, name in _differences(now, wanted):
        # "x&y" says that two variables share an object. Naming either one accounts for it.
        parts = name.split("&") if kind == "variable" else [name]
        if not any((kind, part) in named for part in parts):
            yield f"{action} left {name} different, and did not say so"
        elif kind == "variable" and name in result.variables:
            yield f"{action} claims to have put back {name}"
        elif len(parts) == 1 and now.get((kind, name)) != start.get((kind, name)):
            yield f"{action} left {name} in neither state"


def _lost_writes(action, folder, expected):
    for name, text in expected.items():
        path = folder / name
        if (path.read_text() if path.exists() else None) != text:
            yield f"{action} lost the other process's write to {name}"
            return


def libraries(verdicts):
    used = {library for verdict in verdicts for library in verdict.case.objects.values()}
    return used - {"python", "sqlite3"}


def whole_objects(verdicts):
    """For each changed object, whether all its variables came back, with what they shared."""
    return [
        not any(kind == "variable" and name.startswith(prefix) for kind, name in verdict.differs)
        for verdict in verdicts
        for prefix in verdict.case.objects
    ]


def whole_folders(verdicts):
    """For each case, whether all its files came back."""
    return [all(kind != "file" for kind, _ in verdict.differs) for verdict in verdicts]


def summary(verdicts):
    rows = {
        "Objects that came back whole": whole_objects(verdicts),
        "Turns whose files all came back": whole_folders(verdicts),
        "Turns with a broken promise": [bool(verdict.faults) for verdict in verdicts],
        "Turns that warn of what is whole": [bool(verdict.needless) for verdict in verdicts],
        "Turns that name the other's files": [verdict.names_theirs for verdict in verdicts],
    }
    lines = (f"{name:<35}{sum(f)} of {len(f)} ({sum(f) / len(f):.1%})" for name, f in rows.items())
    return "\n".join([f"{len(verdicts)} turns on {len(libraries(verdicts))} libraries", *lines])
