"""Prompts, the parsing of replies, and the two ways to reach a model."""

from pathlib import Path

from kernelgrove import InputError
from search_service.llm.model import Model
from search_service.llm.relay import Relay
from search_service.settings import Settings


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
    if settings.model.startswith("relay:"):
        if not (folder := settings.model.removeprefix("relay:")):
            raise InputError("--model relay:DIR needs a folder after the colon")
        return Relay(Path(folder).expanduser(), price)
    from search_service.llm.endpoint import Endpoint  # The openai package takes a second to import.

    return Endpoint(settings.model, settings.base_url, settings.reply_timeout, price)
