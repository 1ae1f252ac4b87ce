import json

import pytest

from kernel_agent import Session
from kernel_agent.errors import ConfigError
from tests.features.compaction.test_compaction import status
from tests.scripted import run, say
from tests.support import cli, ours, read_valid

USAGE = {"input_tokens": 1000, "cached_tokens": 600, "output_tokens": 100}
PRICED = """
[session]
titles = false
[models.scripted]
price = { input = 10, cached = 1, output = 50 }
"""
DOLLARS = (400 * 10 + 600 * 1 + 100 * 50) / 1e6


def test_cost_is_kept_per_turn_and_per_session_in_the_chosen_currency(work, model, configure):
    configure(PRICED)
    model.script(run("1", usage=USAGE), say("One.", usage=USAGE))
    with Session("s.ipynb") as session:
        assert session.ask("First.").usage.cost == pytest.approx(2 * DOLLARS)

    configure(f'{PRICED}[context]\ncurrency = "EUR"\ncurrency_rate = 0.5')
    model.on("turn", run("2", usage=USAGE))
    with Session("s.ipynb", max_cost=1.2 * DOLLARS) as session:
        assert status(session).cost == pytest.approx(DOLLARS)
        result = session.ask("Second.")
        assert (result.exit_reason, result.steps) == ("max_cost", 3)
        assert (status(session).cost, status(session).currency) == (
            pytest.approx(2.5 * DOLLARS),
            "EUR",
        )

    notebook = read_valid(session.path)
    turns = [ours(c)["turn_total"] for c in notebook.cells if "turn_total" in ours(c)]
    assert [(turn["usage"]["cost"], turn["currency"], turn["steps"]) for turn in turns] == [
        (pytest.approx(2 * DOLLARS), "USD", 2),
        (pytest.approx(1.5 * DOLLARS), "EUR", 3),
    ]
    assert ours(notebook)["usage"]["cost"] == pytest.approx(2.5 * DOLLARS)
    assert ours(notebook)["usage"]["input_tokens"] == 5000


def test_an_unknown_price_is_not_zero_and_cannot_be_a_budget(work, model):
    model.script(say("Hello."))
    done = cli("ask", "Hello?", "--json", "--session", "s.ipynb")
    assert json.loads(done.stdout)["usage"]["cost"] is None
    with Session("s.ipynb", max_cost=1) as session:
        assert status(session).cost is None
        with pytest.raises(ConfigError, match="price of `scripted`"):
            session.ask("Again?")
    assert len(model.requests) == 1


def test_a_well_known_model_needs_no_settings(work, model):
    model.script(say("Hello.", usage=USAGE))
    with Session("s.ipynb", model="gpt-4o", max_cost=1) as session:
        cost = session.ask("Hello?").usage.cost
        assert status(session).context_window == 128_000
    assert cost == pytest.approx((400 * 2.5 + 600 * 1.25 + 100 * 10) / 1e6)


def test_a_currency_needs_its_rate(work, configure):
    configure('[context]\ncurrency = "EUR"')
    with pytest.raises(ConfigError, match="set currency_rate"):
        Session("s.ipynb")
