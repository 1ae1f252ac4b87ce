from kernel_agent import Session
from tests.scripted import run, say
from tests.support import cells

READ = "reads += 1\nprint(open('notes.txt').read())"


def test_a_repeated_output_is_a_reference_while_its_original_is_in_view(work, model):
    notes = work / "notes.txt"
    notes.write_text("An important line.\n" * 100)
    edit = "_ = open('notes.txt', 'a').write('One more.')"
    model.script(run("reads = 0"), run(READ), run(READ), run(edit), run(READ), run(READ, READ))
    model.on("turn", say("Done."))
    model.on("summary", say("We read the notes."))
    with Session("s.ipynb", max_steps=6) as session:
        session.ask("Read the notes, again and again.")
        first, second = cells(session.path)[1:3]
        assert "important" not in model.requests[3].last
        assert first.id in model.requests[3].last
        assert second.outputs == first.outputs
        assert "One more." in model.requests[5].last

        # The two cells that are kept refer to one that is not.
        session.command("/compact")
        session.ask("Go on.")
        after = model.requests[-1].text
        assert after.count("One more.") == 1
        assert f"earlier cell {cells(session.path)[-2].id}" in after
        assert session.run("reads").text == "5"

    model.script(run("print(open('notes.txt').read())"))
    with Session("s.ipynb") as session:
        session.ask("Once more.")
    assert "exactly that of the earlier cell" in model.requests[-1].last


def test_outputs_that_differ_only_where_they_are_clipped_are_no_repeats(session, model):
    model.script(*(run(f"print('a ' * 20_000, {n}, 'b ' * 20_000)") for n in (1, 2)), say("Done."))
    session.ask("Print.")
    assert model.requests[-1].last.startswith("a a a")
