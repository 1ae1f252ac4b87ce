from kernel_agent import Session
from tests.features.compaction.test_compaction import chatter, playing, sent, status
from tests.scripted import fail, run, say
from tests.scripted.provider import Provider, verdict
from tests.support import cells, ours, read_valid


def test_the_judge_is_asked_only_when_it_matters_and_its_verdict_decides(work, model):
    steps = [*chatter(2), say("One."), *chatter(20, 4000, start=2), say("Two."), say("Three.")]
    provider = Provider(model, 128_000, playing(*steps), judge=verdict("60_plus", "low"))
    with Session("s.ipynb") as session:
        session.ask("First.")
        session.ask("Second.")
        assert not sent(model, "judge")
        assert status(session).last_decision == ""
        session.ask("Third, and much more to come.")
        decision = status(session).last_decision

    (judged,) = sent(model, "judge")
    assert judged.raw.startswith(model.requests[-2].raw[:-2])
    assert "Third, and much more to come." in judged.last
    assert provider.cached_share("judge") > 0.9
    assert provider.cached_share("summary") > 0.9
    assert len(model.requests[-1].raw) < len(judged.raw) / 4
    assert model.requests[-1].last.endswith("Third, and much more to come.")
    assert decision.startswith("Compacted")
    assert decision.endswith("60 or more calls expected, need for history low.")
    recorded = ours(read_valid(session.path))
    assert recorded["decision"] == decision
    assert recorded["judge"]["remaining_calls_bucket"] == "60_plus"


def test_no_other_verdict_loses_history_and_a_vain_judge_is_rested(work, model):
    answers = [
        verdict("60_plus", "exact"),
        verdict("0_10", "high"),
        verdict("many", "low"),
        say("{'remaining_calls_bucket': 60"),
        run("print('judge')"),
        fail(400, "No."),
    ]
    provider = Provider(model, 128_000, say("Yes."), judge=playing(*answers, *answers))
    model.script(*chatter(12, 4000))
    with Session("s.ipynb") as session:
        session.ask("Work through the parts.")
        for asked in range(1, len(answers) + 1):
            session._session._state.notebook.note(judge=None)  # Forget what it has cost so far.
            session.ask("More?")
            assert len(sent(model, "judge")) == asked
            assert status(session).last_decision.startswith("Kept the history")
        for _ in range(6):
            session.ask("More?")

    assert len(provider.usage["judge"]) <= len(answers) + 1
    assert not sent(model, "summary")
    assert "part 0 word" in model.requests[-1].text
    assert len(cells(session.path)) == 12
