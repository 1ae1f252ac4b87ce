"""What the host asks of the runtime by name exists there, and takes those arguments."""

import importlib
import inspect

import pytest

from kernel_agent.kernels import calls

DECLARED = [value for value in vars(calls).values() if isinstance(value, calls.KernelFunction)]


def runtime_module(name):
    return importlib.import_module(f"kernel_agent.runtime.{name}")


@pytest.mark.parametrize("function", DECLARED, ids=lambda function: function.name)
def test_a_declared_function_has_the_parameters_of_the_real_one(function):
    module, _, name = function.name.rpartition(".")
    real = inspect.signature(getattr(runtime_module(module), name))
    declared = inspect.signature(function.declaration).parameters
    assert list(declared) == list(real.parameters)
    real.bind(**{key: None for key, each in declared.items() if each.default is each.empty})


@pytest.mark.parametrize("watcher", calls.Watcher)
def test_a_watcher_can_wrap_a_cell(watcher):
    module = runtime_module(watcher)
    for function in (module.before, module.after):
        inspect.signature(function).bind("cell", "options")
