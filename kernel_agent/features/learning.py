"""The host's end of `rt.remember`, `rt.save_skill` and `rt.load_skill`."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from kernel_agent.events import Notice
from kernel_agent.features.permissions.hook import Guard
from kernel_agent.features.undo.effects import Effects
from kernel_agent.runtime import rules
from kernel_agent.session.hooks import CellRun, Hook, HostCall
from kernel_agent.text import well_formed

_SKILLS = ".agents/skills"
_HEADING = "## Definitions"
_SECTION = re.compile(
    rb"(?m)^(?:\xef\xbb\xbf)?## Definitions[ \r]*$(?:\s*^(?:[-*+] |[ \t]+\S).*)*\n?"
)
"""The heading, and the list under it."""
_MAX_FACT, _MAX_DESCRIPTION, _MAX_SOURCE = 500, 1_000, 200_000
_SKILL = """\
---
name: {skill}
description: {description}
---

This skill is a Python function, `{usage}`. Loading it runs its check first:

```python
{name} = rt.load_skill("{name}")
```

The function and its check are in `{name}.py`. {elsewhere}
"""


class Learning(Hook):
    """Writes what a session has learnt into the project, where later sessions find it."""

    def host_calls(self) -> Mapping[str, HostCall]:
        return {
            "remember": HostCall(self._remember),
            "save_skill": HostCall(self._save_skill),
            "load_skill": HostCall(self._load_skill),
        }

    async def _remember(self, run: CellRun, fact: str) -> None:
        fact = self._one_line(fact, "The fact", _MAX_FACT)
        run.notes.append(await self._offer(fact))

    async def _offer(self, fact: str) -> str:
        """Ask the person whether to add a fact, and do so. Returns what came of it."""
        name = rules.name_in(str(self.state.project))
        if self.state.settings.safety.mode == "plan":
            return f"{name} is not changed in plan mode. Offer it again afterwards."
        if _insertion(self._rules_file(name), fact) is None:
            return f"{name} says that already."
        question = f"Add this to {name}, so that later sessions know it?\n\n{fact}"
        answer = await self.state.ask_person("approval", question)
        if answer is None:
            return f"Nobody is there to agree. Suggest the line for {name} in your answer."
        if answer not in ("allow", "always"):
            return f"The person does not want that in {name}. It still holds in this session."
        file = self._rules_file(name)  # It may have changed while the person thought.
        place, addition = _insertion(file, fact) or (0, b"")
        file.touch()
        with file.open("r+b") as opened:
            rest = opened.read()[place:]
            opened.seek(place)
            opened.write(addition + rest)
        return self._saved(f"Added to {name}: {fact}", file)

    def _rules_file(self, name: str) -> Path:
        file = self._in_project(self.state.project / name)
        if file.suffix.lower() != ".md" or (file.exists() and not file.is_file()):
            raise ValueError(f"{name} is not a Markdown file here, so it was left alone.")
        return file

    def _in_project(self, path: Path) -> Path:
        """We write outside the sandbox, so a link that a cell left must not lead us elsewhere."""
        resolved = path.resolve()
        if not resolved.is_relative_to(self.state.project.resolve()):
            raise ValueError(f"{path.name} is a link that leads out of the project.")
        return resolved

    def _one_line(self, text: str, subject: str, limit: int) -> str:
        line = " ".join(well_formed(self.state.secrets.mask(str(text))).split())
        if not line or len(line) > limit or not line.isprintable():
            raise ValueError(f"{subject} must be plain text of 1 to {limit:,} characters.")
        return line

    def _saved(self, message: str, *files: Path) -> str:
        """Tell the person, and count the files as the cell's, so that an undo takes them back."""
        from kernel_agent.features.undo.attribution import Writer

        if workspace := self.state.feature(Effects).workspace:
            workspace.credit(map(str, files), Writer.CELL)
        self.state.emit(Notice(message))
        return message

    def _skill_file(self, name: str) -> Path:
        if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name) or len(name) > 64:
            raise ValueError(f"A skill's function needs a name like `net_revenue`, not `{name}`.")
        file = self.state.project.resolve() / _SKILLS / name.replace("_", "-") / f"{name}.py"
        for path in (file, file.with_name("SKILL.md")):
            if self._in_project(path) != path:
                raise ValueError(f"The path of the skill {name} has a symbolic link in it.")
        return file

    async def _save_skill(
        self, run: CellRun, name: str, source: str, usage: str, description: str
    ) -> None:
        state, file = self.state, self._skill_file(name)
        description = self._one_line(description, "The description", _MAX_DESCRIPTION)
        if state.secrets.mask(source) != source or len(source) > _MAX_SOURCE:
            raise ValueError("The function holds a secret or is too long, so it was not saved.")
        folder = f"{_SKILLS}/{file.parent.name}"
        exists = file.parent.exists()
        await state.feature(Guard).permit(
            f"save_skill {name}",
            f"{'replace' if exists else 'save'} the skill {folder}",
            read_only=False,
            risky=exists or not file.is_relative_to(state.cwd.resolve()),
        )
        file = self._skill_file(name)
        file.parent.mkdir(parents=True, exist_ok=True)
        page = _SKILL.format(
            skill=file.parent.name,
            description=json.dumps(description, ensure_ascii=False),
            usage=state.secrets.mask(usage)[:500],
            name=name,
            elsewhere=(
                "It uses `rt`, so it runs only in a session."
                if re.search(r"\brt\.", source)
                else f"Any Python can import it. To check it, run `python {folder}/{name}.py`."
            ),
        )
        files = {file: source, file.with_name("SKILL.md"): page}
        for path, text in files.items():
            path.unlink(missing_ok=True)  # It may be a hard link to another file.
            path.write_text(well_formed(text), encoding="utf-8")
        saved = f"The check of {name} passed, and the skill is saved in {folder}."
        run.notes.append(self._saved(saved, *files, *file.parents[:3]))

    async def _load_skill(self, run: CellRun, name: str) -> str:
        file = self._skill_file(name)
        if not file.is_file():
            found = file.parent.parent.glob("*/*.py")
            known = sorted(f.stem for f in found if f.stem.replace("_", "-") == f.parent.name)
            raise LookupError(
                f"No skill has a function {name}. There are: {', '.join(known) or 'none'}."
            )
        if os.path.getsize(file) > _MAX_SOURCE:
            raise ValueError(f"{file.name} is over {_MAX_SOURCE:,} bytes. Import it as a module.")
        return file.read_text(encoding="utf-8-sig")


def _insertion(file: Path, fact: str) -> tuple[int, bytes] | None:
    """Where to add a fact to a file of rules, and its bytes in the file's own form.

    None if the file has the fact.
    """
    data = file.read_bytes() if file.exists() else b""
    try:
        text = data.decode("utf-8")
    except UnicodeDecodeError:
        text = data.decode("latin-1") if fact.isascii() else "\0"
    if "\0" in text:
        raise ValueError(f"{file.name} is not UTF-8, so it was left alone. Save it as UTF-8.")
    if f"- {fact}" in text.splitlines():
        return None
    section = _SECTION.search(re.sub(rb"(?s)<!--.*?(-->|\Z)", lambda m: b"x" * len(m[0]), data))
    place = section.end() if section else len(data)
    lines = [] if not text or data[:place].endswith(b"\n") else [""]
    if section is None:
        lines += ["", _HEADING, ""] if text else [_HEADING, ""]
    return place, ("\r\n" if "\r\n" in text else "\n").join([*lines, f"- {fact}", ""]).encode()
