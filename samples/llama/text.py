"""Text in and out for the llama sample, by the `tokenizers` package."""

import argparse
import subprocess
import sys
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path(__file__).resolve().parents[2] / "build/bin/llama")
    parser.add_argument("folder", type=Path, help="holds the checkpoint and tokenizer.json")
    parser.add_argument("prompt")
    parser.add_argument("others", nargs=argparse.REMAINDER, help="options of the program, such as -n 32")
    options = parser.parse_args()
    if options.others and not options.others[0].startswith("-"):
        parser.error("put the prompt in quotes, and the program's options after it")
    vocabulary = options.folder / "tokenizer.json"
    for path in (vocabulary, options.program):
        if not path.is_file():
            parser.error(f"{path} is missing")

    tokenizer = Tokenizer.from_file(str(vocabulary))
    # Training may have left these in the file.
    tokenizer.no_padding()
    tokenizer.no_truncation()
    prompt = tokenizer.encode(options.prompt).ids
    command = [options.program.resolve(), options.folder.resolve(), *map(str, prompt), *options.others]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as program:
        # A token's text can depend on those before it.
        stream = DecodeStream(prompt, skip_special_tokens=True)
        for line in program.stdout or ():
            print(stream.step(tokenizer, int(line)) or "", end="", flush=True)
    print()
    return program.returncode


if __name__ == "__main__":
    sys.exit(main())
