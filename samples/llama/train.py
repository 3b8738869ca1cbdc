"""Trains a `transformers` Llama on Heddle's operations, for a few steps on random tokens."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, AutoModelForCausalLM, LlamaConfig
from transformers.models.llama import modeling_llama as llama

import heddle

IGNORED_LABEL = -100
fused_mlp = heddle.build(Path(__file__).with_name("train_mlp.cpp")).mlp


def attention(
    module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scaling: float, dropout: float = 0, **_: Any
) -> tuple[Tensor, None]:
    """Causal, with no padding mask. `transformers` has heads before tokens."""
    if mask is not None or dropout:
        raise ValueError("this attention takes no mask and no dropout; pad on the right, with labels of -100")
    return heddle.attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), causal=True, scale=scaling), None


def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """`cos` and `sin` have a row for each token, or for those of one sequence, and hold each angle twice."""
    tables = [table.flatten(0, 1)[:, : q.shape[-1] // 2] for table in (cos, sin)]
    rows = torch.arange(len(q) * q.shape[2], device=q.device).view(len(q), -1) % len(tables[0])
    q, k = heddle.rope(q.transpose(1, 2), k.transpose(1, 2), *tables, rows)
    return q.transpose(1, 2), k.transpose(1, 2)


def loss(logits: Tensor, labels: Tensor, num_items_in_batch: Tensor | None = None, **_: Any) -> Tensor:
    following = nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED_LABEL)
    count = (following != IGNORED_LABEL).sum() if num_items_in_batch is None else num_items_in_batch
    return heddle.cross_entropy(logits, following).sum() / count


class Linear(nn.Linear):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        return heddle.gemm(x, self.weight, self.bias)


class MLP(llama.LlamaMLP):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        return fused_mlp(x, self.gate_proj.weight, self.up_proj.weight, self.down_proj.weight)[0]


class Norm(llama.LlamaRMSNorm):  # type: ignore[misc]
    def add_and_normalize(self, terms: tuple[Tensor, Tensor] | Tensor) -> Any:
        """The normalized sum, and the sum. The first layer has only one term."""
        if isinstance(terms, Tensor):
            return heddle.rmsnorm(terms, self.weight, eps=self.variance_epsilon), terms
        return heddle.rmsnorm(terms[0], self.weight, residual=terms[1], eps=self.variance_epsilon)

    def forward(self, terms: tuple[Tensor, Tensor]) -> Tensor:
        return self.add_and_normalize(terms)[0]


class Layer(llama.LlamaDecoderLayer):  # type: ignore[misc]
    """Hands on its output and the residual stream apart, for the next norm to add."""

    def forward(self, terms: tuple[Tensor, Tensor] | Tensor, **options: Any) -> tuple[Tensor, Tensor]:
        x, residual = self.input_layernorm.add_and_normalize(terms)
        x, residual = self.post_attention_layernorm.add_and_normalize((self.self_attn(x, **options)[0], residual))
        return self.mlp(x), residual


def use_heddle(model: Any) -> None:
    """The parameters and their names stay. RoPE has no interface, so it changes for every Llama in the process."""
    if model.config.mlp_bias or model.config.hidden_act not in ("silu", "swish"):
        raise ValueError("the fused MLP needs a config with mlp_bias false and hidden_act silu")
    AttentionInterface.register("heddle", attention)
    # Without this, a caller's mask would be dropped unseen.
    AttentionMaskInterface.register("heddle", lambda attention_mask, **_: attention_mask)
    model.set_attn_implementation("heddle")
    llama.apply_rotary_pos_emb = rope
    model.loss_function = loss
    replacements = {nn.Linear: Linear, llama.LlamaMLP: MLP, llama.LlamaRMSNorm: Norm, llama.LlamaDecoderLayer: Layer}
    for module in model.modules():
        module.__class__ = replacements.get(type(module), type(module))


@torch.compile(fullgraph=True, dynamic=False)  # type: ignore[untyped-decorator]
def batch_loss(model: Any, tokens: Tensor) -> Tensor:
    """Were the logits a result too, the compiler would make a gradient of zeros for them."""
    return model(tokens, labels=tokens, use_cache=False).loss


def losses(model: Any, tokens: Tensor, steps: int) -> Iterator[float]:
    """Learns one batch by heart."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    for _ in range(steps):
        optimizer.zero_grad()
        result = batch_loss(model, tokens)
        result.backward()
        optimizer.step()
        yield result.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="a config.json, or a folder that has one")
    for name, default in (("--batch", 4), ("--seq", 4096), ("--steps", 20)):
        parser.add_argument(name, type=int, default=default, help=f"by default {default}")
    options = parser.parse_args()
    config = LlamaConfig.from_pretrained(options.config, local_files_only=True)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        tokens = torch.randint(config.vocab_size, (options.batch, options.seq))
    use_heddle(model)
    for step, value in enumerate(losses(model, tokens, options.steps)):
        print(f"step {step}: loss {value:.4f}")


if __name__ == "__main__":
    main()
