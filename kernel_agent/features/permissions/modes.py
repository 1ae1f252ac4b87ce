"""Switch between the modes, tell the model which one holds, and take its plan."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from kernel_agent.config.language import Text
from kernel_agent.errors import ConfigError
from kernel_agent.events import Notice
from kernel_agent.session.commands import Choice, Command, Outcome
from kernel_agent.session.hooks import CellRun, Hook, HostCall
from kernel_agent.session.state import SessionState
from kernel_agent.text import well_formed

MODES = {
    "plan": "reads and plans, and changes no file",
    "ask": "asks before each cell",
    "build": "asks before risky cells",
    "auto": "asks nothing",
}
_DEFAULT = "build"


def _describe_mode(mode: str) -> str:
    """What the model is told of a mode: its paragraph in modes.md."""
    paragraphs = Path(__file__).with_suffix(".md").read_text(encoding="utf-8").split("\n\n")
    return next(text.strip() for text in paragraphs if text.startswith(f"The mode is {mode}"))


class Modes(Hook):
    """The commands that change the mode, and the host's end of `rt.plan`."""

    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self._mode_told_to_model = _DEFAULT
        self._mode_after_plan = _DEFAULT

    @property
    def mode(self) -> str:
        return self.state.settings.safety.mode

    async def before_turn(self, prompt: str) -> None:
        # The notebook says only what the model was told. It never sets the mode.
        cells = reversed(self.state.notebook.cells)
        self._mode_told_to_model = next(
            (c.meta.mode for c in cells if c.meta.mode is not None), _DEFAULT
        )

    async def before_request(self) -> None:
        if self.mode != self._mode_told_to_model:
            self._mode_told_to_model = self.mode
            self.state.tell(_describe_mode(self.mode), mode=self.mode)

    async def epoch_context(self) -> str:
        return "" if self.mode == _DEFAULT else _describe_mode(self.mode)

    def host_calls(self) -> Mapping[str, HostCall]:
        return {"plan": HostCall(self._plan)}

    def commands(self) -> Iterable[Command]:
        return (
            Command(
                "plan",
                Text("Plan without changing files", zh="只做计划，不改动文件"),
                partial(self._enter, "plan"),
                "[PROMPT]",
            ),
            Command(
                "build",
                Text("Go back to making changes", zh="恢复改动"),
                partial(self._enter, "build"),
                "[PROMPT]",
            ),
            Command(
                "mode",
                Text("Choose when the agent asks first", zh="选择何时先征求同意"),
                self._choose,
                f"[{'|'.join(MODES)}]",
            ),
        )

    async def _enter(self, mode: str, prompt: str = "") -> Outcome:
        if mode == "plan" and self.mode != "plan":
            self._mode_after_plan = self.mode
        self.state.configure(mode=mode)
        return Outcome(f"Mode: {mode}. The agent {MODES[mode]}.", prompt.strip() or None)

    async def _choose(self, argument: str) -> Outcome:
        if not (mode := argument.strip().lower()):
            choices = [Choice(name, f"{name}: {text}") for name, text in MODES.items()]
            return Outcome(f"Mode: {self.mode}.", choices=choices)
        if mode not in MODES:
            raise ConfigError(f"There is no mode `{mode}`. The modes are: {', '.join(MODES)}.")
        return await self._enter(mode)

    async def _plan(self, run: CellRun, text: str) -> str:
        """Save a plan and, in plan mode, ask whether to carry it out. Returns what came of it."""
        if not text.strip():
            raise ValueError("The plan is empty. Pass its text.")
        text = well_formed(self.state.secrets.mask(text))
        file = self.state.notebook.path.with_suffix(".plan.md")
        # We write outside the sandbox, so a link that a cell left here must not be followed.
        file.unlink(missing_ok=True)
        with file.open("x", encoding="utf-8") as opened:
            opened.write(text.rstrip() + "\n")
        saved = f"The plan is saved as {os.path.relpath(file, self.state.cwd)}."
        if self.mode != "plan":
            return f"{saved} This is not plan mode, so go ahead."
        question = f"{text.strip()}\n\nLeave plan mode and carry out this plan?"
        answer = await self.state.ask_person("approval", question)
        if answer in ("allow", "always"):
            outcome = await self._enter(self._mode_after_plan)
            self.state.emit(Notice(outcome.text))
            return f"{saved} The person approved it. Carry it out, starting with your next cell."
        if answer is None:
            return f"{saved} Nobody is there to approve it. Give the plan as your answer."
        return f"{saved} The person did not approve it. Stay in plan mode, and ask what to change."
