from kernel_agent.session.hooks import Hook


class Effects(Hook):
    pass
