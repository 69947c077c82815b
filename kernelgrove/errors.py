from pydantic import ValidationError


class InputError(Exception):
    """The user's input is at fault. The message is one line that names the cause."""


def explain(error: ValidationError) -> str:
    """The first fault in a record, on one line."""
    first = error.errors()[0]
    place = ".".join(str(part) for part in first["loc"])
    if first["type"] == "extra_forbidden":
        return f"unknown key {place!r}"
    message = first["msg"].removeprefix("Value error, ")
    return f"{place}: {message[0].lower()}{message[1:]}" if place else message
