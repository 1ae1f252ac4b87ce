"""Hand a run's input to a function, a LangChain runnable or a CrewAI crew. Neither is imported."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from . import current_run

_TEXT_PARAMETERS = ("input", "text", "prompt")
_ANSWER_KEYS = ("output", "text", "output_text", "result", "answer")


def _call(function: Any, input: Any, params: dict[str, Any]) -> Any:
    if not callable(function):
        raise TypeError(f"The entrypoint is a {type(function).__name__}, which can't be called.")
    signature = inspect.signature(function)
    first = next(iter(signature.parameters.values()), None)
    if first is None:
        return function()
    more = {"params": params} if "params" in signature.parameters else {}
    if isinstance(input, dict):
        try:
            signature.bind(**{**more, **input})
        except TypeError:
            return function(input, **more)
        return function(**{**more, **input})
    if more or first.name in _TEXT_PARAMETERS or first.annotation in (str, "str"):
        return function(input, **more)
    return function({"input": input, "params": params})


def _made(agent: Any, method: str, kind: str) -> Any:
    """The entrypoint may also be a function that returns the agent."""
    if inspect.isfunction(agent) or inspect.isclass(agent):
        agent = _instances[agent] = _instances.get(agent) or agent()
    if not hasattr(agent, method):
        raise TypeError(f"The entrypoint is a {type(agent).__name__}, and not {kind}.")
    return agent


_instances: dict[Any, Any] = {}


def _langchain(agent: Any, input: Any, params: dict[str, Any]) -> Any:
    runnable, run = _made(agent, "invoke", "a LangChain runnable"), current_run.info()
    if isinstance(input, str):
        input = _as_its_input(runnable, input, run["messages"], params)
    thread = run["chat_id"] or run["id"] or "default"
    result = runnable.invoke(input, {"configurable": {"thread_id": thread, "session_id": thread}})
    if isinstance(result, Mapping):
        named = [result[key] for key in _ANSWER_KEYS if key in result]
        result = [*named, *result.get("messages", [])[-1:], result][0]
    content = getattr(result, "content", result)
    return str(result.text) if content is not result and isinstance(content, list) else content


def _as_its_input(runnable: Any, text: str, earlier: list[Any], params: dict[str, Any]) -> Any:
    schema = runnable.get_input_jsonschema()
    if "$ref" in schema:
        schema = schema["$defs"][schema["$ref"].rpartition("/")[2]]
    keys = list(schema.get("properties", ()))
    if "messages" in keys:
        # A graph with a checkpointer has the earlier ones already.
        remembers = getattr(runnable, "checkpointer", None)
        return {"messages": [*([] if remembers else earlier), {"role": "user", "content": text}]}
    if not keys:
        return text
    given = {key: params[key] for key in keys if key in params}
    unfilled = [key for key in schema.get("required", keys) if key not in given]
    named = [key for key in _TEXT_PARAMETERS if key in keys]
    return {**given, [*named, *unfilled, "text"][0]: text}


def _crewai(agent: Any, input: Any, params: dict[str, Any]) -> Any:
    crew = _made(agent, "kickoff", "a CrewAI crew")
    inputs = {**params, **(input if isinstance(input, dict) else {"input": input})}
    unfilled = list(getattr(crew, "fetch_inputs", set)() - inputs.keys())
    if len(unfilled) == 1 and not isinstance(input, dict):
        inputs[unfilled[0]] = input
    result = crew.kickoff(inputs=inputs)
    return getattr(result, "raw", result)


BUILT_IN: dict[str, Callable[[Any, Any, dict[str, Any]], Any]] = {
    "callable": _call,
    "langchain": _langchain,
    "crewai": _crewai,
}
