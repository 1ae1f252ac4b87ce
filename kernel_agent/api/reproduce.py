"""Replay and export, for a program to call."""

import asyncio
import os
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, Unpack

from kernel_agent.config import folders
from kernel_agent.config.load import Loaded, load
from kernel_agent.config.options import Options
from kernel_agent.config.settings import Settings
from kernel_agent.errors import ConfigError, NotebookError
from kernel_agent.events import Emit, Notice
from kernel_agent.export import clean, formats, saving
from kernel_agent.export import replay as replaying
from kernel_agent.export.clean import ExportResult
from kernel_agent.export.parameters import inject
from kernel_agent.export.record import RecordedSession
from kernel_agent.export.replay import Destination, ReplayResult
from kernel_agent.export.runner import ReplayConfig
from kernel_agent.features.provenance import FORMATS
from kernel_agent.features.sandbox import hook as sandboxing
from kernel_agent.kernels.link import Launch
from kernel_agent.notebook.files import free_name
from kernel_agent.notebook.store import Notebook

StrPath = str | os.PathLike[str]
T = TypeVar("T")


def replay_config(path: Path, workspace: Path, settings: Settings, emit: Emit) -> ReplayConfig:
    return _bench(RecordedSession(Notebook(path), workspace), settings, emit)


def _bench(record: RecordedSession, settings: Settings, emit: Emit) -> ReplayConfig:
    def confine(launch: Launch, scratch: Path) -> Launch:
        return sandboxing.wrap(launch, settings.safety, scratch, record.workspace)

    return ReplayConfig(record, settings, confine, emit)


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
    return _bench(record, loaded.settings, emit), loaded


async def replay_async(
    path: StrPath,
    *,
    parameters: Mapping[str, Any] | None = None,
    output: StrPath | None = None,
    files: StrPath | None = None,
    compare: bool = True,
    repair: bool = False,
    allow_effects: bool = False,
    upload: Sequence[StrPath] = (),
    cwd: StrPath | None = None,
    config: StrPath | None = None,
    on_event: Emit | None = None,
    **options: Unpack[Options],
) -> ReplayResult:
    """Run a notebook again in a fresh kernel and a scratch copy of its folder.

    With `parameters` or `repair` the run is not compared, and is saved as a new notebook. The
    files that it writes go to the folder `files`, by default one beside `output`.
    """
    bench, loaded = _open(path, cwd, config, on_event, options)
    record, source = bench.record, bench.record.notebook
    record.check()
    uploads = [Path(each).expanduser() for each in upload]
    if uploads and not bench.settings.gateway.url:
        raise ConfigError("--upload is for a kernel on a gateway. A local one sees your files.")
    if parameters:
        cells = [cell.copy() for cell in source.cells]
        inject(cells, parameters)
        record = RecordedSession(saving.variant(source, cells), record.workspace)
    bench = replace(bench, record=record, allow_effects=allow_effects, uploads=uploads)
    compare = compare and not parameters and not repair
    if output is None and not compare:
        output = free_name(source.path.with_name(f"{source.path.stem}-run.ipynb"))
    target = None if output is None else saving.target(output, source, ".ipynb")
    folder = target and target.with_name(f"{target.stem}_files")
    destination = Destination(target, folder if files is None else Path(files).expanduser())
    if compare and destination.is_in_place(record):
        raise ConfigError(
            "A comparing run starts from the files as they once were, so its results must not "
            "replace yours. Add --no-compare, or pass another folder to --files."
        )
    if repair:
        from kernel_agent.api.repair import run_repairing

        return await run_repairing(bench, loaded, destination)
    return await replaying.run(bench, destination, compare=compare)


async def export_async(
    path: StrPath,
    *,
    to: str = "clean",
    output: StrPath | None = None,
    allow_effects: bool = False,
    cwd: StrPath | None = None,
    config: StrPath | None = None,
    on_event: Emit | None = None,
    **options: Unpack[Options],
) -> ExportResult:
    """Export as `clean`, `html`, `markdown` or `script`. Only the first runs anything."""
    bench, _ = _open(path, cwd, config, on_event, options)
    return await export_from(replace(bench, allow_effects=allow_effects), to, output)


async def export_from(bench: ReplayConfig, to: str, output: StrPath | None) -> ExportResult:
    record, source = bench.record, bench.record.notebook
    if to not in FORMATS:
        raise ConfigError(f"There is no format `{to}`. The formats are: {', '.join(FORMATS)}.")
    if to == "clean":
        record.check()
        # In the working folder it finds its data with no help.
        usual = record.workspace / f"{source.path.stem.removesuffix('-session')}-clean.ipynb"
        return await clean.export(
            bench, saving.target(output or free_name(usual), source, ".ipynb")
        )
    path = saving.target(output or free_name(source.path.with_suffix(formats.SUFFIXES[to])), source)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        await asyncio.to_thread(formats.write, source, to, path)
    except OSError as error:
        raise NotebookError(f"Cannot write {path}: {error.strerror}. Pass another -o.") from None
    return ExportResult(str(path))


def replay(path: StrPath, **keywords: Any) -> ReplayResult:
    """`replay_async`, for a script or a notebook."""
    return _wait(replay_async(path, **keywords))


def export_notebook(path: StrPath, **keywords: Any) -> ExportResult:
    """`export_async`, for a script or a notebook."""
    return _wait(export_async(path, **keywords))


def _wait(work: Coroutine[Any, Any, T]) -> T:
    """On a thread of its own, so that it also works inside a running loop."""
    with ThreadPoolExecutor(1) as pool, closing(asyncio.new_event_loop()) as loop:
        task = loop.create_task(work)
        try:
            return pool.submit(loop.run_until_complete, task).result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            pool.shutdown()
            raise
