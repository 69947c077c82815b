import pytest
import torch

from workers.judge.roofline import Work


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
