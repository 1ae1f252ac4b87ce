from kernel_agent.session.hooks import Hook


class Sandboxing(Hook):
    pass
