from kernelgrove.kernel import Language
from kernelgrove.record import Record


class Hardware(Record):
    name: str
    """The hardware class, such as `nvidia-h200`. Times are compared only within one."""
    device: str
    languages: tuple[Language, ...]
    facts: dict[str, str]
    """What a kernel's author needs to know: cores, caches, instructions."""
    versions: dict[str, str]
