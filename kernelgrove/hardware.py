from typing import Annotated

from pydantic import Field

from kernelgrove.kernel import Language
from kernelgrove.record import Record

HardwareClass = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9._-]{0,199}$")]


class Hardware(Record):
    name: HardwareClass
    """The hardware class, such as `nvidia-h200`. Times are compared only within one."""
    device: str
    languages: tuple[Language, ...]
    facts: dict[str, str]
    """What a kernel's author needs to know: cores, caches, instructions."""
    versions: dict[str, str]
