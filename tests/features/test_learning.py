"""A corrected definition and a checked function outlive their session."""

import subprocess
import sys

from kernel_agent import Session, export_notebook
from tests.scripted import run, say

FACT = "West is a test account."
DEFINE = """\
import pandas as pd
from math import fsum
TEST_ACCOUNTS = {"West"}

def real(sales):
    return sales[~sales.region.isin(TEST_ACCOUNTS)]

def net_sales(sales: pd.DataFrame) -> float:
    return fsum(real(sales).amount)

def check():
    sales = pd.DataFrame({"region": ["West", "East"], "amount": [5, 7]})
    assert net_sales(sales) == 7
"""
SAVE = "rt.save_skill(net_sales, check, 'Sales: without test accounts')"


def opened(name, *answers, **options):
    questions, replies = [], iter(answers)

    def person(question):
        questions.append(question.text)
        return next(replies)

    return Session(name, on_question=person, **options), questions


def test_a_definition_is_added_if_the_person_agrees(work, model):
    rules = work / "AGENTS.md"
    rules.write_bytes(b"# Rules\r\nBe brief.")
    session, questions = opened("a.ipynb", "deny", "allow", "allow")
    with session:
        model.script(run(f"rt.remember({FACT!r})"), say("Fine."))
        session.ask("No, West is a test account.")
        assert "rt.remember" in model.requests[0].text and FACT in questions[0]
        assert "does not want" in model.requests[-1].last and rules.read_bytes().endswith(b"brief.")

        model.script(run(f"rt.remember({FACT!r})\nrt.remember({FACT!r})"), say("Kept."))
        session.ask("Do keep it.")
        kept = b"# Rules\r\nBe brief.\r\n\r\n## Definitions\r\n\r\n- West is a test account.\r\n"
        assert rules.read_bytes() == kept and len(questions) == 2

        model.script(run("rt.remember('A year\\n# starts in April.')"), say("Kept."))
        session.ask("And the year.")
        assert rules.read_bytes() == kept + b"- A year # starts in April.\r\n"
        session.undo()
        assert rules.read_bytes() == kept
    with Session("b.ipynb") as later:
        model.script(run("rt.remember('Other.')"), say("Fine."))
        later.ask("Total?")
    assert FACT in model.requests[-2].text and "Nobody is there" in model.requests[-1].last
    assert rules.read_bytes() == kept


def test_a_definition_joins_the_others_wherever_they_stand(work, model):
    rules, start = work / "AGENTS.md", "<!--\n## Definitions\n-->\n## Definitions\n\n- A\n  ñ.\n"
    rules.write_text(f"{start}\n## Style\nBe brief.", encoding="utf-8")
    with opened("a.ipynb", "allow")[0] as session:
        session.run(f"rt.remember({FACT!r})")
    assert rules.read_text(encoding="utf-8") == f"{start}- {FACT}\n\n## Style\nBe brief."


def test_nothing_is_written_where_it_would_do_harm(work, model):
    rules, outside = work / "AGENTS.md", work.parent / "outside"
    outside.mkdir()
    session, questions = opened("a.ipynb")
    with session:
        rules.write_bytes("Правила".encode("cp1251"))
        assert "is not UTF-8" in session.run("rt.remember('Un café.')").text
        rules.unlink()
        rules.symlink_to(outside / "notes.md")
        assert "leads out of the project" in session.run("rt.remember('x')").text
        rules.unlink()
        (work / ".agents").symlink_to(outside)
        assert "leads out of the project" in session.run(DEFINE + SAVE).text
        (work / ".agents").unlink()
        session.command("/plan")
        model.script(run("rt.remember('x')"), run(SAVE), say("No."))
        session.ask("Keep it.")
    assert not questions and not any(outside.iterdir())
    assert not rules.exists() and not (work / ".agents").exists()


def test_a_skill_is_saved_with_its_check_and_loaded_later(work, model):
    with Session("a.ipynb") as session:
        session.run(DEFINE + "df = pd.DataFrame({'region': ['East'], 'amount': [1]})")
        for body, error in (
            ("assert net_sales(df) == 1", "`df` is a DataFrame of this session"),
            ("assert net_sales(pd.DataFrame({'region': [], 'amount': []})) == 1", "failed"),
            ("net_sales(pd.DataFrame({'region': [], 'amount': []})).real", "wrong results"),
        ):
            code = f"def weak():\n    {body}\nrt.save_skill(net_sales, weak, 'x')"
            assert error in session.run(code).text and not (work / ".agents").exists()
        code = "K = 1\ndef times(x, k=K): return x * k\nK = 9\ndef weak(): assert times(0) == 0\n"
        refusal = session.run(f"{code}rt.save_skill(times, weak, 'x')").text
        assert "A default of times has changed" in refusal and not (work / ".agents").exists()
        code = "S = {8, 0, 16, 24, 32}\ndef plus(x, s=S): return x + len(s)\n"
        code += "def exact(): assert plus(1) == 6\nrt.save_skill(plus, exact, 'x')"
        assert "The check of plus passed" in session.run(code).text
        model.script(run(SAVE), run("rt.answer(f'It is {net_sales(df)}.')"))
        session.ask("Keep that function.")
        assert "The check of net_sales passed" in model.requests[-1].last
    assert export_notebook("a.ipynb", output="a-clean.ipynb").verdict == "verified"
    file = work / ".agents/skills/net-sales/net_sales.py"
    subprocess.run([sys.executable, file], check=True)

    with Session("b.ipynb") as later:
        use = "f = rt.load_skill('net_sales')\nimport pandas as pd\n"
        use += (
            "rt.answer(f\"It is {f(pd.DataFrame({'region': ['A', 'West'], 'amount': [3, 4]}))}.\")"
        )
        model.script(run("rt.skills.read('net-sales')"), run(use))
        assert later.ask("Total?").output == "It is 3.0."
        assert "Skill `net-sales`: Sales: without test accounts" in model.requests[-2].text
        assert 'net_sales = rt.load_skill("net_sales")' in model.requests[-1].last
        file.write_text(file.read_text().replace("['West']", "['East']"))
        assert "fails its check now" in later.run("rt.load_skill('net_sales')").text
        assert "There are: net_sales" in later.run("rt.load_skill('gross')").text
