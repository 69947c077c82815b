import sys
from pathlib import Path

import torch

from kernelgrove import InputError
from kernelgrove.hotspots import Order
from workers.devices import open_device
from workers.devices.detection import choose_device, device_lock
from workers.wholes import REFUSED, comparing, surveying
from workers.wholes.whole import Whole

answer, order = Path(sys.argv[1]), Order.model_validate_json(sys.stdin.read())
try:
    name = choose_device(order.device)
    torch.set_grad_enabled(False)
    whole = Whole(order, open_device(name), device_lock(name))
    result = surveying.survey(whole, order) if order.task == "survey" else comparing.compare(whole, order)
    answer.write_text(result.model_dump_json(), encoding="utf-8")
except InputError as error:
    answer.write_text(str(error), encoding="utf-8", errors="replace")
    sys.exit(REFUSED)
