"""What a user does with an exported package. It runs where Kernelgrove is not installed, and fails by an assertion."""

import contextlib
import copy
import pickle
import sys
import warnings
from pathlib import Path

import torch
from problem import Model, get_inputs

if sys.argv[1] == "hf":
    import kernels

    package = kernels.get_local_kernel(Path("hf"))
else:
    import fast as package

warnings.simplefilter("ignore", package.FallbackWarning)
reference, fast = Model(64), package.ModelNew(width=64)
fast.load_state_dict(reference.state_dict())


def goes(x=None, total=None, shift=0.5, ours=fast, theirs=reference):
    """Both the results and the input that is changed must be the reference's. Returns where the call went."""
    x = get_inputs()[0] if x is None else x
    total, before = torch.ones_like(x) if total is None else total, package.calls.copy()
    expected = theirs(x, their_total := total.clone(), shift)
    torch.testing.assert_close((ours(x, shift=shift, total=total), total), (expected, their_total))
    return " and ".join(package.calls - before)


assert goes().startswith("gradients")
fast(x := torch.ones(32, 64, requires_grad=True), torch.ones(32, 64), 0.5)["y"].sum().backward()
torch.testing.assert_close((fast.scale.grad, x.grad[0]), (torch.full((64,), 32.0), reference.scale.detach()))

with torch.no_grad():
    x, drawn = torch.randn(32, 64), torch.get_rng_state()
    assert (goes(x), torch.equal(drawn, torch.get_rng_state())) == ("kernel", True)
    assert goes(torch.randn(33, 64)) == "another shape"
    assert goes(torch.randn(64, 32).T) == "other strides"
    assert goes(torch.randn(32, 64).double()) == "another dtype"
    assert goes(torch.randn(32 * 64 + 1)[1:].view(32, 64)) == "a tensor that is not aligned"
    assert goes(shift=2.0) == "other arguments"
    scale = fast.scale.data
    for data, cause in (
        (torch.cat([scale[:1], scale])[1:], "a tensor that is not aligned"),
        (scale.repeat_interleave(2)[::2], "other strides"),
        (scale[None], "another shape"),
        (scale.half(), "another dtype"),
        (scale, "kernel"),
    ):
        fast.scale.data = data
        assert goes(theirs=lambda *given: Model.forward(fast, *given)) == cause
    for odd in (x.to_sparse(), x.to_sparse_csr(), torch.nested.as_nested_tensor(x)):
        before = package.calls.copy()
        with contextlib.suppress(RuntimeError):  # The reference's own.
            fast(odd, x.clone(), 0.5)
        assert list(package.calls - before) == ["other arguments"]
    batch = torch.randn(2, 32, 64)
    torch.testing.assert_close(*(torch.vmap(lambda x, m=m: m(x, x.clone(), 0.5))(batch) for m in (fast, reference)))
    with torch.autocast("cpu"):
        assert goes() == "autocast"
    other = package.ModelNew(64, 3.0)
    assert goes(ours=other, theirs=lambda *given: Model.forward(other, *given)) == "other constructor arguments"

    for module in (reference, fast):
        module.scale.mul_(3)
    assert goes() == "kernel"
    for module in (reference, fast):
        module.scale.data.add_(1)
    if sys.argv[1] == "hf":  # That kernel keeps what it has made of its weights.
        package.refresh()
    assert goes() == "kernel"
    twin = copy.deepcopy(fast) if sys.argv[1] == "hf" else pickle.loads(pickle.dumps(fast))
    twin.load_state_dict((unrelated := Model(64)).state_dict())
    assert (goes(ours=twin, theirs=unrelated), goes()) == ("kernel", "kernel")

    compiled = torch.compile(fast, fullgraph=True, backend="aot_eager")
    assert [goes(ours=compiled), goes(torch.randn(8, 64), ours=compiled), goes(ours=compiled)] == [
        "kernel",
        "another shape",
        "kernel",
    ]
with torch.inference_mode():
    assert goes() == "kernel"
assert not [name for name in sys.modules if name.startswith("kernelgrove")]
