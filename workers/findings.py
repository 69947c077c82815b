from typing import Literal

from pydantic import TypeAdapter

from kernelgrove.record import Record


class Finding(Record):
    """One line of `kernelgrove doctor`. A search can do without what is `missing`, but not with what is `broken`."""

    name: str
    status: Literal["ok", "missing", "broken"]
    detail: str
    remedy: str = ""


FINDINGS = TypeAdapter(list[Finding])
