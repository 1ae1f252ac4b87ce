from kernel_agent.session.hooks import Hook


class UndoResult:
    pass


class Undoable:
    pass


class Undo(Hook):
    async def undo(self) -> UndoResult:
        raise NotImplementedError

    def history(self) -> list[Undoable]:
        raise NotImplementedError
