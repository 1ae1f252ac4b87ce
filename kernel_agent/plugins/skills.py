"""Skills in the Agent Skills format, from the project and the user's own folder."""

import difflib
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from kernel_agent.plugin import Choice, Host, Outcome, Plugin, Section, Text, command, helper
from kernel_agent.plugins import texts

_FOLDER = ".agents/skills"
_INDEX_SIZE = 8_000
"""Characters of descriptions in the model's index. Further skills are only named."""


@dataclass(frozen=True)
class _Skill:
    """A skill as read from its SKILL.md."""

    description: str
    body: str
    folder: Path


class Skills(Plugin):
    """Instructions for kinds of task. Read one with rt.skills.read(name) before such a task."""

    class Settings(Section):
        folders: list[str] = []
        """More folders of skills."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._warned: set[str] = set()

    def _find(self) -> dict[str, _Skill]:
        """Read all skills. If two have the same name, the project's wins."""
        host = self.host
        own = [Path.home() / _FOLDER, host.config_file.parent / "skills"]
        own += [host.project / Path(name).expanduser() for name in host.settings.folders]
        places = [*((folder, None) for folder in own), (host.project / _FOLDER, host.project)]
        found = {}
        for folder, within in places:
            for file in sorted(folder.glob("*/[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]")):
                try:
                    fields, body = texts.split(texts.read(file, within))
                    if not (description := texts.one_line(fields.get("description"))):
                        raise ValueError(f"{file} has no `description` in its front matter")
                except (OSError, ValueError) as error:
                    if str(error) not in self._warned:
                        self._warned.add(str(error))
                        host.notify(f"A skill is left out: {error}.", warning=True)
                    continue
                name = texts.one_line(fields.get("name"))[:64] or file.parent.name
                found[name] = _Skill(description[:1024], body, file.parent)
        return dict(sorted(found.items()))

    def _skill(self, name: str) -> _Skill:
        skills = self._find()
        if name not in skills:
            known = ", ".join(difflib.get_close_matches(str(name), skills) or skills) or "none"
            raise LookupError(f"There is no skill `{name}`. There are: {known}.")
        return skills[name]

    def is_useful(self) -> bool:
        return bool(self._find())

    def context(self) -> dict[str, str]:
        parts, characters_left = {}, _INDEX_SIZE
        for name, skill in self._find().items():
            characters_left -= len(skill.description)
            parts[name] = f"Skill `{name}`" + (
                f": {skill.description}" if characters_left > 0 else ""
            )
        return parts

    @helper(read_only=True)
    def list(self) -> dict[str, str]:
        """Each skill's name and description."""
        return {name: skill.description for name, skill in self._find().items()}

    @helper(read_only=True)
    def read(self, name: str, file: str | None = None) -> str:
        """A skill's instructions, or one of the files that come with it."""
        skill = self._skill(name)
        if file is not None:
            return texts.read(skill.folder / file, skill.folder)
        found = (path for path in skill.folder.rglob("*") if path.is_file())
        names = sorted(path.relative_to(skill.folder).as_posix() for path in islice(found, 50))
        if not (others := [other for other in names if other.lower() != "skill.md"]):
            return skill.body
        where = "" if self.host.kernel_is_remote else f" in {skill.folder}"
        return (
            f"{skill.body}\n\nIts files{where}, for rt.skills.read(name, file): {', '.join(others)}"
        )

    @command(
        "skills", Text("List the skills, or use one", zh="列出技能，或使用技能"), "[NAME [TASK]]"
    )
    def _command(self, line: str) -> str | Outcome:
        name, _, task = line.partition(" ")
        if name:
            name, task = (line, "") if line in self._find() else (name, task)
            self._skill(name)
            return Outcome(prompt=f"Follow the skill in rt.skills.read({name!r}). {task}".strip())
        choices = [Choice(name, f"{name}: {text[:100]}") for name, text in self.list().items()]
        if choices:
            return Outcome(Text("Use which skill?", zh="使用哪个技能？"), choices=choices)
        return Text(
            "There are no skills. Add one as {0}/NAME/SKILL.md.",
            zh="还没有技能。可在 {0}/NAME/SKILL.md 中添加。",
        ).format(_FOLDER)
