"""Checks that each relative link in the manual leads to a file, and each anchor to a heading."""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from pages import Page, read_page, read_pages

LINK = re.compile(r"""\]\(\s*<?([^\s)>]+)|^\s*\[[^\]]+\]:\s+(\S+)|\b(?:src|srcset|href)="([^"]+)\"""")


def anchors(page: Page) -> set[str]:
    """As GitHub names them: a heading that is used again gets -1, -2 and so on."""
    found = set()
    uses: Counter[str] = Counter()
    for _, line in page.prose:
        found.update(re.findall(r'<a (?:id|name)="([^"]+)"', line))
        if heading := re.fullmatch(r"#{1,6} +(.*?) *", line):
            text = re.sub(r"\]\([^)]*\)", "", heading[1])
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            found.add(f"{slug}-{uses[slug]}" if uses[slug] else slug)
            uses[slug] += 1
    return found


def links(page: Page) -> Iterator[tuple[int, str]]:
    for number, line in page.prose:
        for link in LINK.finditer(re.sub(r"`[^`]*`", "", line)):
            target = link[1] or link[2] or link[3]
            if not re.match(r"[a-z]+:", target):
                yield number, target


def faults(root: Path) -> Iterator[str]:
    known: dict[Path, set[str]] = {}
    for page in read_pages(root):
        for number, target in links(page):
            file, _, anchor = unquote(target).partition("#")
            path = ((root / page.name).parent / file).resolve() if file else root / page.name
            if not path.is_relative_to(root) or not path.exists():
                yield f"{page.name}:{number}: the link to {target} leads to no file of the repository"
            elif anchor and path.suffix == ".md":
                name = path.relative_to(root).as_posix()
                if path not in known:
                    known[path] = anchors(read_page(root, name))
                if anchor not in known[path]:
                    yield f"{page.name}:{number}: {name} has no heading with the anchor #{anchor}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[2])
    found = list(faults(parser.parse_args().root.resolve()))
    print("\n".join(found) or "Every link resolves.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
