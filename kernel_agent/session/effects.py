"""Record what each cell did, and say it in one line."""

from kernel_agent.runtime.watching import Tree
from kernel_agent.session.hooks import CellRun, Hook


class Effects(Hook):
    _tree: Tree | None = None

    async def before_cell(self, run: CellRun) -> None:
        state = self.state
        if self._tree is None and not state.kernel.link.remote:
            self._tree = Tree(str(state.cwd))
            self._tree.scan()
        if self._tree:
            self._tree.changes()
            self._tree.reads()
        root = self._tree and self._tree.root
        run.watch["effects"] = {"root": root, "memory": state.settings.undo.max_memory}

    async def after_cell(self, run: CellRun) -> None:
        if (found := run.report.get("effects")) is None:
            return
        found.pop("phrases")
        if tree := self._tree:
            audited = {key: found.pop(key) for key in list(found) if key.startswith("files_")}
            found |= tree.account(tree.changes(), tree.reads(), audited)
        run.cell.note(effects=self.state.secrets.mask_json(found))

    async def on_close(self) -> None:
        if self._tree:
            self._tree.close()
