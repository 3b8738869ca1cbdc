"""Checks that each block under `<!-- printed by PROGRAM -->` is part of what that program prints on the simulator."""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from pages import read_pages


def faults(root: Path, programs: Path) -> Iterator[str]:
    for page in read_pages(root):
        for block in page.blocks:
            for comment in block.comments:
                if not (mark := re.fullmatch(r"\s*printed by (\w+)\s*", comment.text)):
                    continue
                program = programs / mark[1]
                if not program.is_file():
                    yield f"{block.place}: there is no program {mark[1]}"
                    continue
                environment = os.environ | {"HEDDLE_DEVICE": "sim"}
                printed = subprocess.run([program], capture_output=True, text=True, env=environment, check=False).stdout
                if "\n".join(block.lines) not in printed:
                    yield f"{block.place}: {mark[1]} does not print this. It prints:\n{printed}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[2])
    parser.add_argument("--programs", type=Path, required=True)
    options = parser.parse_args()
    found = list(faults(options.root.resolve(), options.programs.resolve()))
    print("\n".join(found) or "All quoted output is current.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
