import math
import subprocess
import sys

import pytest

from kernel_agent.config.models import Endpoint
from kernel_agent.context import limits, listings
from kernel_agent.context.tokens import Size
from kernel_agent.models.failures import Failure, explain

LIMIT = Size(128_000, math.inf, math.inf)


def endpoint(model="m", url="http://127.0.0.1:8000/v1", provider="custom", **more):
    return Endpoint(provider=provider, model=model, base_url=url, **more)


@pytest.mark.parametrize(
    ("status", "words", "learnt"),
    [
        (400, "This model's maximum context length is 16385 tokens.", {"tokens": 16_385}),
        (400, "prompt is too long: 40123 tokens > 32000 maximum", {"tokens": 32_000}),
        (
            400,
            "input and max_tokens exceed context limit: 40000 + 9000 > 48000",
            {"tokens": 40_000},
        ),
        (400, "request (40000 tokens) exceeds the context size (8,192 tokens)", {"tokens": 8_192}),
        (400, "Your input exceeds the context window of this model.", {"tokens": 32_000}),
        (413, "Request Entity Too Large", {"bytes": 800_000}),
        (400, "At most 5 image(s) may be provided in one request.", {"images": 5}),
        (400, "Exceeded maximum number of images (10) allowed in the request.", {"images": 10}),
        (400, "Too many images.", {"images": 6}),
    ],
)
def test_a_refusal_lowers_the_limit_that_it_is_about(status, words, learnt):
    error = explain(Failure(words, status), endpoint(), attempts=1)
    lowered = limits.lowered(LIMIT, Size(40_000, 12, 1_000_000), str(error))
    assert vars(lowered) == vars(LIMIT) | learnt


def test_a_provider_is_known_by_its_host_and_settings_override_it():
    url = "https://api.anthropic.com/v1"
    assert limits.published(endpoint(url=url), 200_000) == Size(200_000, 100, 32e6)
    chosen = endpoint(url=url, context_window=9000, max_images=2)
    assert limits.published(chosen, 200_000) == Size(9000, 2, 32e6)


def test_long_requests_have_their_own_price():
    listing = listings.look_up(endpoint("claude-sonnet-4-5"))
    assert (listing.price(1000).input, listing.price(1000).cached) == (3, 0.3)
    assert listing.price(200_001).input == 6


def test_a_model_on_a_server_of_ones_own_has_no_list_price():
    assert listings.look_up(endpoint("gpt-oss-20b")) == listings.Listing()
    assert listings.look_up(endpoint("gpt-4o", provider="ollama")) == listings.Listing()


def test_the_price_list_is_loaded_once_and_a_damaged_copy_is_replaced(home):
    first = listings.look_up(endpoint("gpt-4o"))
    (kept,) = home.rglob("listings/*.json")
    kept.write_text("[")
    assert listings.look_up(endpoint("gpt-4o")) == first
    code = (
        "import sys; from kernel_agent.context.listings import *\n"
        "known = Endpoint(provider='custom', model='gpt-4o', base_url='http://127.0.0.1:8000/v1')\n"
        "print(look_up(known).window, 'genai_prices' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "128000 False\n"
