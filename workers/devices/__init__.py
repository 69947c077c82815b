"""Each kind of device is one module behind the `Device` protocol."""

from workers.devices.device import Device

__all__ = ["Device", "open_device"]


def open_device(name: str) -> Device:
    """`name` comes from `choose_device`. Call after the last fork: a GPU's context does not survive one."""
    if name == "cpu":
        from workers.devices.cpu import Cpu

        return Cpu()
    if not name.startswith("cuda"):
        from workers.devices.generic import GenericGpu

        return GenericGpu(name)
    from workers.devices.nvidia import Nvidia

    return Nvidia(name)
