from kernel_agent.session.hooks import Hook


class Repeats(Hook):
    pass
