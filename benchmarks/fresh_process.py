"""What the judge is compared with: one Python process for one kernel, one comparison and ten timed calls."""

import runpy
import sys
import time

import torch


def main(problem_file: str, kernel_file: str, device: str) -> None:
    problem, kernel = runpy.run_path(problem_file), runpy.run_path(kernel_file)
    with torch.device(device), torch.no_grad():
        reference = problem["Model"](*problem["get_init_inputs"]())
        model = kernel["ModelNew"](*problem["get_init_inputs"]())
        model.load_state_dict(reference.state_dict())
        inputs = problem["get_inputs"]()
        torch.testing.assert_close(model(*inputs), reference(*inputs), rtol=0.03, atol=0.03)
        began = time.perf_counter()
        for _ in range(10):
            model(*inputs)
        if device == "cuda":
            torch.cuda.synchronize()
        print((time.perf_counter() - began) / 10)


if __name__ == "__main__":
    main(*sys.argv[1:])
