"""Run cells in a fresh kernel and a scratch copy of the working folder."""

import asyncio
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, Self

from kernel_agent.config.secrets import Secrets
from kernel_agent.config.settings import Settings
from kernel_agent.events import CellStatus, Emit, Output, Progress
from kernel_agent.export import external_effects, record
from kernel_agent.export.dataflow import OUT
from kernel_agent.export.initial_files import EarlierContents, InitialFiles
from kernel_agent.export.record import RecordedSession
from kernel_agent.export.replies import Replies
from kernel_agent.kernels import calls, environments, open_kernel, transfer
from kernel_agent.kernels.calls import Watcher
from kernel_agent.kernels.execution import Execution
from kernel_agent.kernels.kernel import Kernel
from kernel_agent.kernels.link import Launch
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.notebook.outputs import Collector
from kernel_agent.runtime.replay.scratch_copy import ScratchCopy
from kernel_agent.runtime.stamps import digest

_GATEWAY_STREAM = 900_000
_LOOKS_UP = re.compile(r"\.\.[/\\'\"]|\.parents?\b|dirname|pardir|(cd|ls) \.\.")


@dataclass(frozen=True)
class ReplayConfig:
    """What every run of one notebook shares."""

    record: RecordedSession
    settings: Settings
    confine: Callable[[Launch, Path], Launch]
    """Puts a kernel in the sandbox, given the folder that it may write."""
    earlier_contents: EarlierContents
    emit: Emit
    allow_effects: bool = False
    uploads: Sequence[Path] = ()

    def kernel_settings(self) -> Settings:
        """A new kernel in the project's environment, which the scratch copy does not hold."""
        kernel, gateway = self.settings.kernel, self.settings.gateway
        python = environments.find(self.record.workspace, kernel.python).python
        kernel = kernel.model_copy(update={"existing": None, "python": str(python)})
        gateway = gateway.model_copy(update={"kernel_id": None})
        return self.settings.model_copy(update={"kernel": kernel, "gateway": gateway})


@dataclass
class CellOutcome:
    """What came of one cell."""

    cell: Cell
    status: CellStatus = CellStatus.SKIPPED
    outputs: list[Output] = field(default_factory=list)
    count: int | None = None
    held: str = ""
    """The effect that was not repeated, as a clause."""
    met: dict[str, Any] = field(default_factory=dict)
    """The report of `runtime.rehearsal`."""

    @property
    def error(self) -> str:
        errors = (o for o in self.outputs if o["output_type"] == "error")
        told = next((f"{o['ename']}: {o['evalue']}" for o in errors), self.status.value)
        return "" if self.status is CellStatus.OK else told


class ReplayRunner:
    """`folder` is where the notebook will be kept. Unset, the cells start in the working folder."""

    def __init__(
        self, bench: ReplayConfig, beginning: InitialFiles, folder: Path | None = None
    ) -> None:
        self.bench, self.beginning = bench, beginning
        self.remote = bool(bench.settings.gateway.url)
        self._folder = None if self.remote else folder
        self.ran: dict[str, CellOutcome] = {}
        self.packages: dict[str, str] = {}
        self.changes: dict[str, str | None] = {}
        """After `finish`: the hash of each file written, and None for each deleted."""
        self.originals: dict[str, str | None] = {}
        """After `finish` on a gateway: the hashes of the originals of the files met."""
        self._secrets = Secrets(bench.settings)
        self._displays: dict[str, list[Output]] = {}
        self._kernel: Kernel | None = None
        self._place: list[str] = []
        self._code = "\n".join(cell.source for cell in bench.record.code)

    async def __aenter__(self) -> Self:
        top = Path(tempfile.mkdtemp(prefix="replay-")).resolve()
        self.mirror = ScratchCopy(self.bench.record.workspace, top)
        building = asyncio.ensure_future(asyncio.to_thread(self._build))
        try:
            await asyncio.shield(building)
        except BaseException:
            await asyncio.gather(building, return_exceptions=True)
            self.mirror.remove()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._kernel is not None:
                await self._kernel.close()
        finally:
            self.mirror.remove()

    def _build(self) -> None:
        mirror, folder = self.mirror, self._folder
        if self.remote:
            return mirror.root.mkdir(parents=True)
        above = bool(_LOOKS_UP.search(self._code))
        if folder and not folder.is_relative_to(mirror.workspace):
            mirror.twin(folder).mkdir(parents=True)
        mirror.build(self.bench.settings.replay.copy_bytes, self.beginning.needed, neighbours=above)
        self.beginning.apply(mirror)
        if folder:
            mirror.own(folder)
            mirror.twin(folder).mkdir(parents=True, exist_ok=True)
        return mirror.mark()

    async def use(self, kernel: Kernel) -> None:
        """Move a kernel into the scratch copy, and fence it in."""
        await kernel.ready()
        self._kernel, bench = kernel, self.bench
        self._place = [str(self.mirror.workspace), str(self.mirror.top)]
        if self.remote:
            self._place = await kernel.call(
                calls.build_scratch_copy,
                budget=bench.settings.replay.copy_bytes,
                needed=self.beginning.needed,
                absent=[name for name, was in self.beginning.files.items() if was is None],
                neighbours=bool(_LOOKS_UP.search(self._code)),
            )
        await kernel.call(
            calls.enter_scratch_copy,
            workspace=self._place[0],
            top=self._place[1],
            start=str(self.mirror.twin(self._folder)) if self._folder else None,
            allow=bench.allow_effects,
            sql_only_reads=external_effects.only_reads_rows(bench.record.code),
        )
        for source in bench.uploads if self.remote else ():
            await transfer.upload(kernel, source)
        if self.remote:
            await kernel.call(calls.mark_scratch_copy)

    async def _fresh_kernel(self) -> Kernel:
        bench, mirror = self.bench, self.mirror
        if self._kernel is not None:
            await self._kernel.close()
        self._kernel = open_kernel(
            bench.kernel_settings(),
            mirror.root,
            self._secrets.kernel_environment(),
            bench.emit,
            lambda launch: bench.confine(launch, mirror.top),
        )
        await self.use(self._kernel)
        return self._kernel

    async def play(
        self,
        cells: Sequence[Cell],
        *,
        as_session: bool = False,
        stop: Callable[[CellOutcome], bool] = lambda ran: False,
    ) -> None:
        """`as_session` keeps the session's changes of kernel and its execution counts."""
        bench = self.bench
        kernel = self._kernel or await self._fresh_kernel()
        unstoppable = external_effects.held(cells, [*bench.record.history, *cells])
        numbered = as_session and OUT.search(self._code)
        has_state = False
        for done, cell in enumerate(cells):
            bench.emit(Progress("Running", done, len(cells)))
            began_empty = record.provenance(cell).get("empty") is True
            if as_session and began_empty and has_state and not self.remote:
                kernel = await self._fresh_kernel()
            has_state |= record.has_outputs(cell)
            if numbered and isinstance(count := cell.data.get("execution_count"), int):
                await kernel.call(calls.set_execution_count, count=count)
            ran = self.ran[cell.id] = CellOutcome(cell)
            if cell.id in unstoppable and not bench.allow_effects:
                ran.held = unstoppable[cell.id]
                continue
            await self._execute(kernel, ran)
            if cell.id in unstoppable:
                ran.met["done"] = [unstoppable[cell.id]]
            if not kernel.alive or stop(ran):
                break
        bench.emit(Progress("Running", len(cells), len(cells)))

    async def _execute(self, kernel: Kernel, ran: CellOutcome) -> None:
        cell, settings = ran.cell, self.bench.settings
        limits, collector = (
            settings.limits,
            Collector(settings.limits, self._secrets, lambda _: None),
        )
        stream = min(limits.stored_text, _GATEWAY_STREAM) if self.remote else limits.stored_text
        clipping = {"stream": stream, "item": limits.stored_item, "display": limits.stored_displays}
        has_rt = self._folder is None or any(r.cell.role is Role.SETUP for r in self.ran.values())
        watch = calls.basic_watchers(clipping)
        watch |= {Watcher.PROVENANCE: None, Watcher.REPLAY: {"rt": has_rt}}
        options = {"id": cell.id, "digest": cell.source_digest, "watch": watch}
        known = (cell.meta.timeout_s, cell.meta.seconds)
        allowed = [3 * seconds for seconds in known if isinstance(seconds, int | float)]
        timeout = max([settings.kernel.cell_timeout, *allowed])
        replies = Replies(cell)
        execution = Execution(self._moved(cell), timeout, options, collector.add, replies.answer)
        await kernel.execute(execution)

        reply = execution.reply
        for page in reply.get("payload", ()):
            if page.get("source") == "page":
                collector.add("display_data", page)
        if reply.get("status") == "error" and not collector.has_error and "ename" in reply:
            collector.add("error", reply)
        ran.status, ran.count = execution.status, reply.get("execution_count")
        ran.outputs, ran.met = collector.finish(), execution.report.get(Watcher.REPLAY, {})
        ran.held = self._secrets.mask(next(iter(ran.met.get("held", ())), ""))
        for output in ran.outputs:
            output.update(self._moved_back(output))
        for display_id, update in collector.updates.items():
            for output in self._displays.get(display_id, ()):
                output.update(self._moved_back(update))
        for display_id, output in collector.displays:
            self._displays.setdefault(display_id, []).append(output)
        found = execution.report.get(Watcher.PROVENANCE, {})
        self.packages |= found.get("packages", {})
        self.packages |= {"python": found["python"]} if "python" in found else {}

    @property
    def prefix(self) -> str:
        """What a path in the scratch copy has in front of the original's."""
        return str(PurePath(self._place[1], "disk"))

    def _moved(self, cell: Cell) -> str:
        """The code, with absolute paths into the working folder leading to the scratch copy."""
        source, recorded, original = cell.source, self.bench.record, PurePath(self._place[0])
        if self._folder is None:
            source = recorded.seen_from(source, recorded.workspace)
        if len(original.parts) < 2:
            return source
        whole = rf"(?<![\w.~-]){re.escape(original.as_posix())}(?![\w.-])"
        copy = PurePath(self.prefix, *original.parts[1:]).as_posix()
        return re.sub(whole, lambda _: copy, source)

    def _moved_back(self, output: Output) -> Output:
        moved: Output = json.loads(json.dumps(output).replace(json.dumps(self.prefix)[1:-1], ""))
        return moved

    async def finish(self) -> None:
        """End the kernel, which flushes the files that cells left open, and see what changed."""
        if (kernel := self._kernel) is None:
            return
        if not self.remote:
            self._kernel = None
            await kernel.close()
            self.changes = await asyncio.to_thread(self.mirror.changes)
        elif kernel.alive:
            self.changes = await kernel.call(calls.scratch_changes)
            met = {*self.changes, *self.bench.record.writers, *self.read()}
            self.originals = await kernel.call(calls.original_digests, names=sorted(met))

    def read(self) -> set[str]:
        return {name for ran in self.ran.values() for name in ran.met.get("read", ())}

    def original_hash(self, name: str) -> str | None:
        return self.originals.get(name) if self.remote else digest(self.mirror.workspace / name)

    async def keep_files(self, folder: Path) -> list[str]:
        """Copy the files that the run wrote into `folder`."""
        names = sorted(n for n, found in self.changes.items() if found and record.is_inside(n))
        if self.remote and self._kernel is not None and names:
            await self._kernel.call(calls.leave_scratch_copy)
            for name in names:
                await transfer.download(self._kernel, name, self.mirror.root)
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            await asyncio.to_thread(shutil.copyfile, self.mirror.root / name, folder / name)
        return names
