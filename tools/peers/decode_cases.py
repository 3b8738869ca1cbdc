"""The races of decoding: dense, paged and MLA. All but MLA have 32 heads on 8, of 128."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import torch
from attention_cases import CUDNN, FLASH, exact_head, last_head, sdpa, those_that_run
from cases import Case, Ceiling, is_installed, random_bf16, rotating
from torch import Tensor
from torch.nn.attention import SDPBackend

import heddle

HEADS, KV_HEADS, DIM = 32, 8, 128


def _dense(batch: int, keys: int) -> Case:
    q = random_bf16(batch, 1, HEADS, DIM)
    k, v = (random_bf16(batch, keys, KV_HEADS, DIM) for _ in range(2))
    contender = rotating(q, k, v)
    backends = CUDNN | FLASH
    # Each result is of the same numbers, whichever copy it came from.
    return Case(
        "decode",
        f"{batch} x {keys}",
        (k.nbytes + v.nbytes) / 1e9,
        "GB/s",
        contender(heddle.attention),
        those_that_run({name: contender(partial(sdpa, backend)) for name, backend in backends.items()}),
        lambda o: o[-1, 0, -4:],
        exact_head(q[-1, 0, -4:], last_head(k), last_head(v)),
    )


def decode() -> Iterator[Case]:
    for batch, keys in ((1, 32768), (8, 8192), (64, 2048)):
        yield _dense(batch, keys)


@cache
def read_ceiling() -> tuple[Callable[[], Tensor], float]:
    """A kernel that reads 2 GB, and those gigabytes."""
    words = random_bf16(2**30).view(torch.int32)
    source = Path(__file__).parents[2] / "samples/llama/read_ceiling.cpp"
    return partial(heddle.build(source).read_all, words), words.nbytes / 1e9


def page_table(lengths: list[int], page_size: int) -> tuple[Tensor, Tensor, int]:
    """Pages in a random order. Returns the table, the lengths, and the count of pages."""
    counts = [-(-length // page_size) for length in lengths]
    pages = torch.randperm(sum(counts), device="cuda", dtype=torch.int32).split(counts)
    table = torch.nn.utils.rnn.pad_sequence(list(pages), batch_first=True)
    return table, torch.tensor(lengths, device="cuda", dtype=torch.int32), sum(counts)


def paged_case(
    name: str,
    lengths: list[int],
    seq: int = 1,
    page_size: int = 16,
    dtype: torch.dtype = torch.bfloat16,
    **keys: object,
) -> Case:
    table, on_device, pages = page_table(lengths, page_size)
    q = random_bf16(len(lengths), seq, HEADS, DIM)
    k, v = (random_bf16(pages, page_size, KV_HEADS, DIM).to(dtype) for _ in range(2))
    own_k, own_v = (x.bfloat16()[table[-1]].flatten(0, 1)[None, : lengths[-1]] for x in (k, v))
    seen = torch.ones(seq, lengths[-1], device="cuda", dtype=torch.bool).tril(lengths[-1] - seq)
    return Case(
        "paged",
        name,
        sum(lengths) * (k[0, 0].nbytes + v[0, 0].nbytes) / 1e9,
        "GB/s",
        rotating(k, v)(lambda k, v: heddle.paged_attention(q, k, v, table, on_device, **keys)),
        {},
        last_head,
        exact_head(last_head(q), last_head(own_k), last_head(own_v), window=lengths[-1]),
        Ceiling(
            "the read ceiling",
            *read_ceiling(),
            lambda: sdpa(SDPBackend.CUDNN_ATTENTION, q[-1:], own_k, own_v, attn_mask=seen),
        ),
    )


def paged() -> Iterator[Case]:
    for batch, keys in ((1, 32768), (16, 4096), (64, 2048), (8, 512)):
        yield paged_case(f"{batch} x {keys}", [keys] * batch)
    uneven = torch.logspace(4, 14, 64, base=2)[torch.randperm(64, generator=torch.Generator().manual_seed(64))]
    yield paged_case("64 lengths from 16 to 16k", uneven.round().int().tolist())
    yield paged_case("64 x 2048, pages of 1", [2048] * 64, page_size=1)
    yield paged_case("64 x 2048, e4m3", [2048] * 64, dtype=torch.float8_e4m3fn)
    for seq in (4, 8):
        yield paged_case(f"64 x 2048, {seq} tokens each", [2048] * 64, seq)


def _prefill(dtype: torch.dtype) -> Case:
    batch, seq = 2, 4096
    table, lengths, pages = page_table([seq] * batch, 16)
    q = random_bf16(batch, seq, HEADS, DIM)
    k, v = (random_bf16(pages, 16, KV_HEADS, DIM).to(dtype) for _ in range(2))
    dense_k, dense_v = (x.bfloat16()[table].flatten(1, 2) for x in (k, v))
    return Case(
        "prefill",
        f"{batch} x {seq}, pages of 16, {dtype}",
        2 * q.numel() * seq / 1e12,
        "TFLOP/s",
        partial(heddle.paged_attention, q, k, v, table, lengths),
        {"cuDNN, with no pages": partial(sdpa, SDPBackend.CUDNN_ATTENTION, q, dense_k, dense_v, is_causal=True)},
        last_head,
        exact_head(*map(last_head, (q, dense_k, dense_v)), window=seq),
    )


def prefill() -> Iterator[Case]:
    yield from map(_prefill, (torch.bfloat16, torch.float8_e4m3fn))


def mla_case(heads: int, seq: int, lengths: list[int], **keys: object) -> Case:
    import flash_mla

    table, on_device, pages = page_table(lengths, 64)
    q, latents = random_bf16(len(lengths), seq, heads, 576), random_bf16(pages, 64, 576)
    # Its first call plans the splits, and later ones keep that plan.
    plan, _ = flash_mla.get_mla_metadata()
    peer = partial(flash_mla.flash_mla_with_kvcache, q, latents[:, :, None], table, on_device, 512, plan)
    own = latents[table[-1]].flatten(0, 1)[: lengths[-1]]
    is_compute_bound = heads * seq > 64
    return Case(
        "mla",
        f"{len(lengths)} x {min(lengths)} to {max(lengths)}, {heads} heads, {seq} queries",
        2 * sum(lengths) * heads * seq * (576 + 512) / 1e12 if is_compute_bound else 2 * 576 * sum(lengths) / 1e9,
        "TFLOP/s" if is_compute_bound else "GB/s",
        partial(heddle.mla_decode, q, latents, table, on_device, **keys),
        {"FlashMLA": lambda: peer(causal=True, use_legacy=True)[0]},
        lambda o: o[-1, -1],
        exact_head(q[-1, -1], own, own[:, :512]),
    )


def mla() -> Iterator[Case]:
    if is_installed("flash_mla", "sgl-flash-mla", "mla"):
        for heads, seq in ((16, 1), (128, 1), (128, 2)):
            yield mla_case(heads, seq, [4096] * 128)
        yield mla_case(128, 1, torch.randint(64, 8192, (128,), generator=torch.Generator().manual_seed(128)).tolist())


GROUPS: dict[str, Callable[[], Iterator[Case]]] = {each.__name__: each for each in (decode, paged, prefill, mla)}
