"""An agent with an interface of its own, and the adapter that fits it to runs and chats."""


class Till:
    def __init__(self):
        self.total = 0.0

    async def add(self, amount):
        self.total += amount
        return self.total


class TillAdapter:
    """The service makes one for each run, and one for each chat."""

    till = None

    async def run(self, agent, input, params):
        self.till = self.till or agent()
        return f"{await self.till.add(float(input)):.2f} {params.get('currency', 'EUR')}"
