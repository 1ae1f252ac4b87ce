"""The limits on one request: as configured, as published, and as learnt from errors."""

import math
import re
from dataclasses import replace
from urllib.parse import urlsplit

from kernel_agent.config.models import Endpoint
from kernel_agent.context.tokens import Size

UNKNOWN_WINDOW = 128_000
_MIN_WINDOW = 4_096
_MIN_BYTES = 16_000
# Images and bytes. Where a provider's models differ, this is the lowest figure.
_PROVIDERS = {
    "anthropic": (100, 32e6),
    "openai": (500, 50e6),
    "azure": (50, 50e6),
    "gemini": (3000, 20e6),
    "mistral": (8, math.inf),
    "groq": (5, 4e6),
}
_HOSTS = {"googleapis": "gemini"}
_STATED_WINDOW = re.compile(
    r"(?:maximum (?:context|prompt|model|input) length|context (?:size|window|length|limit)"
    r"|window holds|tokens allowed|token limit|max_model_len)(?: is| of| only)*[ (=:]+(\d[\d,]{3,})"
    r"(?![\d,]* \+)|> (\d[\d,]{3,})",
    re.IGNORECASE,
)
_STATED_IMAGES = re.compile(r"(?:at most|up to|maximum of|images \(|>) ?(\d+)", re.IGNORECASE)
_ABOUT_BYTES = re.compile(r"\b413\b|payload|entity|\bbody\b|bytes|\d ?MB", re.IGNORECASE)


def published(endpoint: Endpoint, window: int) -> Size:
    """Return the endpoint's limits. Its own settings override `window` and the provider's."""
    labels = (urlsplit(endpoint.base_url).hostname or "").split(".")
    names = [endpoint.provider, *(_HOSTS.get(label, label) for label in labels[-2:-1])]
    images, size = next((_PROVIDERS[n] for n in names if n in _PROVIDERS), (math.inf, math.inf))
    return Size(
        endpoint.context_window or window,
        endpoint.max_images or images,
        endpoint.max_request_bytes or size,
    )


def lowered(limit: Size, refused: Size, words: str) -> Size:
    """The limit, given that the server refused a request of this size in these words."""
    message = words.partition(" (")[2] or words  # Our own prefix has the server's URL in it.
    if refused.images and re.search("image|media", message) and not _ABOUT_BYTES.search(message):
        stated = _STATED_IMAGES.search(message)
        images = int(stated[1]) if stated else math.inf
        return replace(limit, images=images if images < refused.images else refused.images // 2)
    if _ABOUT_BYTES.search(message) and "token" not in message:
        return replace(limit, bytes=min(limit.bytes, max(refused.bytes * 0.8, _MIN_BYTES)))
    if stated := _STATED_WINDOW.search(message):
        window = int((stated[1] or stated[2]).replace(",", ""))
        # A smaller request can fail too, if the server counts the reply against the window.
        tokens = min(max(refused.tokens, window / 2), window)
    else:
        tokens = max(refused.tokens * 0.8, _MIN_WINDOW)
    return replace(limit, tokens=min(limit.tokens, max(int(tokens), 1024)))
