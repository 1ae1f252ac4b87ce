"""Slash commands that are prompts: ours, and the user's own from text files."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from kernel_agent.plugin import Command, Host, Outcome, Plugin, Text, command
from kernel_agent.plugins import texts

_FOLDER = ".agents/commands"


def _built_in(name: str, **parts: str) -> Outcome:
    text = Path(__file__).with_name(f"{name}.md").read_text(encoding="utf-8")
    return Outcome(prompt=text.format(**parts).strip())


class Prompts(Plugin):
    # No docstring: a plugin's is written for the model, which never uses these commands.

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._warned: set[str] = set()

    @command("init", Text("Write or update AGENTS.md", zh="编写或更新 AGENTS.md"), "[WISHES]")
    def _init(self, wishes: str) -> Outcome:
        return _built_in("init", wishes=wishes)

    @command(
        "review",
        Text("Review changes, a commit, a branch or a PR", zh="审查改动、提交、分支或 PR"),
        "[COMMIT|BRANCH|PR]",
    )
    async def _review(self, target: str) -> Outcome:
        from kernel_agent.plugins.prompts.review import describe

        return _built_in("review", what=await describe(target, self.host))

    @command(
        "explain",
        Text("Explain a file, a name or the project", zh="解释文件、名称或项目"),
        "[WHAT]",
    )
    def _explain(self, subject: str) -> Outcome:
        return _built_in("explain", subject=subject or "this project")

    @command("summary", Text("Sum up this session", zh="总结此会话"), "[FOCUS]")
    def _summary(self, focus: str) -> Outcome:
        return _built_in("summary", focus=focus)

    def commands(self) -> Iterator[Command]:
        host = self.host
        # The user's own come first, so that a project can't take their names.
        for folder, within in (
            (Path.home() / _FOLDER, None),
            (host.config_file.parent / "commands", None),
            (host.project / _FOLDER, host.project),
        ):
            for file in sorted(
                [*folder.glob("[!.]*.[Mm][Dd]"), *folder.glob("[!.]*.[Tt][Xx][Tt]")]
            ):
                try:
                    fields, body = texts.split(texts.read(file, within))
                    if not re.fullmatch(r"[\w-]+", file.stem):
                        raise ValueError(f"{file} needs a name of letters, digits, `_` and `-`")
                except (OSError, ValueError) as error:
                    if str(error) not in self._warned:
                        self._warned.add(str(error))
                        host.notify(f"A command is left out: {error}.", warning=True)
                    continue
                if body:
                    about = texts.one_line(fields.get("description") or body)[:80]
                    usage = texts.one_line(fields.get("argument-hint"))
                    yield Command(file.stem, about, partial(_fill_template, body), usage)


async def _fill_template(template: str, line: str) -> Outcome:
    if "$ARGUMENTS" in template:
        return Outcome(prompt=template.replace("$ARGUMENTS", line))
    return Outcome(prompt=f"{template}\n\n{line}".strip())
