"""A client of the API, for the `run` command. It needs no extra."""

import json
import string
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import httpx

from kernel_agent.errors import ConfigError, KernelAgentError
from kernel_agent.service.deployment import TOKEN_VARIABLE, Deployment
from kernel_agent.service.errors import ConflictError

_PATIENCE = 120
"""Seconds for which a service that was there is waited for."""
_AWAY = (502, 503, 504)
_ENDED = ("completed", "failed", "cancelled")
_ERRORS = {409: ConflictError, 413: ConfigError, 422: ConfigError}


class AwayError(KernelAgentError):
    """The service did not answer. It may later."""


class Client:
    def __init__(self, deployment: Deployment, url: str | None) -> None:
        service, known, token = deployment.service, None, ""
        with suppress(OSError):
            known = deployment.address_file.read_text(encoding="utf-8")
        self.url = (url or known or f"http://127.0.0.1:{service.port}").rstrip("/")
        if service.token is not None:
            token = service.token.get_secret_value()
        elif self.url.replace("//localhost:", "//127.0.0.1:") == known:
            with suppress(OSError):  # The generated token goes to its own service alone.
                token = deployment.token_file.read_text(encoding="utf-8-sig").strip()
        try:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
                raise ValueError
            self._http = httpx.Client(
                base_url=self.url,
                headers={"Authorization": f"Bearer {token}"} if token else {},
                timeout=httpx.Timeout(60, connect=10),
                trust_env=parts.hostname not in ("localhost", "127.0.0.1", "::1"),
            )
        except (ValueError, httpx.InvalidURL):
            raise ConfigError("--url must be an address, such as http://127.0.0.1:8000.") from None

    def _away(self, cause: object) -> AwayError:
        return AwayError(
            f"Cannot reach the service at {self.url} ({cause}). "
            "Start `kernel-agent serve` in this project, or pass --url."
        )

    def _check(self, response: httpx.Response) -> None:
        if response.is_success:
            return
        status, detail = response.status_code, f"{self.url} answered {response.status_code}."
        with suppress(ValueError, LookupError, TypeError):
            detail = str(json.loads(response.read())["detail"])
        if status == 401:
            raise ConfigError(f"The service refused the token. Set {TOKEN_VARIABLE}.")
        if status in _AWAY:
            raise self._away(detail.rstrip("."))
        raise _ERRORS.get(status, KernelAgentError)(detail)

    def _request(self, method: str, path: str, body: Any, key: str | None = None) -> dict[str, Any]:
        headers = {"Idempotency-Key": quote(key, string.punctuation + " ").strip()} if key else {}
        content = None if body is None else json.dumps(body)
        try:
            response = self._http.request(method, path, content=content, headers=headers)
            self._check(response)
            return dict(response.json())
        except httpx.HTTPError as error:
            raise self._away(str(error) or type(error).__name__) from error
        except (ValueError, TypeError):
            raise ConfigError(f"{self.url} is not a kernel-agent service. Check --url.") from None

    def create(self, body: dict[str, Any], key: str | None) -> dict[str, Any]:
        """If the answer is lost, it asks again, and the key keeps that from making a second run."""
        key, tries = key or uuid.uuid4().hex, 0
        while True:
            try:
                return self._request("POST", "/run/", body, key)
            except AwayError as error:
                never_sent = isinstance(error.__cause__, httpx.ConnectError) and not tries
                if never_sent or (tries := tries + 1) > 10:
                    raise
                time.sleep(1)

    def get(self, run_id: str) -> dict[str, Any]:
        return self._request("GET", _path(run_id), None)

    def newest(self, status: str | None, limit: int) -> list[dict[str, Any]]:
        query = urlencode({"limit": limit} | ({"status": status} if status else {}))
        return list(self._request("GET", f"/run/?{query}", None)["runs"])

    def fetch(self, run_id: str, part: str) -> bytes | None:
        """None if the run has no such thing."""
        try:
            response = self._http.get(f"{_path(run_id)}/{quote(part)}")
        except httpx.HTTPError as error:
            raise self._away(str(error) or type(error).__name__) from error
        if response.status_code == 404:
            return None
        self._check(response)
        return response.content

    def post(self, run_id: str, action: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        return self._request("POST", f"{_path(run_id)}/{action}", body)

    def events(self, run_id: str) -> Iterator[dict[str, Any]]:
        """Each event once, through dropped connections and restarts, until the run has ended."""
        self.get(run_id)
        number, heard = "0", time.monotonic()
        while True:
            try:
                path = f"{_path(run_id)}/events"
                with self._http.stream("GET", path, params={"after": number}) as response:
                    self._check(response)
                    for line in response.iter_lines():
                        field, _, value = line.partition(": ")
                        if field == "id":
                            coming = value
                        elif field == "data":
                            event, number = json.loads(value), coming
                            yield event
                            if event.get("status") in _ENDED and event["type"] == "status":
                                return
                        heard = time.monotonic()
            except (httpx.HTTPError, AwayError) as error:
                if time.monotonic() - heard > _PATIENCE:
                    raise error if isinstance(error, AwayError) else self._away(error) from None
            time.sleep(0.5)


def _path(run_id: str) -> str:
    if not run_id.isalnum():
        raise ConfigError(f"`{run_id}` is not a run's id. `run create` prints one.")
    return f"/run/{quote(run_id)}"
