import shutil

from kernel_agent import Session
from tests.scripted import run, say


def test_other_sessions_are_listed_searched_and_read(work, model):
    model.script(run("print('walrus', 6 * 7)"), say("It is 42."))
    with Session("agent-sessions/old.ipynb") as session:
        session.ask("How many?")
    shutil.copy(session.path, work.parent / "private.ipynb")
    with Session("new.ipynb") as session:
        found = session.run(
            "[e.name for e in rt.sessions()], rt.sessions.search('WALRUS')[0].turns"
        )
        read = session.run("rt.sessions.read('old')").text
        assert found.text.startswith("(['agent-sessions/old.ipynb'], 1)")
        assert "[user]\nHow many?" in read
        assert "[output]\nwalrus 42\n\n[assistant]\nIt is 42." in read
        assert "no other session" in session.run("rt.sessions.read('../private.ipynb')").text
        assert session.run("rt.search('walrus'), rt.files('*.lock')").text.count("(none)") == 2
        assert "rt.sessions(limit=20)" in session.run("rt.help()").text
