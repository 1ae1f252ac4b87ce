from kernel_agent.config.section import Section


class ReplaySettings(Section):
    pass
