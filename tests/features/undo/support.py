"""What the tests of undo share."""

import os
import stat
from pathlib import Path

from kernel_agent.features.undo import restoring
from kernel_agent.notebook.cells import Role
from tests.scripted import run, say


def turn(session, model, *codes, prompt="Go."):
    model.script(run(*codes), say("Done."))
    session.ask(prompt)
    ran = [cell for cell in session._session._state.notebook.cells if cell.role is Role.CALL]
    assert [c.meta.view for c in ran[-len(codes) :] if c.status != "ok"] == []


def disk(root):
    def entry(path):
        if path.is_symlink():
            return os.readlink(path)
        return stat.S_IMODE(path.stat().st_mode), path.is_file() and path.read_bytes()

    paths = (Path(top, name) for top, folders, files in os.walk(root) for name in folders + files)
    return {str(p.relative_to(root)): entry(p) for p in paths if "session.ipynb" not in p.name}


def left(result, kind):
    return {item.name: item.reason for item in result.not_restored if item.kind == kind}


def _on_last_turn(session, action, *arguments, **options):
    state = session._session._state
    calls = [cell for cell in state.notebook.cells if cell.role is Role.CALL]
    ids = [cell.id for cell in calls if cell.meta.turn == calls[-1].meta.turn]
    return action([state.cwd], ids, *arguments, state.secrets.mask, **options)


def undo_files(session, **options):
    """Undo the files of the last turn alone, and give the whole of what was found."""
    return _on_last_turn(session, restoring.undo, (), **options)


def redo_files(session):
    return _on_last_turn(session, restoring.redo)
