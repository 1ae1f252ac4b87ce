"""A LangChain agent with a tool that asks a person. It reads OPENAI_API_KEY and OPENAI_BASE_URL."""

import os

from langchain.agents import create_agent
from langchain.tools import tool
from langchain_openai import ChatOpenAI

from kernel_agent.runtime import current_run


@tool
def ask_person(question: str) -> str:
    """Ask the person for something that only they know."""
    return current_run.ask(question)


model = ChatOpenAI(model=os.environ.get("OPENAI_MODEL", "gpt-4o-mini"), streaming=True)
agent = create_agent(model, [ask_person], system_prompt="Answer briefly.")
