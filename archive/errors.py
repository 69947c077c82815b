"""Why the archive refuses what a caller asks."""

from kernelgrove import InputError


class Unknown(InputError):
    """There is no such thing."""


class Conflict(InputError):
    """Not in its present state."""


class Full(InputError):
    """Not until some of what waits is done."""
