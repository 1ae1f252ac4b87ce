"""Export a session in the format asked for, to the path given or to the usual one."""

import asyncio
import os
from dataclasses import replace
from pathlib import Path

from kernel_agent.errors import ConfigError, NotebookError
from kernel_agent.export import FORMATS, clean, formats, saving
from kernel_agent.export.clean import ExportResult
from kernel_agent.export.rewriting import Writer
from kernel_agent.export.runner import ReplayConfig
from kernel_agent.notebook import files
from kernel_agent.notebook.store import Notebook


async def export_from(
    config: ReplayConfig,
    to: str,
    output: str | os.PathLike[str] | None,
    writer: Writer | None = None,
) -> ExportResult:
    """With a `writer`, the model rewrites the clean notebook, which a report is made from too."""
    record, source = config.record, config.record.notebook
    if to not in FORMATS:
        raise ConfigError(f"There is no format `{to}`. The formats are: {', '.join(FORMATS)}.")
    if writer and to not in ("clean", "report"):
        raise ConfigError(f"--rewrite makes a clean notebook or a report, and not {to}.")
    # A notebook in the working folder finds its data without changing folder.
    usual = record.workspace / f"{source.path.stem.removesuffix('-session')}-clean.ipynb"
    if to == "clean":
        record.check()
        path = saving.target(output or files.free_name(usual), source, ".ipynb")
        notebook, result = await _clean(config, path, writer)
        saving.save(notebook)
        return result
    if to == "report":
        name = f"{source.path.stem.removesuffix('-session').removesuffix('-clean')}-report.html"
        folder = record.workspace if source.meta.replay is None else source.path.parent
        path = report_target(output or files.free_name(folder / name), source)
        if source.meta.replay is not None and not writer:
            return await _report_of_run(source, path)
        record.check()
        notebook, result = await _clean(config, files.free_name(usual), writer)
        notes = await asyncio.to_thread(write_report, notebook, path)
        return replace(result, output=str(path), notes=[*result.notes, *notes])
    suffix = formats.SUFFIXES[to]
    path = saving.target(output or files.free_name(source.path.with_suffix(suffix)), source)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        await asyncio.to_thread(formats.write, source, to, path)
    except OSError as error:
        raise NotebookError(f"Cannot write {path}: {error.strerror}. Pass another -o.") from None
    return ExportResult(str(path))


async def _clean(
    config: ReplayConfig, path: Path, writer: Writer | None
) -> tuple[Notebook, ExportResult]:
    notebook, result = await clean.build(config, path)
    if writer is None:
        return notebook, result
    from kernel_agent.export import rewritten

    return await rewritten.build(config, notebook, result, writer)


def report_target(path: str | os.PathLike[str], source: Notebook) -> Path:
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"A report is a web page, so {path} should end in .html.")
    return saving.target(path, source)


async def _report_of_run(run: Notebook, path: Path) -> ExportResult:
    """A saved run is shown as it is, since running it again would be another run."""
    notes = await asyncio.to_thread(write_report, run, path)
    about = run.meta.replay or {}
    if about.get("verdict") in ("ran", "repaired", "reproduced"):
        return ExportResult(str(path), notes=notes)
    return ExportResult(str(path), "unverified", str(about.get("reason", "")), notes=notes)


def write_report(notebook: Notebook, path: Path) -> list[str]:
    """Save the report of a clean export or a saved run. Returns notes on what it leaves out."""
    from kernel_agent.export.report import page

    text, notes = page.render(notebook)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        files.replace(path, text.encode(errors="replace"))
    except OSError as error:
        raise NotebookError(
            f"Cannot write {path}: {error.strerror}. Choose another place."
        ) from None
    return notes
