from types import SimpleNamespace

import pytest
import torch

from workers.judge import roofline
from workers.judge.roofline import Work
from workers.models import Declarations


@pytest.mark.parametrize(
    ("queued", "dtype", "half_rate", "ceiling", "splits"),
    [
        (True, torch.float32, 780, 260, True),
        (True, torch.float32, 100, 50, False),
        (True, torch.float16, 780, 780, False),
        (True, None, 780, 50, False),
        (False, torch.float32, 780, 50, False),
    ],
)
def test_float32_products_have_the_ceiling_of_three_float16_ones(
    monkeypatch, queued, dtype, half_rate, ceiling, splits
):
    monkeypatch.setattr(roofline, "bandwidth", lambda _: 1)
    monkeypatch.setattr(roofline, "matrix_rate", lambda _, kind: 50 if kind == torch.float32 else half_rate)
    matrix = torch.empty(8, 8, dtype=dtype, device="meta")
    with Work() as work:
        torch.mm(matrix, matrix) if dtype else torch.neg(matrix)
    found = roofline.measure(SimpleNamespace(queued=queued), work, 1, Declarations())
    assert (found.operations_per_second, found.splits_products) == (ceiling, splits)


@pytest.mark.parametrize("key_heads", [8, 2, 1])
def test_attention_is_counted_for_each_query_head(key_heads):
    # A GPU's own operators, which a CPU can run for their shapes.
    aten, batch, heads, length, width = torch.ops.aten, 3, 8, 16, 32
    query = torch.empty(batch, heads, length, width, dtype=torch.float16, device="meta")
    key = value = query[:, :key_heads]
    one_product = 2 * batch * heads * length * length * width
    with Work() as work:
        out, sums, *rest, _ = aten._scaled_dot_product_flash_attention(query, key, value)
        assert work.matrix == {torch.float16: 2 * one_product}
        aten._scaled_dot_product_flash_attention_backward(
            out, query, key, value, out, sums, *rest[:4], 0, False, *rest[4:]
        )
    assert work.matrix == {torch.float16: 7 * one_product}
