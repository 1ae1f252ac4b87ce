"""Words in more than one language, for commands, plugins and the terminal."""

import locale
import os
from typing import Self

from kernel_agent.config.settings import Settings


class Text(str):
    """English that carries its translations: `Text("Saved {path}.", zh="已保存 {path}。")`.

    It goes wherever a `str` does. `format` fills in every language at once.
    """

    translations: dict[str, str]

    def __new__(cls, english: str, **translations: str) -> Self:
        text = super().__new__(cls, english)
        text.translations = translations
        return text

    def format(self, *args: object, **values: object) -> "Text":
        def fill(code: str) -> str:
            named = {k: localise(v, code) if isinstance(v, Text) else v for k, v in values.items()}
            return localise(self, code).format(*args, **named)

        return Text(fill("en"), **{code: fill(code) for code in self.translations})


def localise(text: str, code: str) -> str:
    """A plain string: the translation if there is one, else the text as it is."""
    return str(text.translations.get(code, text)) if isinstance(text, Text) else text


def language(settings: Settings) -> str:
    """`en` or `zh`: the setting, or else the locale's."""
    if settings.terminal.language != "auto":
        return settings.terminal.language
    named = (os.environ.get(name) for name in ("LC_ALL", "LC_MESSAGES", "LANG"))
    name = next(filter(None, named), None) or locale.getlocale()[0] or ""
    return "zh" if name.lower().startswith(("zh", "chinese")) else "en"
