"""Races samples/llama/train.py against the same model under torch.compile, with cuDNN's attention."""

import argparse
import copy
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AutoModelForCausalLM, LlamaConfig
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.models.llama import modeling_llama as llama

SAMPLE = Path(__file__).resolve().parents[2] / "samples/llama"
sys.path.append(str(SAMPLE))
import train  # noqa: E402

PYTORCH_ROPE = llama.apply_rotary_pos_emb
STEPS_IN_A_TURN, TRAINING_STEPS, GREATEST_DIFFERENCE = 4, 20, 0.01


def make_models(config: Any) -> dict[str, Any]:
    torch.manual_seed(0)
    with torch.device("cuda"):
        peer = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    ours = copy.deepcopy(peer)
    train.use_heddle(ours)
    # Under its own name, a compiled "sdpa" gets a mask tensor, which is slower than is_causal.
    AttentionInterface.register("causal_sdpa", sdpa_attention_forward)
    peer.set_attn_implementation("causal_sdpa")
    return {"Heddle": ours, "PyTorch": peer}


def select(name: str) -> None:
    llama.apply_rotary_pos_emb = train.rope if name == "Heddle" else PYTORCH_ROPE


def seconds_each(model: Any, tokens: Tensor, steps: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(steps):
        train.batch_loss(model, tokens).backward()
        model.zero_grad()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / steps


def race(models: dict[str, Any], tokens: Tensor) -> None:
    seconds = dict.fromkeys(models, 0.0)
    for name in [*models, *reversed(models)]:
        select(name)
        seconds_each(models[name], tokens, STEPS_IN_A_TURN)
        seconds[name] += seconds_each(models[name], tokens, STEPS_IN_A_TURN) / 2
    times = ", ".join(f"{name} {value * 1e3:.1f} ms" for name, value in seconds.items())
    print(f"forward and backward: {times}, ratio {seconds['PyTorch'] / seconds['Heddle']:.3f}")


def compare_losses(models: dict[str, Any], tokens: Tensor) -> None:
    curves = []
    for name, model in models.items():
        select(name)
        curves.append(torch.tensor(list(train.losses(model, tokens, TRAINING_STEPS))))
        print(f"{name}'s losses: {' '.join(f'{value:.3f}' for value in curves[-1])}")
    difference = float((curves[0] / curves[1] - 1).abs().max())
    print(f"they differ by at most {difference:.3%}")
    if not difference <= GREATEST_DIFFERENCE:
        sys.exit(f"that is over {GREATEST_DIFFERENCE:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?", type=Path, default=SAMPLE / "sizes/1b", help="a folder with a config.json")
    config = LlamaConfig.from_pretrained(parser.parse_args().config, local_files_only=True)
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    print(torch.cuda.get_device_name())
    models = make_models(config)
    tokens = torch.randint(config.vocab_size, (4, 4096), device="cuda")
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        race(models, tokens)
        compare_losses(models, tokens)


if __name__ == "__main__":
    main()
