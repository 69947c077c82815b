"""Each kind of device is one module behind the `Device` protocol."""

from workers.devices.device import Device

__all__ = ["Device", "open_device"]


def open_device(name: str) -> Device:
    """`name` is `cpu` or `cuda:N`. Call after the last fork: a CUDA context does not survive one."""
    if name == "cpu":
        from workers.devices.cpu import Cpu

        return Cpu()
    from workers.devices.nvidia import Nvidia

    return Nvidia(name)
