"""Sub-agents: one, or many side by side."""

import asyncio
import json
from typing import Any

from pydantic import PositiveInt

from kernel_agent import ExitReason
from kernel_agent.plugin import Plugin, Section, helper

_FINISHED = (ExitReason.ANSWERED, ExitReason.SUBMITTED)


class Agent(Plugin):
    """rt.agent(prompt) hands a separable task to a sub-agent. rt.agent.map runs many at once.

    Each has its own kernel and notebook, works in your folder and mode, and spends your budget. It
    sees nothing of this conversation, so say all that it needs.
    """

    class Settings(Section):
        parallel: PositiveInt = 4
        """The most sub-agents that one `map` runs at a time."""

    @helper(read_only=True, slow=True, typed=True)
    async def __call__(
        self,
        prompt: str,
        values: dict[str, Any] | None = None,
        returns: str | None = None,
        level: str | None = None,
        cwd: str | None = None,
    ) -> Any:
        """Run one sub-agent, and return its answer as text.

        `values` become variables in its kernel: JSON, frames, arrays, dates. With `returns`, you
        get its variable of that name in place of the text.
        """
        if not isinstance(prompt, str) or not prompt.strip():
            raise ValueError("The prompt must be text that says what to do.")
        if not isinstance(values or {}, dict):
            raise TypeError('`values` is a dict of names, such as {"df": df}.')
        task = [prompt]
        if values:
            task.append(f"Your inputs are in these variables: {', '.join(values)}.")
        if returns:
            task.append(f"Leave your result in a variable named `{returns}`.")
        async with self.host.child(prompt, cwd=cwd, level=level) as child:
            self.host.show(child.link)
            await child.put(values or {})
            result = await child.ask("\n\n".join(task))
            if result.exit_reason not in _FINISHED:
                raise RuntimeError(
                    f"The sub-agent stopped early ({result.exit_reason}). See {child.path}."
                )
            return await child.get(returns) if returns else result.output

    @helper(read_only=True, slow=True, typed=True)
    async def map(
        self,
        prompt: str | list[str],
        items: list[Any] | None = None,
        values: dict[str, Any] | None = None,
        returns: str | None = None,
        level: str | None = None,
    ) -> list[Any]:
        """Run a sub-agent for each of `items`, or for each of a list of prompts, side by side.

        Each gets its item as the variable `item`, and in place of {item} in the prompt. The results
        are in order. One that failed is {"error": why}, and costs the others nothing.
        """
        jobs: list[tuple[str, dict[str, Any]]]
        if items is None:
            jobs = [(text, {}) for text in _as_list(prompt, "Without `items`, `prompt`")]
        else:
            jobs = [
                (str(prompt).replace("{item}", _brief(item)), {"item": item})
                for item in _as_list(items, "`items`")
            ]
        slots = asyncio.Semaphore(self.host.settings.parallel)

        async def run_one(text: str, own: dict[str, Any]) -> Any:
            async with slots:
                try:
                    return await self(text, {**(values or {}), **own}, returns, level)
                except Exception as error:
                    return {"error": str(error)}

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run_one(*job)) for job in jobs]
        return [task.result() for task in tasks]


def _as_list(given: Any, name: str) -> list[Any]:
    """The items of a list from a cell. A tuple, set or array arrives tagged with its type."""
    is_tagged = isinstance(given, dict) and given.get("$type") != "DataFrame"
    items = given.get("value") if is_tagged else given
    if not isinstance(items, list):
        raise TypeError(f"{name} must be a list.")
    return items


def _brief(item: Any) -> str:
    """An item as it appears in a prompt. A long or typed one is referred to by name."""
    text = item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)
    return text if len(text) <= 500 and '"$type"' not in text else "the variable `item`"
