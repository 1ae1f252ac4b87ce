"""Replay and export, for a program to call."""

import asyncio
import os
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, Unpack

from kernel_agent.config import folders
from kernel_agent.config.load import Loaded, load
from kernel_agent.config.options import Options
from kernel_agent.errors import ConfigError
from kernel_agent.events import Emit, Notice
from kernel_agent.export import replay as replaying
from kernel_agent.export import saving
from kernel_agent.export.clean import ExportResult
from kernel_agent.export.exporting import export_from, report_target, write_report
from kernel_agent.export.later_runs import changes
from kernel_agent.export.parameters import inject
from kernel_agent.export.record import RecordedSession
from kernel_agent.export.replay import Destination, ReplayResult
from kernel_agent.export.rewriting import Writer
from kernel_agent.export.runner import ReplayConfig
from kernel_agent.features.export.replay_config import replay_config
from kernel_agent.notebook.files import free_name
from kernel_agent.notebook.store import Notebook

StrPath = str | os.PathLike[str]
T = TypeVar("T")


def _open(
    path: StrPath, cwd: StrPath | None, config: StrPath | None, emit: Emit | None, options: Options
) -> tuple[ReplayConfig, Loaded]:
    record = RecordedSession(
        Notebook(Path(path)), None if cwd is None else folders.working_folder(cwd)
    )
    folder = record.workspace if record.workspace.is_dir() else record.notebook.path.parent
    loaded, emit = load(folder, config, options), emit or (lambda event: None)
    for warning in loaded.warnings:
        emit(Notice(warning, "warning"))
    return replay_config(record, loaded.settings, emit), loaded


async def replay_async(
    path: StrPath,
    *,
    parameters: Mapping[str, Any] | None = None,
    output: StrPath | None = None,
    files: StrPath | None = None,
    compare: bool = True,
    repair: bool = False,
    against: StrPath | None = None,
    rewrite: bool = False,
    report: StrPath | None = None,
    allow_effects: bool = False,
    upload: Sequence[StrPath] = (),
    cwd: StrPath | None = None,
    config: StrPath | None = None,
    on_event: Emit | None = None,
    **options: Unpack[Options],
) -> ReplayResult:
    """Run a notebook again in a fresh kernel and a scratch copy of its folder.

    With `parameters`, `repair`, `against` or `rewrite`, it is a run on new data: it need not give
    the recorded outputs, and is saved as a new notebook. The files that it writes go to the folder
    `files`, by default one beside `output`. `against` is an earlier run, to say what has moved.
    `rewrite` has the model write typed conclusions again. `report` is a page to save the run as.
    """
    run_config, loaded = _open(path, cwd, config, on_event, options)
    record, source = run_config.record, run_config.record.notebook
    record.check()
    uploads = [Path(each).expanduser() for each in upload]
    if uploads and not run_config.settings.gateway.url:
        raise ConfigError("--upload is for a kernel on a gateway. A local one sees your files.")
    if parameters:
        cells = [cell.copy() for cell in source.cells]
        inject(cells, parameters)
        for cell in cells:
            if (was := source.get(cell.id)) and was.source != cell.source:
                cell.note(digest=None)  # Setting a parameter is no edit by a person.
        record = RecordedSession(saving.variant(source, cells), record.workspace)
    run_config = replace(run_config, record=record, allow_effects=allow_effects, uploads=uploads)
    compare = compare and not (parameters or repair or against or rewrite)
    last = None if against is None else Notebook(Path(against).expanduser())
    if last is not None:
        changes.check(last, record)
    page = None if report is None else report_target(report, source)
    if output is None and (page or not compare):
        output = free_name(source.path.with_name(f"{source.path.stem}-run.ipynb"))
    target = None if output is None else saving.target(output, source, ".ipynb")
    folder = target and target.with_name(f"{target.stem}_files")
    if last is not None and target == last.path:
        raise ConfigError(f"{output} is the earlier run, which would be lost. Pass another -o.")
    meta = {"parameters": {k: str(v)[:60] for k, v in parameters.items()}} if parameters else {}
    folder = folder if files is None else Path(files).expanduser()
    destination = Destination(target, folder, meta, last)
    if compare and destination.is_in_place(record):
        raise ConfigError(
            "A comparing run starts from the files as they once were, so its results must not "
            "replace yours. Add --no-compare, or pass another folder to --files."
        )
    async with _writer(run_config, is_wanted=rewrite) as writer:
        destination = replace(destination, writer=writer)
        if repair:
            from kernel_agent.api.repair import run_repairing

            result = await run_repairing(run_config, loaded, destination)
        else:
            result = await replaying.run(run_config, destination, compare=compare)
    if page is None or target is None:
        return result
    notes = await asyncio.to_thread(write_report, Notebook(target), page)
    return replace(result, report=str(page), notes=[*result.notes, *notes])


def _writer(config: ReplayConfig, *, is_wanted: bool) -> AbstractAsyncContextManager[Writer | None]:
    if not is_wanted:
        return nullcontext()
    from kernel_agent.api.writing import open_writer

    return open_writer(config.settings, config.emit)


async def export_async(
    path: StrPath,
    *,
    to: str = "clean",
    output: StrPath | None = None,
    rewrite: bool = False,
    allow_effects: bool = False,
    cwd: StrPath | None = None,
    config: StrPath | None = None,
    on_event: Emit | None = None,
    **options: Unpack[Options],
) -> ExportResult:
    """Export as `clean`, `report`, `html`, `markdown` or `script`.

    The first two run the cells, to verify them. With `rewrite`, the model rewrites those cells.
    """
    run_config, _ = _open(path, cwd, config, on_event, options)
    run_config = replace(run_config, allow_effects=allow_effects)
    async with _writer(run_config, is_wanted=rewrite) as writer:
        return await export_from(run_config, to, output, writer)


def replay(path: StrPath, **keywords: Any) -> ReplayResult:
    """`replay_async`, for a script or a notebook."""
    return _wait(replay_async(path, **keywords))


def export_notebook(path: StrPath, **keywords: Any) -> ExportResult:
    """`export_async`, for a script or a notebook."""
    return _wait(export_async(path, **keywords))


def _wait(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on its own thread, so that this also works inside a running loop."""
    with ThreadPoolExecutor(1) as pool, closing(asyncio.new_event_loop()) as loop:
        task = loop.create_task(work)
        try:
            return pool.submit(loop.run_until_complete, task).result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            pool.shutdown()
            raise
