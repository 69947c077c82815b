"""A model behind any OpenAI-compatible endpoint."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import openai

from archive.records import Reply
from kernelgrove import InputError
from search_service.llm.model import Unavailable, make_reply
from search_service.settings import Price

KEY_VARIABLE = "OPENAI_API_KEY"
RETRIES = 4
"""The openai package retries rate limits, time-outs and server errors, and honours Retry-After."""
_UNKNOWN_MODEL = re.compile(
    r"model_not_found|(invalid|unknown|no such|not a valid) model|model.{0,80}(not found|not exist)", re.I
)


class Endpoint:
    can_wait = False

    def __init__(
        self,
        name: str,
        base_url: str | None,
        timeout: float,
        price: Price | None,
        key_variable: str | None = KEY_VARIABLE,
    ) -> None:
        self.name, self.price, self._key_variable = name, price, key_variable
        self._key = os.environ.get(key_variable, "").strip() if key_variable else ""
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{key_variable} holds characters that no key has")
        base_url = base_url or os.environ.get("OPENAI_BASE_URL") or None
        if not (self._key or base_url):
            raise InputError(f"the model {name} needs {key_variable}, or --base-url for an endpoint without a key")
        self.place = _place(base_url) if base_url else "api.openai.com"
        self._takes_schemas = True
        # Local endpoints need no key, but the client refuses an empty one.
        self._client = openai.AsyncOpenAI(
            api_key=self._key or "none", base_url=base_url, timeout=timeout, max_retries=RETRIES
        )

    async def ask(self, name: str, prompt: str, wait: bool = True, schema: Mapping[str, Any] | None = None) -> Reply:
        shape: Any = openai.omit
        if schema and self._takes_schemas:
            shape = {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": schema}}
        try:
            completions = self._client.chat.completions.with_raw_response
            response = await completions.create(
                model=self.name, messages=[{"role": "user", "content": prompt}], response_format=shape
            )
        except openai.APIError as error:
            if shape is not openai.omit and getattr(error, "status_code", None) in (400, 422, 500, 501):
                self._takes_schemas = False
                return await self.ask(name, prompt)
            raise self._classify(error) from None
        # Read loosely: compatible endpoints leave out, or reshape, much of what the client's types promise.
        try:
            body = json.loads(response.text)
            choice = body["choices"][0]
            content = choice["message"].get("content") or ""
            text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Unavailable(f"{self.place} sent no chat completion: {self._quote(response.text)}") from None
        cut_off = choice.get("finish_reason") == "length"
        # A key short enough to occur in code by chance is a placeholder.
        text = text.replace(self._key, "[key]") if len(self._key) >= 12 else text
        return make_reply(self.name, prompt, text, self.price, _usage(body.get("usage")), cut_off)

    async def models(self) -> list[str]:
        try:
            listing = await self._client.with_options(max_retries=0, timeout=10).models.with_raw_response.list()
            return [model["id"] for model in json.loads(listing.text)["data"]]
        except (openai.NotFoundError, ValueError, LookupError, TypeError):
            return []
        except openai.APIError as error:
            raise self._classify(error) from None

    def _classify(self, error: openai.APIError) -> Exception:
        if not isinstance(error, openai.APIStatusError):
            verb = "timed out" if isinstance(error, openai.APITimeoutError) else "cannot be reached"
            return Unavailable(f"{self.place} {verb}")
        message = error.body.get("message", error.body) if isinstance(error.body, dict) else error.message
        said = f"HTTP {error.status_code}: {self._quote(message)}"
        if error.status_code in (401, 403) or (error.status_code == 400 and re.search("api.?key", said, re.I)):
            return InputError(f"{self.place} refused the key ({said}); check {self._key_variable or 'key_variable'}")
        if error.status_code == 404 or (error.status_code < 429 and _UNKNOWN_MODEL.search(f"{error.code} {said}")):
            return InputError(f"{self.place} has no model {self.name!r} ({said}); check --model and --base-url")
        return Unavailable(f"{self.place} answered {said}")

    def _quote(self, said: object) -> str:
        """Some endpoints repeat the key in their errors."""
        text = " ".join(str(said).split())
        return (text.replace(self._key, "[key]") if len(self._key) > 3 else text)[:200]


def _place(url: str) -> str:
    """The host, without any password that the URL holds."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return f"{parts.hostname}:{parts.port}" if parts.port else parts.hostname
    except ValueError:
        pass
    raise InputError("the base URL must look like http://HOST:PORT/v1 or https://HOST/v1")


def _usage(usage: Any) -> tuple[int, int] | None:
    sent, received = (usage.get("prompt_tokens"), usage.get("completion_tokens")) if isinstance(usage, dict) else (0, 0)
    return (sent, received) if isinstance(sent, int) and isinstance(received, int) and sent > 0 <= received else None
