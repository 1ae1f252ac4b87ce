"""The worktree plugin."""

from kernel_agent.plugin import Plugin


class Worktree(Plugin):
    pass
