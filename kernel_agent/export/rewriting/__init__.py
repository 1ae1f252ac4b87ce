"""Have a model write an export, or a later run's findings, again, and check what it wrote."""

from collections.abc import Awaitable, Callable, Sequence

from kernel_agent.messages import Message

Writer = Callable[[str, Sequence[Message]], Awaitable[str]]
"""Sends a system prompt and messages to the model, with no tool, and returns its text."""
