from kernel_agent.config.section import Section


class TerminalSettings(Section):
    pass
