from tests.scripted import run, say
from tests.support import cells, ours


def test_an_answer_ends_the_turn_without_another_request(session, model):
    model.script(
        run('rate = 19 / 104\nrt.answer(f"Up {rate:.1%}.")', "print('never')"), say("Bye.")
    )
    events = []
    session.subscribe(events.append)
    result = session.ask("Growth?")

    assert (result.output, result.exit_reason, result.steps) == ("Up 18.3%.", "answered", 1)
    assert [event.text for event in events if event.type == "text_delta"] == ["Up 18.3%."]
    [call, skipped], [said] = cells(session.path), cells(session.path, "assistant")
    assert call.outputs == [] and ours(skipped)["status"] == "skipped"
    assert (ours(said)["answer_of"], ours(said)["answer"]) == (call.id, "Up 18.3%.")

    session.ask("Thanks.")
    roles = [message["role"] for message in model.requests[-1].messages]
    assert roles[-5:] == ["assistant", "tool", "tool", "assistant", "user"]
