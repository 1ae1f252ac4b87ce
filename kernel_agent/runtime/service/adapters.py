"""Hand a run's input to a function, a LangChain runnable or a CrewAI crew. Neither is imported."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from . import current_run

_TEXT_PARAMETERS = ("input", "text", "prompt")
_ANSWER_KEYS = ("output", "text", "output_text", "result", "answer")
_instances: dict[Any, Any] = {}
"""The agent that each factory made, so that a chat keeps the same one."""


def _call(function: Any, input: Any, params: dict[str, Any]) -> Any:
    """Call a plain function, passing the input in the form that its signature suggests."""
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


def _instance(agent: Any, method: str, kind: str) -> Any:
    """The agent that the entrypoint stands for. A function or a class is called to make it."""
    if inspect.isfunction(agent) or inspect.isclass(agent):
        agent = _instances[agent] = _instances.get(agent) or agent()
    if not hasattr(agent, method):
        raise TypeError(f"The entrypoint is a {type(agent).__name__}, and not {kind}.")
    return agent


def _langchain(agent: Any, input: Any, params: dict[str, Any]) -> Any:
    runnable, run = _instance(agent, "invoke", "a LangChain runnable"), current_run.info()
    if isinstance(input, str):
        input = _text_as_input(runnable, input, run["messages"], params)
    thread = run["chat_id"] or run["id"] or "default"
    result = runnable.invoke(input, {"configurable": {"thread_id": thread, "session_id": thread}})
    if isinstance(result, Mapping):
        result = _answer_in(result)
    content = getattr(result, "content", result)
    if content is not result and isinstance(content, list):  # A message made of blocks.
        return str(result.text)
    return content


def _answer_in(result: Mapping[str, Any]) -> Any:
    """The value of a usual key for an answer, or else the last message, or else all of it."""
    for key in _ANSWER_KEYS:
        if key in result:
            return result[key]
    messages = result.get("messages")
    return messages[-1] if messages else result


def _text_as_input(runnable: Any, text: str, earlier: list[Any], params: dict[str, Any]) -> Any:
    """Put plain text in the form that the runnable's input schema asks for."""
    schema = runnable.get_input_jsonschema()
    if "$ref" in schema:
        schema = schema["$defs"][schema["$ref"].rpartition("/")[2]]
    keys = list(schema.get("properties", ()))
    if "messages" in keys:
        # A graph with a checkpointer has the earlier ones already.
        if getattr(runnable, "checkpointer", None):
            earlier = []
        return {"messages": [*earlier, {"role": "user", "content": text}]}
    if not keys:
        return text
    given = {key: params[key] for key in keys if key in params}
    unfilled = [key for key in schema.get("required", keys) if key not in given]
    named = [key for key in _TEXT_PARAMETERS if key in keys]
    text_key = next(iter(named or unfilled), "text")
    return {**given, text_key: text}


def _crewai(agent: Any, input: Any, params: dict[str, Any]) -> Any:
    crew = _instance(agent, "kickoff", "a CrewAI crew")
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
