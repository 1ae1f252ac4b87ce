"""`%%ask`: a turn inside a cell, on that kernel's variables, in any front end."""

import asyncio
import atexit
import concurrent.futures
import getpass
import queue
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from IPython.core.error import StdinNotImplementedError, UsageError
from IPython.core.magic_arguments import MagicArgumentParser

from kernel_agent import events
from kernel_agent.api.asynchronous import AsyncSession
from kernel_agent.api.internals import state_of
from kernel_agent.errors import KernelAgentError
from kernel_agent.kernels.kernel import Kernel
from kernel_agent.lab.display import Display
from kernel_agent.lab.inline import InlineLink, Job
from kernel_agent.lab.user_cells import UserCells

_APPROVALS = {"y": "allow", "yes": "allow", "a": "always", "always": "always"}
_SHOWN_CELLS = 10


def register(shell: Any) -> None:
    shell.register_magic_function(AskMagic(shell).ask, "cell", "ask")


class AskMagic:
    """Runs `%%ask` cells in one session.

    The session has its own thread. It queues all work on the kernel as jobs for the kernel's
    thread, which runs them while it waits.
    """

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._session: AsyncSession | None = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        atexit.register(self._release_notebook)

    def ask(self, line: str, cell: str) -> None:
        """Ask the agent, which works on this kernel's variables. The cell's body is the prompt.

        %%ask [--model NAME] [--mode plan|ask|build|auto] [--session NOTEBOOK] [--new]
        """
        args = _parse(line)
        if getattr(self.shell, "kernel", None) is None:
            raise UsageError("%%ask needs a Jupyter kernel. In a terminal, run `kernel-agent`.")
        options: Any = {k: v for k in ("model", "mode") if (v := getattr(args, k))}
        try:
            if self._session is not None and (args.new or args.session):
                session, self._session = self._session, None
                self._wait(session.close())
            if self._session is None:
                self._session = self._open(args.session, options)
            elif options:
                state_of(self._session).configure(**options)
            self._turn(self._session, cell.strip())
        except KernelAgentError as error:
            raise UsageError(str(error)) from None

    def _open(self, path: str | None, options: Any) -> AsyncSession:
        session = AsyncSession(path, cwd=".", on_question=self._question, **options)
        state = state_of(session)
        self._link = InlineLink(self.shell, self._jobs)
        self._link.on_interrupt = self._interrupt
        state.kernel = Kernel(self._link, state.settings.kernel, state.emit)
        UserCells(state, shown=_SHOWN_CELLS)
        return session

    def _turn(self, session: AsyncSession, prompt: str) -> None:
        display = Display()
        unsubscribe = session.subscribe(lambda event: self._jobs.put(lambda: display.show(event)))
        try:
            result = self._wait(session.ask(prompt))
        finally:
            unsubscribe()
        if result.exit_reason is events.ExitReason.INTERRUPTED:
            raise KeyboardInterrupt  # So that Run All stops here.

    def _wait(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Run a coroutine on the session's thread, and run its jobs here until it ends."""
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        future.add_done_callback(lambda _: self._jobs.put(lambda: None))
        while not future.done() or not self._jobs.empty():
            try:
                with suppress(queue.Empty):
                    self._jobs.get(timeout=0.2)()
            except KeyboardInterrupt:
                self._interrupt()
        return future.result()

    def _interrupt(self) -> None:
        if self._session is not None:
            self._loop.call_soon_threadsafe(self._session.interrupt)

    async def _question(self, question: events.Question) -> str | None:
        if self._link.executing:
            return None  # The one thread that can reach the person is running the cell.
        answer: concurrent.futures.Future[str | None] = concurrent.futures.Future()

        def put() -> None:
            if answer.set_running_or_notify_cancel():
                answer.set_result(_ask_user(question))

        self._jobs.put(put)
        return await asyncio.wrap_future(answer)

    def _release_notebook(self) -> None:
        """Release the notebook at exit.

        The session is not closed, because its hooks need the kernel. Every turn is saved already.
        """
        if self._session is not None:
            state_of(self._session).notebook.release()


def _parse(line: str) -> Any:
    parser = MagicArgumentParser(prog="%%ask")
    for option in ("--model", "--mode", "--session"):
        parser.add_argument(option, type=lambda value: value.strip("'\""))
    parser.add_argument("--new", action="store_true")
    return parser.parse_argstring(line)


def _ask_user(question: events.Question) -> str | None:
    try:
        if question.kind == "approval":
            typed = input(f"{question.text} Allow? [y]es, [a]lways, [n]o: ")
            return _APPROVALS.get(typed.strip().lower(), "deny")
        return (getpass.getpass if question.kind == "password" else input)(f"{question.text} ")
    except (StdinNotImplementedError, EOFError):
        return None
