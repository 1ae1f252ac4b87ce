"""Write prompts and replies into the notebook."""

import json
import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from kernel_agent import limits
from kernel_agent.context import views
from kernel_agent.context.history import reply_digest
from kernel_agent.events import CellStatus, ReplyFinished, TextDelta
from kernel_agent.messages import TOOL_NAME, Image, Reply, ToolCall, Usage
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.session.hooks import Answer, CellRun
from kernel_agent.session.state import SessionState
from kernel_agent.text import well_formed

_UNKNOWN = (
    "[The session was cut off while this cell ran, so its outcome is unknown. It may have done "
    "some or all of its work. Check before you repeat it.]"
)


def note_effects(cell: Cell, effects: Mapping[str, list[str]], mask: Callable[[str], str]) -> None:
    """Store the record of a cell's effects, masked and within its limit."""
    kept = {key: names[: limits.EFFECT_ENTRIES] for key, names in effects.items()}
    for key, names in kept.items():
        joined = "\n".join(names)  # One search is far quicker than thousands.
        if mask(well_formed(joined)) != joined:
            kept[key] = [mask(well_formed(name)) for name in names]
    cell.note(effects=kept)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


async def begin(state: SessionState) -> None:
    """Get ready to add to the notebook, which a person may have edited since we last did."""
    state.notebook.refresh()
    state.check_size()
    close_unfinished(state, "the session was cut off first")
    await state.ready()
    if state.notebook.meta.id is None:
        state.notebook.note(id=uuid.uuid4().hex)


def add_prompt(state: SessionState, text: str, images: Sequence[Image] = ()) -> Cell:
    cell = Cell.prose(Role.USER, state.secrets.mask(text), images, time=now())
    state.notebook.append(cell)
    state.save()
    return cell


def add_reply(state: SessionState, reply: Reply) -> tuple[Cell, list[CellRun]]:
    """Add the reply's text and all its calls. Returns its first cell, and what to run."""
    message, mask = reply.message, state.secrets.mask
    runs = [_as_run(state, call) for call in message.calls]
    cells = [run.cell for run in runs]
    if message.text.strip() or not cells:
        cells.insert(0, Cell.prose(Role.ASSISTANT, mask(message.text)))
    head, endpoint = cells[0], state.models.endpoint()
    head.note(
        model=f"{endpoint.provider}/{endpoint.model}".rstrip("/"),
        usage={name: count for name, count in asdict(reply.usage).items() if count},
        estimated=reply.estimated or None,
        reasoning=well_formed(mask(message.reasoning)) or None,
        native=state.secrets.mask_json(dict(message.native)) or None,
        reply_digest=reply_digest(cells) if message.native or message.reasoning else None,
    )
    for cell in cells:
        cell.note(reply=head.id)
        state.notebook.append(cell)
    if not runs:
        state.save()  # Otherwise the first cell's start does.
    return head, runs


def add_answer(state: SessionState, call: Cell, answer: Answer) -> None:
    """Add a cell's answer as a reply of its own, and announce it as if the model had sent it."""
    cell = Cell.prose(Role.ASSISTANT, answer.markdown, answer=answer.text, answer_of=call.id)
    cell.note(reply=cell.id)
    state.notebook.append(cell)
    state.save()
    state.emit(TextDelta(answer.markdown))
    state.emit(ReplyFinished(answer.markdown, cell.id, Usage()))


def _as_run(state: SessionState, call: ToolCall) -> CellRun:
    """Make a cell for a call. A malformed call gets a cell too, marked as invalid."""
    timeout = state.settings.kernel.cell_timeout
    meta: dict[str, Any] = {"call_id": well_formed(call.id), "status": CellStatus.PENDING.value}
    try:
        code, asked = parse_call(call)
    except ValueError as error:
        cell = Cell.code(
            state.secrets.mask(call.arguments), Role.CALL, tool=well_formed(call.name), **meta
        )
        return CellRun(cell, "", timeout, invalid=str(error))
    cell = Cell.code(state.secrets.mask(code), Role.CALL, **meta)
    cell.note(timeout_s=asked)
    return CellRun(cell, well_formed(code), asked or timeout)


def parse_call(call: ToolCall) -> tuple[str, float | None]:
    """The call's code and time limit. Raises ValueError with a message for the model."""
    if call.name.removeprefix("functions.") != TOOL_NAME:
        raise ValueError(f"There is no tool `{call.name}`. The only tool is {TOOL_NAME}(code).")
    shape = 'Send a JSON object such as {"code": "print(1)"}.'
    try:
        arguments = json.loads(call.arguments, strict=False)
        if isinstance(arguments, str):  # Some servers encode the arguments twice.
            arguments = json.loads(arguments, strict=False)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The arguments are not valid JSON ({error}). {shape}") from None
    code = arguments.get("code") if isinstance(arguments, dict) else None
    if not isinstance(code, str) or not code.strip():
        raise ValueError(f"`code` must be a string of Python. {shape}")
    asked = arguments.get("timeout_s")
    if not asked:
        return code, None
    try:
        seconds = asked if type(asked) is int else float(asked)
        if 0 < float(seconds) < math.inf:
            return code, seconds
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError("`timeout_s` must be a positive number of seconds.")


def close_unfinished(state: SessionState, why: str) -> None:
    """Give every call a result, since a provider rejects a history in which one has none."""
    for cell in state.notebook.cells:
        if cell.meta.status in (CellStatus.PENDING, CellStatus.RUNNING):
            started = cell.status is CellStatus.RUNNING
            unrunnable = CellStatus.INVALID if cell.meta.tool is not None else CellStatus.SKIPPED
            cell.retire(CellStatus.UNKNOWN if started else unrunnable)
            views.fix(cell, _UNKNOWN if started else f"[This cell did not run: {why}.]")
            state.notebook.changed(cell)
