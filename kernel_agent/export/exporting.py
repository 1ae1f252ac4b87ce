"""Export a session in the format asked for, to the path given or to the usual one."""

import asyncio
import os

from kernel_agent.errors import ConfigError, NotebookError
from kernel_agent.export import FORMATS, clean, formats, saving
from kernel_agent.export.clean import ExportResult
from kernel_agent.export.runner import ReplayConfig
from kernel_agent.notebook.files import free_name


async def export_from(
    config: ReplayConfig, to: str, output: str | os.PathLike[str] | None
) -> ExportResult:
    record, source = config.record, config.record.notebook
    if to not in FORMATS:
        raise ConfigError(f"There is no format `{to}`. The formats are: {', '.join(FORMATS)}.")
    if to == "clean":
        record.check()
        # A notebook in the working folder finds its data without changing folder.
        usual = record.workspace / f"{source.path.stem.removesuffix('-session')}-clean.ipynb"
        return await clean.export(
            config, saving.target(output or free_name(usual), source, ".ipynb")
        )
    path = saving.target(output or free_name(source.path.with_suffix(formats.SUFFIXES[to])), source)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        await asyncio.to_thread(formats.write, source, to, path)
    except OSError as error:
        raise NotebookError(f"Cannot write {path}: {error.strerror}. Pass another -o.") from None
    return ExportResult(str(path))
