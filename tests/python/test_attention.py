"""The attention operations against plain PyTorch in f64."""

from itertools import pairwise

import pytest
from torch_support import DEVICE, needs_gpu, torch

import heddle


def normals(*shape, grad=False):
    return torch.randn(shape).to(DEVICE, torch.bfloat16).requires_grad_(grad)


def i32(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def exact(q, k, v, causal=False, window=0, softcap=0, bias=0, mask=True, sinks=None, scale=None):
    """For [batch, seq, heads, dim]."""
    k, v = (x.double().repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q.double(), k) * (scale or q.shape[-1] ** -0.5)
    scores = (softcap * torch.tanh(scores / softcap) if softcap else scores) + bias
    keys = torch.arange(k.shape[1], device=DEVICE)
    distance = torch.arange(k.shape[1] - q.shape[1], k.shape[1], device=DEVICE)[:, None] - keys
    seen = ((distance >= 0) | (not causal)) & ((distance < window) | (window == 0)) & mask
    weights = scores.exp() * seen
    total = weights.sum(-1, keepdim=True) + (0 if sinks is None else sinks.double().exp()[:, None, None])
    return torch.einsum("bhqk,bkhd->bqhd", weights / total.masked_fill(total == 0, 1), v)


def check_close(found, expected, limit=4e-3):
    assert found.shape == expected.shape
    assert (found.double() - expected).norm() <= limit * expected.norm()


def check_with_gradients(ours, theirs, *inputs):
    found, expected = ours(*inputs), theirs(*inputs)
    check_close(found, expected)
    do = normals(*found.shape)
    for each, wanted in zip(*(torch.autograd.grad(y, inputs, do.to(y.dtype)) for y in (found, expected)), strict=True):
        check_close(each, wanted.double(), 6e-3)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True, "scale": 0.2},
        {"causal": True, "window": 20, "softcap": 2.0},
        {"bias": (1, 4, 70, 50), "mask": (2, 1, 1, 50), "sinks": (4,)},
    ],
)
def test_attention_has_its_gradient(options):
    options = {name: normals(*value) if isinstance(value, tuple) else value for name, value in options.items()}
    if "mask" in options:
        options["mask"] = options["mask"] > -0.5
    q, k, v = normals(2, 70, 4, 40, grad=True), normals(2, 50, 2, 40, grad=True), normals(2, 50, 2, 40, grad=True)
    check_with_gradients(lambda *x: heddle.attention(*x, **options), lambda *x: exact(*x, **options), q, k, v)


def test_a_ragged_batch_gives_zeros_outside_its_sequences():
    cuts = [3, 3, 70, 75]
    offsets = i32(cuts)

    def one_by_one(*inputs):
        parts = [exact(*(x[None, a:b] for x in inputs), causal=True)[0] for a, b in pairwise(cuts)]
        return torch.nn.functional.pad(torch.cat(parts), (0, 0, 0, 0, 3, 5))

    check_with_gradients(
        lambda *x: heddle.attention(*x, cu_seqlens_q=offsets, cu_seqlens_k=offsets, causal=True),
        one_by_one,
        *(normals(80, 2, 64, grad=True) for _ in range(3)),
    )


def test_the_gradient_compiles_and_refuses_what_it_lacks():
    inputs = [normals(1, 40, 2, 32, grad=True) for _ in range(3)]
    compiled = torch.compile(lambda *x: heddle.attention(*x, causal=True) * 2, fullgraph=True, backend="aot_eager")
    check_with_gradients(compiled, lambda *x: exact(*x, causal=True) * 2, *inputs)
    o, lse = heddle.attention(*inputs, lse=True, config="keys=64")
    assert torch.autograd.grad(o.sum(), inputs[0], retain_graph=True)[0].isfinite().all()
    with pytest.raises(heddle.Error, match="dlse"):
        lse.sum().backward()
    with pytest.raises(heddle.Error, match=r"bias requires a gradient.*only dq, dk, dv"):
        heddle.attention(*inputs, bias=normals(1, 1, 40, 40, grad=True)).sum().backward()


@needs_gpu
def test_the_deterministic_gradient_has_the_same_bits_on_every_run():
    q, k, v, do = (normals(1, 4096, 4, 128, grad=True) for _ in range(4))
    runs = [torch.autograd.grad(heddle.attention(q, k, v, deterministic=True), (q, k, v), do) for _ in range(4)]
    assert all(torch.equal(a, b) for run in runs[1:] for a, b in zip(run, runs[0], strict=True))


def gathered(cache, table, length):
    return cache.double()[table].flatten(0, 1)[None, :length]


@pytest.mark.parametrize("seq", [1, 3, 40])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_paged_attention_takes_a_cache_with_its_heads_before_its_rows(seq, dtype):
    lengths, table = [45, 120], torch.randperm(20, dtype=torch.int32, device=DEVICE).view(2, 10)
    k, v = normals(20, 2, 2, 12, 64).to(dtype).transpose(2, 3).unbind(1)
    q = normals(2, seq, 6, 64)
    scales = {"k_scale": 0.5, "v_scale": 3.0} if dtype != q.dtype else {}
    o = heddle.paged_attention(q, k, v, table, i32(lengths), **scales)
    for index, length in enumerate(lengths):
        own_k, own_v = (
            gathered(x, table[index], length) * scales.get(name, 1) for x, name in ((k, "k_scale"), (v, "v_scale"))
        )
        check_close(o[index], exact(q[None, index], own_k, own_v, causal=True)[0])


def test_mla_decode_takes_its_values_from_its_keys():
    cache, q, table = normals(4, 64, 576), normals(1, 2, 16, 576), i32([[3, 1]])
    latents = gathered(cache, table[0], 100)[:, :, None]
    expected = exact(q, latents, latents[..., :512], causal=True, scale=0.07)
    check_close(heddle.mla_decode(q, cache, table, i32([100]), scale=0.07), expected)


@needs_gpu
def test_a_captured_decode_follows_its_lengths():
    k, v, q = normals(768, 16, 2, 128), normals(768, 16, 2, 128), normals(3, 8, 128)
    table, lengths = torch.randperm(768, dtype=torch.int32, device=DEVICE).view(3, 256), i32([1, 1, 1])
    heddle.paged_attention(q, k, v, table, lengths)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        o = heddle.paged_attention(q, k, v, table, lengths)
    for counts in ([4096, 17, 900], [5, 3000, 0]):
        lengths.copy_(i32(counts))
        graph.replay()
        for index, count in enumerate(counts):
            own = (gathered(x, table[index], count) for x in (k, v))
            check_close(o[index], exact(q[None, None, index], *own)[0, 0])
