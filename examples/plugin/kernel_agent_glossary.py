"""A team's glossary, which the agent reads and adds to."""

from kernel_agent.plugin import Choice, Outcome, Plugin, Section, Text, command, helper


class Glossary(Plugin):
    """What this team's terms mean. Look one up before you use it."""

    class Settings(Section):
        shown: int = 20

    @helper(read_only=True)
    def look_up(self, term: str) -> str:
        """The meaning of a term."""
        return self.host.storage.get(term, "Not defined.")

    @helper
    def define(self, term: str, meaning: str) -> None:
        """Record a meaning, for all later sessions of this project."""
        self.host.storage[term] = meaning
        self.host.log.info("Defined %s", term)

    def context(self) -> str | None:
        terms = list(self.host.storage)[: self.host.settings.shown]
        return f"The glossary has: {', '.join(terms)}" if terms else None

    @command("term", Text("Look up a term", zh="查询术语"), "[TERM]")
    def pick(self, term: str) -> Outcome:
        if term:
            return Outcome(self.look_up(term))
        return Outcome("Which term?", choices=[Choice(name) for name in self.host.storage])
