"""The workflow plugin."""

from kernel_agent.plugin import Plugin


class Workflow(Plugin):
    pass
