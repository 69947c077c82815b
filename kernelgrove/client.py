"""The typed client of a coordinator."""

import os
import secrets
import time
from collections.abc import Iterator, Mapping
from typing import Self, TypeVar
from urllib.parse import quote, urlsplit

import httpx2
from pydantic import BaseModel, ValidationError

from kernelgrove.errors import InputError, ServiceError
from kernelgrove.requests import CheckRequest, KernelRequest, Request, ResumeRequest, SearchRequest, TokenRequest
from kernelgrove.search import ACTIVE, Budget, SearchSummary, State
from kernelgrove.service import (
    DEFAULT_PORT,
    LOOPBACK,
    Check,
    Judged,
    KernelDetail,
    KernelSummary,
    NewToken,
    Page,
    Role,
    Token,
    Worker,
)
from kernelgrove.verdict import Status

Answer = TypeVar("Answer", bound=BaseModel)
TIMEOUT_SECONDS = 60
PATIENCE_SECONDS = 120
"""How long `events`, `wait` and `check` ride out a coordinator that is away."""


class Client:
    """Raises ServiceError for any refusal, and when the coordinator cannot be reached."""

    NO_VERDICTS = 2**63 - 1
    """As the `after` of `events`, it gives only the summaries."""

    def __init__(self, url: str | None = None, token: str | None = None, timeout: float = TIMEOUT_SECONDS) -> None:
        url = (url or os.environ.get("KERNELGROVE_URL") or f"http://127.0.0.1:{DEFAULT_PORT}").strip()
        token = (token or os.environ.get("KERNELGROVE_TOKEN") or "").strip()
        try:
            parts = urlsplit(url)
            self.place = f"{parts.hostname}:{parts.port}" if parts.port else str(parts.hostname)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.password:
                raise ValueError
            base = httpx2.URL(f"{url.rstrip('/').removesuffix('/v1')}/v1")
        except (ValueError, httpx2.InvalidURL):
            raise InputError("the coordinator's URL must look like http://HOST:PORT or https://HOST") from None
        if not (token and token.isascii() and token.isprintable()):
            raise InputError("the coordinator needs a token, of printable ASCII: set KERNELGROVE_TOKEN")
        self._http = httpx2.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            timeout=httpx2.Timeout(timeout, connect=5),
            # A proxy for the internet must not be sent what is meant for this host.
            trust_env=parts.hostname not in LOOPBACK,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def submit(self, request: SearchRequest, idempotency_key: str | None = None) -> SearchSummary:
        """The same key gives the same search, so a request whose answer was lost can be sent again."""
        key = {"Idempotency-Key": quote(idempotency_key or secrets.token_hex(16))}
        return self._ask(SearchSummary, "POST", "searches", request, headers=key)

    def search(self, search_id: str) -> SearchSummary:
        return self._ask(SearchSummary, "GET", _of(search_id))

    def searches(self, state: State | None = None) -> Iterator[SearchSummary]:
        """Newest first."""
        return self._pages(Page[SearchSummary], "searches", state=state)

    def cancel(self, search_id: str) -> SearchSummary:
        return self._ask(SearchSummary, "POST", f"{_of(search_id)}/cancel")

    def pause(self, search_id: str) -> SearchSummary:
        return self._ask(SearchSummary, "POST", f"{_of(search_id)}/pause")

    def resume(self, search_id: str, budget: Budget | None = None) -> SearchSummary:
        return self._ask(SearchSummary, "POST", f"{_of(search_id)}/resume", ResumeRequest(budget=budget))

    def archive(self, search_id: str, hardware: str | None = None) -> list[KernelSummary]:
        """The elites, lane by lane, fastest first."""
        return list(self._pages(Page[KernelSummary], f"{_of(search_id)}/archive", hardware=hardware))

    def kernels(
        self, search_id: str, hardware: str | None = None, status: Status | None = None
    ) -> Iterator[KernelSummary]:
        """Oldest first."""
        return self._pages(Page[KernelSummary], f"{_of(search_id)}/kernels", hardware=hardware, status=status)

    def kernel(self, kernel_id: int) -> KernelDetail:
        return self._ask(KernelDetail, "GET", f"kernels/{kernel_id:d}")

    def add_kernel(self, search_id: str, source: str, hardware: str | None = None) -> list[KernelSummary]:
        request = KernelRequest(source=source, hardware=hardware)
        return list(self._ask(Page[KernelSummary], "POST", f"{_of(search_id)}/kernels", request).items)

    def events(self, search_id: str, after: int = 0) -> Iterator[Judged | SearchSummary]:
        """Each verdict once, and the summary as it changes, until the search stops."""
        heard = time.monotonic()
        while True:
            try:
                for event in self._stream(search_id, after):
                    heard, after = time.monotonic(), event.id if isinstance(event, Judged) else after
                    yield event
                    if isinstance(event, SearchSummary) and event.state not in ACTIVE:
                        return
                heard = time.monotonic()
            except ServiceError as error:
                if not error.passing or time.monotonic() - heard > PATIENCE_SECONDS:
                    raise
            time.sleep(0.5)

    def wait(self, search_id: str) -> SearchSummary:
        """Until the search has finished, failed, been cancelled or been paused."""
        for _ in self.events(search_id, after=self.NO_VERDICTS):
            pass
        return self.search(search_id)

    def check(self, request: CheckRequest) -> Check:
        """Waits for the verdict."""
        check, heard = self._ask(Check, "POST", "checks", request, wait=0), time.monotonic()
        while check.state in ACTIVE:
            try:
                check, heard = self._ask(Check, "GET", f"checks/{check.id}", wait=20), time.monotonic()
            except ServiceError as error:
                if not error.passing or time.monotonic() - heard > PATIENCE_SECONDS:
                    raise
                time.sleep(0.5)
        return check

    def workers(self) -> list[Worker]:
        return list(self._ask(Page[Worker], "GET", "workers").items)

    def models(self) -> list[str]:
        return list(self._ask(Page[str], "GET", "models").items)

    def tokens(self) -> list[Token]:
        return list(self._ask(Page[Token], "GET", "tokens").items)

    def create_token(self, name: str, role: Role) -> NewToken:
        return self._ask(NewToken, "POST", "tokens", TokenRequest(name=name, role=role))

    def revoke_token(self, name: str) -> Token:
        return self._ask(Token, "DELETE", f"tokens/{_segment(name)}")

    def _pages(self, kind: type[Page[Answer]], path: str, **query: str | None) -> Iterator[Answer]:
        cursor = None
        while True:
            page = self._ask(kind, "GET", path, headers=None, cursor=cursor, **query)
            yield from page.items
            if (cursor := page.next) is None:
                return

    def _ask(
        self,
        kind: type[Answer],
        method: str,
        path: str,
        body: BaseModel | None = None,
        /,
        headers: Mapping[str, str] | None = None,
        **query: str | int | None,
    ) -> Answer:
        given = {name: value for name, value in query.items() if value is not None}
        # Fields left unset keep the coordinator's defaults, and an older coordinator never sees a newer one.
        content = body.model_dump_json(exclude_unset=isinstance(body, Request)) if body else None
        try:
            response = self._http.request(method, path, content=content, params=given or None, headers=headers)
            self._require_success(response)
            return kind.model_validate_json(response.content)
        except httpx2.HTTPError as error:
            raise self._unreachable(error) from None
        except ValidationError:
            raise ServiceError(502, f"{self.place} does not answer like a Kernelgrove coordinator") from None

    def _stream(self, search_id: str, after: int) -> Iterator[Judged | SearchSummary]:
        kinds: dict[str, type[Judged | SearchSummary]] = {"verdict": Judged, "search": SearchSummary}
        try:
            with self._http.sse(
                f"{_of(search_id)}/events", headers={"Last-Event-ID": str(after)}, max_event_size=None
            ) as events:
                self._require_success(events.response)
                yield from (
                    kinds[event.event].model_validate_json(event.data) for event in events if event.event in kinds
                )
        except httpx2.HTTPError as error:
            raise self._unreachable(error) from None

    def _unreachable(self, error: Exception) -> ServiceError:
        return ServiceError(None, f"cannot reach the coordinator at {self.place}: {error or type(error).__name__}")

    def _require_success(self, response: httpx2.Response) -> None:
        if response.is_success:
            return
        response.read()
        try:
            detail = str(response.json()["detail"])
        except (ValueError, LookupError, TypeError):
            detail = f"{self.place} answered HTTP {response.status_code}"
        raise ServiceError(response.status_code, detail)


def _segment(text: str) -> str:
    return quote(text, safe="").replace(".", "%2E") or "%20"


def _of(search_id: str) -> str:
    return f"searches/{_segment(search_id)}"
