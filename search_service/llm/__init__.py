"""Prompts, the parsing of replies, and the two ways to reach a model."""

from pathlib import Path

from kernelgrove import InputError
from search_service.llm.model import Model
from search_service.llm.relay import Relay
from search_service.settings import Price, Settings


def open_model(settings: Settings) -> Model | None:
    """None unless the user chose one: a key in the environment is no such choice."""
    if not settings.model:
        if settings.base_url:
            raise InputError("--base-url needs --model: name the model to ask there")
        if settings.max_cost is not None:
            raise InputError("--max-cost needs a model, and a price for it")
        return None
    price = settings.prices.get(settings.model)
    if settings.max_cost is not None and price is None:
        raise InputError(
            f'--max-cost needs a price: add prices."{settings.model}" = {{input = ..., output = ...}} '
            "(for a million tokens) to kernelgrove.toml"
        )
    return _open(settings.model, settings.base_url, "OPENAI_API_KEY", settings.reply_timeout, price)


def open_forecaster(settings: Settings) -> Model | None:
    """The forecaster's own model, if it has one: one of `models`, or another at the mutator's endpoint."""
    if not (name := settings.forecast_model):
        return None
    if name in settings.models:
        return open_offered(settings, name)
    if settings.max_cost is not None and name not in settings.prices:
        raise InputError(f"--max-cost needs a price for the forecaster's model {name} too")
    return _open(name, settings.base_url, "OPENAI_API_KEY", settings.reply_timeout, settings.prices.get(name))


def offered_names(settings: Settings) -> list[str]:
    """What a coordinator's callers may choose. The first is the default, if the operator has set `model`."""
    return list(dict.fromkeys([*filter(None, [default_name(settings)]), *settings.models]))


def default_name(settings: Settings) -> str | None:
    """A relay's folder is the operator's own business."""
    return "relay" if settings.model and settings.model.startswith("relay:") else settings.model


def price_of(settings: Settings, name: str) -> Price | None:
    real = settings.models[name].model if name in settings.models else settings.model
    return settings.prices.get(name) or settings.prices.get(real or "")


def open_offered(settings: Settings, name: str) -> Model:
    if offered := settings.models.get(name):
        # OpenAI's key goes to no other endpoint unless the operator says so.
        variable = offered.key_variable or (None if offered.base_url else "OPENAI_API_KEY")
        return _open(
            offered.model or name, offered.base_url, variable, settings.reply_timeout, price_of(settings, name)
        )
    if not settings.model or name != default_name(settings):
        raise InputError(
            f"this coordinator has no model {name!r}; it has: {', '.join([*offered_names(settings), 'none'])}"
        )
    return _open(settings.model, settings.base_url, "OPENAI_API_KEY", settings.reply_timeout, price_of(settings, name))


def _open(model: str, base_url: str | None, key_variable: str | None, timeout: float, price: Price | None) -> Model:
    if model.startswith("relay:"):
        if not (folder := model.removeprefix("relay:")):
            raise InputError("--model relay:DIR needs a folder after the colon")
        return Relay(Path(folder).expanduser(), price)
    from search_service.llm.endpoint import Endpoint  # The openai package takes a second to import.

    return Endpoint(model, base_url, timeout, price, key_variable)
