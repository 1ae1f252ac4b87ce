"""Put a session's questions to the person in the editor."""

from collections.abc import Sequence
from typing import Literal

from acp import Client, schema

from kernel_agent.acp import content
from kernel_agent.events import Question

_Kind = Literal["allow_once", "allow_always", "reject_once"]
_APPROVALS: Sequence[tuple[str, str, _Kind]] = (
    ("allow", "Allow", "allow_once"),
    ("always", "Always allow", "allow_always"),
    ("deny", "Deny", "reject_once"),
)


async def ask(
    client: Client, session_id: str, call_id: str, question: Question, *, forms: bool
) -> str | None:
    """Ask through the client, and return the answer, or None if there is none.

    `forms` says whether the client can ask for free text.
    """
    if question.kind == "password":  # The protocol forbids forms for secrets.
        return None
    if question.kind == "input" and not question.choices:
        return await _ask_for_text(client, session_id, call_id, question) if forms else None
    options = _APPROVALS
    if question.kind == "input":
        choices: list[tuple[str, str, _Kind]] = [(c, c, "allow_once") for c in question.choices]
        options = [*choices, ("", "Don't answer", "reject_once")]
    shown = [content.item(content.text_block(content.fenced(question.text, "text")))]
    call = schema.ToolCallUpdate(
        tool_call_id=call_id,
        title=content.question_title(question.text),
        content=[*shown, *(content.cell_content(question.code) if question.code else ())],
    )
    offered = [schema.PermissionOption(option_id=i, name=n, kind=kind) for i, n, kind in options]
    reply = await client.request_permission(session_id=session_id, tool_call=call, options=offered)
    chosen = getattr(reply.outcome, "option_id", None)
    return next((name for name, _, _ in options if name and name == chosen), None)


async def _ask_for_text(
    client: Client, session_id: str, call_id: str, question: Question
) -> str | None:
    field = schema.ElicitationStringPropertySchema(type="string", title="Answer")
    form = schema.ElicitationSchema(
        type="object", properties={"answer": field}, required=["answer"]
    )
    mode = schema.ElicitationFormSessionMode(
        session_id=session_id, tool_call_id=call_id, requested_schema=form
    )
    reply = await client.create_elicitation(message=question.text, mode=mode)
    answer = (getattr(reply, "content", None) or {}).get("answer")
    return str(answer) if reply.action == "accept" and answer is not None else None
