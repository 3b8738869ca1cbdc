"""Races the GEMM against cuBLAS on random thin and middling shapes, to see how well the cost model picks."""

import argparse
import json
import random
import statistics
import subprocess
import sys
from pathlib import Path

#: Widths that language models have.
WIDTHS = (512, 768, 1024, 1280, 1536, 2048, 2560, 3072, 3584, 4096, 5120, 6144, 7168, 8192, 11008, 12288, 14336)
MOST_PRODUCTS = 4e10

Shape = tuple[int, int, int]


def draw_shapes(seed: int, count: int) -> list[Shape]:
    """Each m is log-uniform, up to about 2900; most are multiples of 8."""
    dice = random.Random(seed)
    shapes: list[Shape] = []
    while len(shapes) < count:
        m = int(2 ** dice.uniform(0, 11.5)) if dice.random() < 0.4 else 8 * int(2 ** dice.uniform(2, 8.5))
        n, k = dice.choice(WIDTHS), dice.choice(WIDTHS[2:])
        if m * n * k < MOST_PRODUCTS and (m, n, k) not in shapes:
            shapes.append((m, n, k))
    return shapes


def ratio_over_cublas(launcher: Path, shape: Shape) -> float:
    keys = [f"{name}={size}" for name, size in zip("mnk", shape, strict=True)]
    done = subprocess.run([launcher, "bench", "gemm", *keys, "--json"], stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"the benchmark of {' '.join(keys)} ended with status {done.returncode}\n{done.stdout}")
    result = json.loads(done.stdout)["results"][0]
    if "ratio" not in result:
        sys.exit("cuBLAS was not found, so there is nothing to race")
    return float(result["ratio"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launcher", type=Path, default=Path(__file__).resolve().parents[2] / "build/bin/heddle")
    parser.add_argument("--seed", type=int, default=2, help="the shapes of seed 1 helped to fit the model")
    parser.add_argument("--count", type=int, default=60)
    options = parser.parse_args()
    if not options.launcher.is_file():
        parser.error(f"there is no launcher at {options.launcher}; run tools/build, or give --launcher")
    if options.count < 1:
        parser.error("--count must be positive")

    ratios = []
    for shape in draw_shapes(options.seed, options.count):
        ratios.append(ratio_over_cublas(options.launcher, shape))
        print(f"{' x '.join(map(str, shape)):24}{ratios[-1]:.3f}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}, from {min(ratios):.3f} to {max(ratios):.3f}")


if __name__ == "__main__":
    main()
