"""Reads the manual's Markdown pages into prose and code blocks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

FENCE = re.compile(r"([\s>]*)(`{3,}|~{3,})\s*([^`\s]*)[^`]*")


@dataclass
class Comment:
    """An HTML comment on lines of its own, which readers of the page do not see."""

    line: int
    text: str


@dataclass
class Block:
    """A fenced block. `line` is that of its first line of code, and `comments` stand directly above it."""

    page: str
    line: int
    language: str
    lines: list[str]
    comments: list[Comment]

    @property
    def place(self) -> str:
        return f"{self.page}:{self.line}"


@dataclass
class Page:
    name: str
    prose: list[tuple[int, str]] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)


def read_page(root: Path, name: str) -> Page:
    page = Page(name)
    lines = enumerate((root / name).read_text(encoding="utf-8").splitlines(), 1)
    comments: list[Comment] = []
    for number, line in lines:
        if line.lstrip().startswith("<!--"):
            text = line
            while "-->" not in text:
                text += "\n" + next(lines, (0, "-->"))[1]
            comments.append(Comment(number, text[text.index("<!--") + 4 : text.index("-->")]))
        elif fence := FENCE.fullmatch(line):
            margin, marks, language = fence.groups()
            code = list(until_fence(lines, margin, marks))
            page.blocks.append(Block(name, number + 1, language.lower(), code, comments))
            comments = []
        elif line.strip():
            page.prose.append((number, line))
            comments = []
    return page


def until_fence(lines: Iterator[tuple[int, str]], margin: str, marks: str) -> Iterator[str]:
    for _, line in lines:
        if re.fullmatch(rf"[\s>]*{marks}+\s*", line):
            return
        yield line.removeprefix(margin)


def read_pages(root: Path) -> list[Page]:
    paths = [*root.glob("*.md"), *root.glob("docs/**/*.md")]
    return [read_page(root, path.relative_to(root).as_posix()) for path in sorted(paths)]
