"""In a borrowed kernel, a change to the person's variable needs their leave, however it is made."""

from kernel_agent import Session
from kernel_agent.export.formats.content import why_inactive
from tests.features.permissions.driving import Person, statuses, turn
from tests.gateways import live_kernel

THEIRS = """\
import sqlite3, pandas as pd
df = pd.DataFrame({"amount": range(200_000)})
rows, rate, db = [1, 2], 5, sqlite3.connect(":memory:")
def zero(frame): frame["amount"] = 0
def double(items): items[:] = [2 * item for item in items]"""


def test_a_change_that_the_text_hides_is_asked_about_or_put_back(work, model):
    person = Person("deny", "allow", "deny")
    with live_kernel(work) as owner, Session(existing=owner.file, on_question=person) as session:
        owner.run(THEIRS)
        results = turn(
            session,
            model,
            "copy = df.copy(); zero(copy); db.execute('select 1').fetchall(); df.describe()",
            "df['amount'] = 0",
            "mine = 1; zero(df)",
            "for f in [df]:\n    f['amount'] = 0",
        )
        assert statuses(results) == ["ok", "refused", "refused", "refused"]
        assert len(person.asked) == 1 and "Put back: `df`" in results[2].text
        unrun, ran = (session._session._state.notebook.get(r.cell_id) for r in results[1:3])
        assert "did not run" in why_inactive(unrun) and "had started" in why_inactive(ran)
        assert owner.run("print(df['amount'].max(), 'mine' in dir())") == "199999 False"

        results = turn(session, model, "double(rows)", "double(rows)", "exec('ra' + 'te = 0')")
        assert statuses(results) == ["ok", "refused", "refused"]  # Nobody answers the last.
        assert ["has changed `rows`" in text for text in person.asked[1:]] == [True, True, False]
        assert owner.run("print(rows, rate)") == "[2, 4] 5"
        session.undo()
        assert owner.run("print(rows)") == "[1, 2]"
