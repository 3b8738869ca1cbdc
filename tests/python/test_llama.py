"""The llama sample and its training example, against `transformers`."""

import copy
import importlib
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from torch_support import DEVICE, torch

transformers = pytest.importorskip("transformers")

ROOT = Path(__file__).resolve().parents[2]
SAMPLE = ROOT / "samples/llama"
PROGRAM = Path(os.environ.get("HEDDLE_BUILD_DIR", ROOT / "build")) / "bin/llama"
needs_program = pytest.mark.skipif(not PROGRAM.exists(), reason="needs the llama program: run tools/build")
TINY = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.1,
}


def random_model(sizes: str, **changes: Any) -> Any:
    config = transformers.LlamaConfig.from_pretrained(SAMPLE / "sizes" / sizes, **changes)
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for weight in model.parameters():
        if weight.dim() == 1:
            torch.nn.init.normal_(weight, 1, 0.2)
    return model


def generate(*words: Any) -> list[int]:
    printed = subprocess.run([PROGRAM, *map(str, words)], check=True, stdout=subprocess.PIPE).stdout
    return [int(line) for line in printed.split()]


@needs_program
@pytest.mark.parametrize("sizes", ["1b", "8b"])
def test_logits_are_as_close_to_f32_as_twice_those_of_transformers(sizes: str, tmp_path: Path) -> None:
    """On a GPU: all of the 1B model, and two layers of the 8B one after a prompt of two chunks."""
    if DEVICE == "cpu":
        model, length, steps, shard = random_model(sizes, **TINY), 9, 3, "40KB"
    elif sizes == "1b":
        model, length, steps, shard = random_model(sizes), 512, 32, "1GB"
    else:
        model, length, steps, shard = random_model(sizes, num_hidden_layers=2, vocab_size=32001), 2500, 32, "5GB"
    model.save_pretrained(tmp_path, max_shard_size=shard)
    prompt = torch.randint(model.config.vocab_size, (length,)).tolist()
    drawn = generate(tmp_path, *prompt, "-n", steps + 1, "--temperature", 1, "--ignore-eos", "--logits", tmp_path / "z")
    ours = torch.from_numpy(np.fromfile(tmp_path / "z", np.float32)).view(steps + 1, -1).to(DEVICE)

    tokens = torch.tensor([prompt + drawn[:-1]], device=DEVICE)
    with torch.no_grad():
        rounded = model(tokens, logits_to_keep=steps + 1).logits[0]
        exact = model.float()(tokens, logits_to_keep=steps + 1).logits[0]
    ratios = (ours - exact).norm(dim=1) / (rounded - exact).norm(dim=1)
    print(f"over the error of transformers: {ratios.mean():.2f} on average, and at most {ratios.max():.2f}")
    assert ratios.max() <= 2


@needs_program
@pytest.mark.skipif("HEDDLE_TEST_CHECKPOINT" not in os.environ, reason="HEDDLE_TEST_CHECKPOINT names no folder")
def test_a_real_checkpoint_gives_the_greedy_tokens_of_transformers() -> None:
    folder = os.environ["HEDDLE_TEST_CHECKPOINT"]
    prompt = transformers.AutoTokenizer.from_pretrained(folder)("The capital of France is", return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = model.generate(**prompt, max_new_tokens=8, do_sample=False)[0, prompt.input_ids.shape[1] :]
    assert generate(folder, *prompt.input_ids[0].tolist(), "-n", 8) == expected.tolist()


@needs_program
def test_text_goes_in_and_out(tmp_path: Path) -> None:
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({f"é{token}": token for token in range(TINY["vocab_size"])}, "é0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.enable_truncation(1)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    random_model("1b", **TINY).save_pretrained(tmp_path)
    command = [sys.executable, SAMPLE / "text.py", "--program", PROGRAM, tmp_path, "é7 é8", "-n", "2"]
    text = subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout
    assert text.split() == [f"é{token}" for token in generate(tmp_path, 7, 8, "-n", 2)]


@pytest.fixture
def train(monkeypatch: pytest.MonkeyPatch) -> Any:
    llama = importlib.import_module("transformers.models.llama.modeling_llama")
    monkeypatch.setattr(llama, "apply_rotary_pos_emb", llama.apply_rotary_pos_emb)  # So that it is put back.
    monkeypatch.syspath_prepend(SAMPLE)
    return importlib.import_module("train")


def test_the_training_example_has_the_gradients_of_pytorch(train: Any) -> None:
    ours = random_model("1b", **TINY)
    rounded, exact = copy.deepcopy(ours), copy.deepcopy(ours).float()
    tokens = torch.randint(TINY["vocab_size"], (2, 12), device=DEVICE)

    def step(model: Any) -> Any:
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        return loss.item()

    step(rounded)
    expected_loss = step(exact)
    train.use_heddle(ours)
    with pytest.raises(ValueError, match="no mask"):
        ours(tokens, attention_mask=torch.ones_like(tokens), use_cache=False)
    ours.compile(backend="aot_eager", fullgraph=True)
    assert step(ours) == pytest.approx(expected_loss, rel=0.01)
    for (name, found), theirs, truth in zip(
        ours.named_parameters(), rounded.parameters(), exact.parameters(), strict=True
    ):
        assert (found.grad - truth.grad).norm() <= 2 * (theirs.grad - truth.grad).norm(), name


@pytest.mark.parametrize("option", [{"mlp_bias": True}, {"hidden_act": "gelu"}])
def test_the_training_example_refuses_another_mlp(train: Any, option: dict[str, Any]) -> None:
    with pytest.raises(ValueError, match=next(iter(option))):
        train.use_heddle(random_model("1b", **TINY, **option))


def test_the_fused_mlp_has_the_gradients_of_pytorch_over_ragged_tiles(train: Any) -> None:
    """On a GPU, each block takes several tiles."""
    m, n, k = (150, 296, 72) if DEVICE == "cpu" else (4001, 4104, 520)
    torch.manual_seed(0)
    x, dy = torch.randn(2, m, k).to(DEVICE, torch.bfloat16)
    weights = [(torch.randn(shape) / 8).to(x) for shape in ((n, k), (n, k), (k, n))]

    def plain(x: Any, gate: Any, up: Any, down: Any) -> Any:
        return (torch.nn.functional.silu(x @ gate.T) * (x @ up.T)) @ down.T

    def results(mlp: Any, dtype: Any) -> list[Any]:
        inputs = [tensor.detach().to(dtype).requires_grad_() for tensor in (x, *weights)]
        y = mlp(*inputs)
        return [y, *torch.autograd.grad(y, inputs, dy.to(dtype))]

    ours = results(lambda *inputs: train.fused_mlp(*inputs)[0], torch.bfloat16)
    for found, theirs, truth in zip(ours, results(plain, torch.bfloat16), results(plain, torch.float64), strict=True):
        assert (found - truth).norm() <= 2 * (theirs - truth).norm()
