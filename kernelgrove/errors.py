from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError


class InputError(Exception):
    """The user's input is at fault. The message is one line that names the cause."""


def explain(error: ValidationError) -> str:
    """The first fault in a record, on one line."""
    return explain_fault(error.errors()[0])


def explain_fault(first: Mapping[str, Any]) -> str:
    place = ".".join(str(part) for part in first["loc"])
    if first["type"] == "extra_forbidden":
        return f"unknown key {place!r}"
    message = first["msg"].removeprefix("Value error, ")
    return f"{place}: {message[0].lower()}{message[1:]}" if place else message


class ServiceError(Exception):
    """A coordinator refused a request, or could not be reached: then `status` is None."""

    def __init__(self, status: int | None, detail: str) -> None:
        super().__init__(detail)
        self.status = status

    @property
    def passing(self) -> bool:
        """Whether the same request may work later."""
        return self.status is None or self.status >= 500
