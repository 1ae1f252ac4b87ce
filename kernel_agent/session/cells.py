"""Run one cell and record it: on disk before it runs, with its outputs right after."""

import asyncio
import logging
import time
from typing import Any, Literal

from kernel_agent.context import views
from kernel_agent.errors import KernelAgentError
from kernel_agent.events import (
    CellFinished,
    CellOutput,
    CellResult,
    CellStarted,
    CellStatus,
    Notice,
    Output,
)
from kernel_agent.kernels.calls import basic_watchers, set_execution_count
from kernel_agent.kernels.execution import Execution
from kernel_agent.limits import check_message
from kernel_agent.notebook import setup
from kernel_agent.notebook.cells import FAILS_TAG, Cell, cell_numbers
from kernel_agent.notebook.outputs import Collector, stream
from kernel_agent.runtime.bridge import fingerprint
from kernel_agent.session import transcript
from kernel_agent.session.deferred import Deferred
from kernel_agent.session.hooks import CellRun
from kernel_agent.session.state import SessionState
from kernel_agent.text import well_formed

log = logging.getLogger(__name__)

_GATEWAY_STREAM = 900_000
"""Characters that a cell may print through a gateway, whose rate limit is 1 MB a second."""
_NOTES_CHARACTERS = 1_000
"""Characters of the model's view that are kept free for notes."""


async def run_cell(state: SessionState, run: CellRun, deferred: Deferred | None = None) -> None:
    """Run a cell unless a hook refuses it, and record the result in `run` and the notebook.

    Without `deferred`, the record is complete when this returns.
    """
    if deferred is not None:
        await deferred.finish()
    state.emit(CellStarted(run.cell.id, run.cell.source, run.author))
    if run.invalid is not None:
        run.status, run.notes = CellStatus.INVALID, [f"Nothing ran. {run.invalid}"]
        return _record(state, run)
    state.check_size()
    if await state.ready():
        run.notes.append("This ran in a new kernel.")
    for hook in state.hooks:
        if refusal := await hook.before_cell(run):
            run.status, run.notes = CellStatus.REFUSED, [f"Refused, and not run. {refusal}"]
            return _record(state, run)

    cell, limits = run.cell, state.settings.limits
    await _number(state, cell)
    collector = Collector(limits, state.secrets, lambda out: state.emit(CellOutput(cell.id, out)))
    run.collector = collector
    execution = _execution(state, run, collector)
    cell.note(status=CellStatus.RUNNING.value, started=transcript.now())
    state.notebook.changed(cell)
    try:
        state.save()
    except KernelAgentError:
        cell.note(status=CellStatus.PENDING.value, started=None)
        raise
    started = time.monotonic()
    try:
        await state.kernel.execute(execution)
    finally:
        cell.note(seconds=round(time.monotonic() - started, 3))
        _collect_results(state, run, execution, collector)
        try:
            for hook in state.hooks:
                await hook.after_cell(run)
            for work in run.deferred if deferred is None else ():
                await work()
        finally:
            if deferred is not None:
                deferred.start(run.deferred)
            _record(state, run)


async def run_own_cell(
    state: SessionState,
    code: str,
    timeout: float | None = None,
    author: Literal["agent", "person"] = "person",
) -> CellResult:
    """Add a cell outside any turn, and run it. The mode binds it only if it is the agent's."""
    check_message(len(code), "The cell")
    await transcript.begin(state)
    cell = state.notebook.append(Cell.code(state.secrets.mask(code), status="pending"))
    run = CellRun(cell, well_formed(code), timeout or state.settings.kernel.cell_timeout, author)
    try:
        await run_cell(state, run)
    except asyncio.CancelledError:
        if run.result is None:
            raise
    finally:
        transcript.close_unfinished(state, "it was stopped first")
        state.flush()
    assert run.result is not None
    return run.result


async def _number(state: SessionState, cell: Cell) -> None:
    """Have our kernel count a cell as messages do, also after a restart or a refused cell."""
    last, state.last_numbered = state.last_numbered, cell
    cells = state.notebook.cells
    earlier = (cells[place] for place in reversed(range(state.notebook.place(cell))))
    previous = next((each for each in earlier if each.kind != "markdown"), None)
    if not state.kernel.link.owned or (last is not None and previous is last):
        return
    number = cell_numbers(cells).get(cell.id, 0)
    # The count never goes back, since IPython's history would refuse a number twice.
    if number > 1 + ((last and last.data.get("execution_count")) or 0):
        await state.kernel.call(set_execution_count, count=number)


def _execution(state: SessionState, run: CellRun, collector: Collector) -> Execution:
    limits = state.settings.limits
    max_stream = limits.stored_text
    if state.kernel.link.remote:
        max_stream = min(max_stream, _GATEWAY_STREAM)
    clipping = {
        "stream": max_stream,
        "item": limits.stored_item,
        "display": limits.stored_displays,
    }
    watch = basic_watchers(clipping) | run.watch

    async def on_call(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        return await _answer(state, run, name, arguments)

    async def on_timeout() -> bool:
        return any([await hook.on_timeout(run) for hook in state.hooks])

    options = {"id": run.cell.id, "digest": run.cell.source_digest, "watch": watch}
    return Execution(run.code, run.timeout, options, collector.add, on_call, on_timeout)


async def _answer(
    state: SessionState, run: CellRun, name: str, arguments: dict[str, Any]
) -> dict[str, Any]:
    """Answer a call that the cell makes to the host, and record the reply for re-runs."""
    calls = (hook.host_calls().get(name) for hook in state.hooks)
    call = next(filter(None, calls), None)
    if call is None:
        return {"error": f"rt.{name} is not available in this session."}
    answer: dict[str, Any]
    try:
        answer = {"result": await call.handle(run, **arguments)}
    except Exception as error:  # It is the cell's to handle, or the model's to read.
        log.debug("rt.%s failed", name, exc_info=True)
        answer = {"error": state.secrets.mask(str(error)), "type": type(error).__name__}
    if call.recorded:
        reply = {"call": name, "key": fingerprint(arguments), **state.secrets.mask_json(answer)}
        run.cell.note(replies=[*(run.cell.meta.replies or ()), reply])
    return answer


def _collect_results(
    state: SessionState, run: CellRun, execution: Execution, collector: Collector
) -> None:
    """Move what the kernel sent into the cell."""
    cell, reply = run.cell, execution.reply
    run.status, run.report = execution.status, execution.report
    run.kernel_lost = execution.lost is not None
    for page in reply.get("payload", ()):
        if page.get("source") == "page":  # The answer to `name?`.
            collector.add("display_data", page)
    if reply.get("status") == "error" and not collector.has_error and "ename" in reply:
        collector.add("error", reply)  # A gateway's rate limit drops even errors.
    cell.set_outputs(collector.finish())
    if isinstance(count := reply.get("execution_count"), int) and count >= 0:
        cell.data["execution_count"] = count
    _update_displays(state, run, collector)
    if (cwd := run.report.get("cwd", state.kernel_cwd)) != state.kernel_cwd:
        state.kernel_cwd = cwd
        cell.note(cwd=cwd if state.kernel.link.remote else setup.relative(cwd, state.notebook.path))
    run.text = views.render(cell, max(400, state.settings.limits.shown_text - _NOTES_CHARACTERS))
    run.notes += _explain(run, execution)
    _report_failures(state, run)


def _report_failures(state: SessionState, run: CellRun) -> None:
    """Tell the user and the model which of the kernel's watchers failed."""
    for failure in run.report.get("failures", ()):
        log.warning("A failure in the runtime:\n%s", state.secrets.mask(failure["traceback"]))
        run.notes.append(failure["text"])
        state.emit(Notice(state.secrets.mask(failure["text"]), "warning"))
        if failure["is_guard"] and run.status in (CellStatus.OK, CellStatus.ERROR):
            # A re-run has no guard, so it must skip this cell as it skips any refused one.
            run.status = CellStatus.REFUSED


def _update_displays(state: SessionState, run: CellRun, collector: Collector) -> None:
    """Apply the cell's updates to earlier displays, and remember where its own displays are."""
    for display_id, update in collector.updates.items():
        for cell, place in state.displays.get(display_id, ()):
            if state.notebook.get(cell.id) is cell and place < len(cell.outputs):
                outputs = list(cell.outputs)
                outputs[place] = outputs[place] | update
                views.keep_view(cell, outputs)
                state.notebook.changed(cell)
    places = {id(output): place for place, output in enumerate(run.cell.outputs)}
    for display_id, output in collector.displays:
        state.displays.setdefault(display_id, []).append((run.cell, places[id(output)]))


def _explain(run: CellRun, execution: Execution) -> list[str]:
    """Notes for the model on a cell that did not end in the usual way."""
    notes = []
    if run.status is CellStatus.TIMEOUT:
        notes.append(f"Timed out after {run.timeout:g} s, and interrupted. timeout_s allows more.")
    elif run.status is CellStatus.INTERRUPTED:
        notes.append("Interrupted before it finished, because the turn was stopped.")
    elif run.status is CellStatus.UNKNOWN:
        notes.append(
            "The kernel did not report this cell's end, so its outcome is unknown and it may "
            "still be running. Check before you repeat it."
        )
    elif run.status is CellStatus.SKIPPED:
        notes.append("This cell did not run.")
    if execution.lost:
        notes.append(f"The kernel died: {execution.lost}. All variables and imports are gone.")
    elif run.status is CellStatus.TIMEOUT:  # After an interrupt, the kernel may be shut down.
        notes.append("Variables are kept.")
    if execution.gap:
        notes.append("The connection dropped meanwhile, so output may be missing.")
    return notes


def _record(state: SessionState, run: CellRun) -> None:
    """Store the cell's status and the model's view of it, save, and announce the result."""
    cell, limit = run.cell, state.settings.limits.shown_text
    notes = views.clip("\n".join(f"[{note}]" for note in run.notes), limit // 2)
    text = views.clip(run.text, limit - len(notes) - 1, cell.id)
    view = state.secrets.mask("\n".join(filter(None, (text, notes)))) or "(no output)"
    if run.status in (CellStatus.OK, CellStatus.ERROR):
        cell.note(status=run.status.value)
        if run.status is CellStatus.ERROR:
            cell.tag(FAILS_TAG)
    else:
        explained: list[Output] = [stream(f"{state.secrets.mask(notes)}\n")]
        cell.set_outputs(cell.outputs + explained)
        cell.retire(run.status)
    views.fix(cell, view)
    state.notebook.changed(cell)
    if cell.meta.replies is not None:
        setup.record_replies(state.notebook)
    seconds = cell.meta.seconds or 0.0
    run.result = CellResult(
        cell.id, run.status, cell.outputs, view, seconds, run.changes, run.diffs, cell.warnings
    )
    try:
        state.save()
    finally:
        state.emit(CellFinished(run.result))
