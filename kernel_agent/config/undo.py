from kernel_agent.config.section import Section


class UndoSettings(Section):
    pass
