"""A kernel is searched, exported, and installed where there is no Kernelgrove."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from kernelgrove import SearchRequest, ServiceError
from search_service.export import vendoring
from tests import services, training
from tests.judging import changed

PROBLEM = """import torch


class Model(torch.nn.Module):
    def __init__(self, width, gain=1.0):
        super().__init__()
        self.scale, self.gain = torch.nn.Parameter(torch.randn(width)), gain

    def forward(self, x, total, shift):
        y = x
        for _ in range(200):
            y = y * 1
        total.add_(x)
        return {"y": y * self.scale * self.gain + shift, "x": x.clone()}


def get_inputs():
    return [torch.randn(32, 64), torch.randn(32, 64), 0.5]


def get_init_inputs():
    return [64]
"""
LIVE = '''import torch
from kernelgrove.runtime import cpp

ROWS = 32
TUNE = {"ROWS": [32]}
library = cpp(r"""
extern "C" void run(const float* x, float* total, const float* scale, float* y) {
    for (int i = 0; i < ROWS * 64; i++) total[i] += x[i], y[i] = x[i] * scale[i % 64] + 0.5f;
}
""", {"ROWS": ROWS})


class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.randn(width))

    def forward(self, x, total, shift):
        library.run(x, total, self.scale, y := torch.empty_like(x))
        return {"y": y, "x": x.clone()}
'''
HOOKED = changed(
    changed(LIVE, '{"y": y, "x": x.clone()}', '{"y": -y, "x": x.clone()}'),
    "torch.randn(width))",
    'torch.randn(width))\n        self.register_forward_hook(lambda _, given, out: out | {"y": -out["y"]})',
)
PACKED = changed(LIVE, "self.scale, y :=", 'vars(self).setdefault("packed", self.scale.clone()), y :=')


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("an export")
    (folder / "problem.py").write_text(PROBLEM)
    (folder / "usage.py").write_text(Path(__file__).with_name("usage.py").read_text())
    venv.create(folder / "bare", symlinks=True)
    # Torch comes from here. The path of our own editable installation does not: that takes a .pth file of its own.
    next(folder.glob("bare/lib/*/site-packages")).joinpath("torch.pth").write_text(sysconfig.get_path("purelib"))
    assert "No module named 'kernelgrove'" in bare(folder, "-c", "import kernelgrove").stderr
    return folder


@pytest.fixture(scope="module")
def coordinator(folder):
    with services.Coordinator(folder) as coordinator:
        client, fields = coordinator.client, {"budget": {"evals": 1}, "baselines": ("eager",), "disable": ("all",)}
        kernels = (LIVE, PACKED, HOOKED)
        searches = [client.submit(SearchRequest(problem=PROBLEM, kernels=(one,), **fields)) for one in kernels]
        coordinator.live, coordinator.packed, coordinator.hooked = (client.wait(search.id).id for search in searches)
        yield coordinator


def bare(folder, *arguments, **variables):
    variables = services.environment() | {"HF_HUB_OFFLINE": "1", **variables}
    command = [folder / "bare/bin/python", *arguments]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


def export(folder, *arguments, **settings):
    command, variables = [*services.COMMAND, "export", *arguments], services.environment(**settings)
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


def test_a_package_is_right_where_it_was_verified_and_falls_back_elsewhere(folder, coordinator):
    done = export(folder, coordinator.live, "--out", "package", "--name", "fast", "--json", home=coordinator.home)
    assert json.loads(done.stdout) == {"path": str(folder / "package"), "name": "fast", "format": "pip"}
    assert "TUNE" not in (folder / "package/fast/_kernel0.py").read_text()
    pip = [sys.executable, "-m", "pip", "--python", folder / "bare/bin/python", "install", "--no-deps", "--no-index"]
    subprocess.run([*pip, "--no-build-isolation", folder / "package"], check=True)
    for arguments in (("usage.py", "pip"), ("-m", "fast", "test")):
        done = bare(folder, *arguments)
        assert done.returncode == 0, done.stderr[-3000:]

    script = """import fast, problem, torch
ours, inputs = fast.ModelNew(64).requires_grad_(False), problem.get_inputs()
torch.testing.assert_close(ours(*inputs), problem.Model.forward(ours, *inputs))"""
    done = bare(folder, "-c", script, CXX="false")
    assert (done.returncode, "FallbackWarning" in done.stderr, "CompileError" in done.stderr) == (0, True, True)
    assert "is not empty" in export(folder, coordinator.live, "--out", "package", home=coordinator.home).stderr


def test_a_kernel_keeps_its_own_hooks(folder, coordinator):
    export(folder, coordinator.hooked, "--out", "hooks", "--name", "hooked", home=coordinator.home).check_returncode()
    script = """import hooked, problem, torch
ours, inputs = hooked.ModelNew(64).requires_grad_(False), problem.get_inputs()
torch.testing.assert_close(ours(*inputs), problem.Model.forward(ours, *inputs))
print(*hooked.calls)"""
    done = bare(folder, "-c", script, PYTHONPATH=str(folder / "hooks"))
    assert done.stdout == "kernel\n", done.stderr[-3000:]


def test_the_kernels_library_loads_one_that_repacks_its_weights(folder, coordinator):
    done = export(
        folder, coordinator.packed, "--out", "hf", "--format", "hf", url=coordinator.url, token=services.TOKEN
    )
    assert done.returncode == 0, done.stderr
    done = bare(folder, "usage.py", "hf")
    assert done.returncode == 0, done.stderr[-3000:]

    # As for a build of torch that no variant names.
    shutil.rmtree(folder / "hf/build/torch-cpu")
    done = bare(folder, "-c", "import kernels, pathlib; kernels.get_local_kernel(pathlib.Path('hf')).ModelNew(64)")
    assert done.returncode == 0, done.stderr[-3000:]


def test_a_search_at_several_shapes_with_gradients_gives_a_package_that_trains(folder, coordinator):
    for name, text in (
        ("square.py", training.PROBLEM),
        ("both.py", training.KERNEL),
        ("rows.csv", "Rows;Calls\n2;1\n4;3"),
    ):
        (folder / name).write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    options = (
        "square.py --shapes rows.csv --backward --from both.py --evals 1 --baselines eager --without all --out kernels"
    )
    variables = services.environment(url=coordinator.url, token=services.TOKEN)
    said = subprocess.check_output(
        [*services.COMMAND, "submit", *options.split()], cwd=folder, env=variables, text=True
    )
    assert "Trusted for rows 1 to 4, having passed rows=1; rows=3\n" in said
    assert (folder / "kernels/shape1/kernel.py").read_text() == training.KERNEL
    search = next(coordinator.client.searches())
    assert [(lane.sizes, lane.weight) for lane in search.lanes] == [({"rows": 2}, 1), ({"rows": 4}, 3)]
    assert [elite.shape for elite in coordinator.client.archive(search.id, shape=1)] == [1]

    (folder / "trained.zip").write_bytes(coordinator.client.export(search.id, "trained"))
    shutil.unpack_archive(folder / "trained.zip", folder / "unpacked")
    done = bare(folder, "-c", Path(__file__).with_name("usage_in_training.py").read_text(), PYTHONPATH="unpacked")
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("name", ["my-kernel", "../up", "class", "torch", "x", 'a"b'])
def test_a_name_that_python_cannot_import_is_refused(coordinator, name):
    with pytest.raises(ServiceError, match="name: "):
        coordinator.client.export(coordinator.live, name)


def test_a_search_with_no_confirmed_kernel_is_refused(coordinator):
    search = coordinator.client.submit(SearchRequest(problem=PROBLEM, hardware=("absent",)))
    with pytest.raises(ServiceError, match="has no confirmed kernel"):
        coordinator.client.export(search.id)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "from kernelgrove.runtime import (\n    cpp as é,\n)  # c",
            "from ._vendor.kernelgrove.runtime import cpp as é  # c",
        ),
        ("import os, kernelgrove.runtime", "import os; from ._vendor import kernelgrove"),
        ("é = 1; import kernelgrove.runtime as r", "é = 1; from ._vendor.kernelgrove import runtime as r"),
        ("'from kernelgrove import x'; import kernelgroves", "'from kernelgrove import x'; import kernelgroves"),
    ],
)
def test_every_way_to_import_the_loaders_is_turned_to_the_copy(before, after):
    assert vendoring.relocated(before, 1) == after
