"""A CrewAI crew whose draft a person reviews. It reads OPENAI_API_KEY and OPENAI_BASE_URL."""

import os

from crewai import LLM, Agent, Crew, Task

writer = Agent(
    role="Writer",
    goal="Explain things in few words.",
    backstory="You write for busy readers.",
    llm=LLM(model=os.environ.get("OPENAI_MODEL", "gpt-4o-mini"), stream=True),
)
task = Task(
    description="Write a briefing on {topic}.",
    expected_output="Three sentences.",
    agent=writer,
    output_file="briefing.md",
    human_input=True,
)
crew = Crew(agents=[writer], tasks=[task])
