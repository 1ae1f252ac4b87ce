"""The models, modes and commands on offer, and the first set-up of a model."""

from pathlib import Path
from typing import Any, get_args

from kernel_agent.api.opening import open_state
from kernel_agent.config.endpoints import resolve
from kernel_agent.config.load import load, user_config
from kernel_agent.config.models import LOCAL_PROVIDER
from kernel_agent.config.options import Options
from kernel_agent.config.safety import SafetySettings
from kernel_agent.config.saving import save
from kernel_agent.config.settings import Settings
from kernel_agent.errors import ConfigError
from kernel_agent.lab.bodies import Choice, ModelSetup
from kernel_agent.session.dispatch import registry

_LEVEL = "level:"
_OTHER = "other"
"""The name of the provider that the person describes by its URL."""


def as_options(choice: Choice) -> Options:
    options: Options = {"mode": choice.mode} if choice.mode else {}
    if choice.model and choice.model.startswith(_LEVEL):
        options["level"] = choice.model.removeprefix(_LEVEL)
    elif choice.model:
        options["model"] = choice.model
    return options


def current(settings: Settings) -> dict[str, str]:
    """The model and the mode in use, as the panel's pickers name them."""
    model = settings.model or ""
    if settings.level:
        model = _LEVEL + settings.level
    elif not model:
        try:
            endpoint = resolve(settings)
            model = f"{endpoint.provider}/{endpoint.model}".rstrip("/")
        except ConfigError:
            pass  # `available` says what is wrong.
    return {"model": model, "mode": settings.safety.mode}


def available(cwd: Path) -> dict[str, Any]:
    """The models, modes, providers and commands for the panel, with no key, header or URL."""
    state = open_state(None, cwd, None, {})
    settings, problem = state.settings, ""
    try:
        chosen = bool(settings.model or settings.level)
        ready = resolve(settings).provider != LOCAL_PROVIDER or chosen
    except ConfigError as error:
        ready, problem = False, str(error)
    now = current(settings)
    models = [now["model"], *settings.models, *(_LEVEL + name for name in settings.levels)]
    return {
        **now,
        "ready": ready,
        "problem": problem,
        "models": list(dict.fromkeys(filter(None, models))),
        "modes": get_args(SafetySettings.model_fields["mode"].annotation),
        "providers": {
            name: provider.default_model or ""
            for name, provider in settings.providers.items()
            if provider.base_url and name != _OTHER
        },
        "commands": [
            {"name": command.name, "help": command.help} for command in registry(state).values()
        ],
    }


def set_up(cwd: Path, setup: ModelSetup) -> str:
    """Write the user's config file. Returns the model's name."""
    settings = load(cwd).settings
    provider, model, key = setup.provider, setup.model.strip(), setup.api_key.strip()
    if settings.base_url:
        raise ConfigError(
            "KERNEL_AGENT_BASE_URL, or base_url in the config file, sends every request to one "
            "endpoint. Remove it to choose a provider here."
        )
    if provider not in (*settings.providers, _OTHER, LOCAL_PROVIDER):
        raise ConfigError(f"There is no provider `{provider}`. Choose one from the list.")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError("The key has a character that no key has. Paste it again.")
    values: dict[str, Any] = {}
    if provider == _OTHER:
        if not setup.base_url.strip().startswith(("http://", "https://")):
            raise ConfigError("Give the server's URL, such as http://localhost:8000/v1.")
        # The key of an earlier URL must not go to this one.
        values["providers.other.base_url"] = setup.base_url.strip()
        values["providers.other.api_key"] = key
    elif key and provider != LOCAL_PROVIDER:
        values[f"providers.{provider}.api_key"] = key
    if provider in settings.providers:
        model = model or settings.providers[provider].default_model or ""
    if not model and provider != LOCAL_PROVIDER:
        raise ConfigError("Give the model's name, as its provider spells it.")
    values["model"] = name = f"{provider}/{model}".rstrip("/")
    save(user_config(), values)
    return name
