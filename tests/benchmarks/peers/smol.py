"""smolagents' CodeAgent, with its default in-process executor: python smol.py URL"""

import sys

from smolagents import CodeAgent, OpenAIModel

model = OpenAIModel("scripted", api_base=sys.argv[1], api_key="none")
CodeAgent([], model, max_steps=5000, additional_authorized_imports=["pandas"]).run("Go.")
