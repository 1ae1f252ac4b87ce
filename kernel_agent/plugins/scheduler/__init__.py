"""The scheduler plugin."""

from kernel_agent.plugin import Plugin


class Scheduler(Plugin):
    pass
