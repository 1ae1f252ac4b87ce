from kernel_agent.session.hooks import Hook


class BuiltinCommands(Hook):
    pass
