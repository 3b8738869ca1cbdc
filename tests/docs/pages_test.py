"""The checks of the manual report each kind of bad block and bad link at its line, and no good one."""

import os

from trees import REPOSITORY, TreeTest, check_mentions

SOURCE = {"samples/lesson.cpp": "int f() {\n  int a = 1;\n  int b = 2;\n  return a + b;\n}\n"}


def cpp(code: str, comment: str = "A comment is not needed.") -> str:
    """A page whose code starts on line 3."""
    return f"{comment}\n```cpp\n{code}\n```\n"


class CodeTest(TreeTest):
    def check(self, pages: dict[str, str], *, fails: bool) -> str:
        self.write(SOURCE | pages)
        libraries = os.environ.get("HEDDLE_LIBRARY_DIR", str(REPOSITORY / "build/lib"))
        return self.run_check("tests/docs/check_code.py", "--libraries", libraries, fails=fails)

    def test_good_blocks_pass(self) -> None:
        pages = {
            "README.md": cpp("int a = 1;\n    int b = 2;", "<!-- from samples/lesson.cpp -->"),
            "docs/given.md": cpp("#include <set>\nstd::set<int> all{x.rank()};", "<!-- given hd::View x; -->"),
            "docs/scope.md": cpp("hd::Value twice(hd::Value x) { return x * 2; }", "<!-- at file scope -->"),
            "docs/gpu.md": cpp("int main() { return 3; }", "<!-- needs a GPU -->"),
        }
        check_mentions(self.check(pages, fails=False), "All 4 C++ blocks")

    def test_bad_blocks_are_reported_at_their_lines(self) -> None:
        pages = {
            "docs/lessons/gap.md": cpp("int a = 1;\nreturn a + b;", "<!-- from samples/lesson.cpp -->"),
            "docs/source.md": cpp("int a = 1;", "<!-- from docs/source.md -->"),
            "docs/name.md": cpp("hd::sync_block();\nhd::sync_everything();"),
            "docs/status.md": cpp("int main() { return 3; }"),
            "docs/gpu.md": cpp("int main() { return nothing; }", "<!-- needs a GPU -->"),
            "docs/skip.md": cpp("anything", "<!-- skip -->"),
            "docs/hidden.md": cpp("anything", "<!-- given #if 0 -->"),
            "docs/language.md": "```c++\nint a;\n```\n",
            "docs/bare.md": "```\nhd::sync_block();\n```\n",
            "docs/indented.md": "Call:\n\n    hd::sync_block();\n",
            "docs/list.md": "- In a list:\n  ~~~cpp\n  int b = missing;\n  ~~~\n",
        }
        check_mentions(
            self.check(pages, fails=True),
            "docs/lessons/gap.md:4: the first line that differs is: return a + b;",
            "docs/source.md:3: docs/source.md is not a C++ source",
            "docs/name.md:4:",
            "docs/status.md:3: it fails to run on the simulator, with status 3",
            "docs/gpu.md:3: it fails to compile",
            "docs/skip.md:3: above it may stand",
            "docs/hidden.md:3: 'given' takes declarations alone",
            "docs/language.md:2: this looks like C++",
            "docs/bare.md:2: this looks like C++",
            "docs/indented.md:3: this looks like C++",
            "docs/list.md:3:",
        )


class LinksTest(TreeTest):
    def test_links_need_their_files_and_headings(self) -> None:
        good = "[a](docs/a.md#the-store_ring-1) [b](docs) [c](https://example.com) `x[i](j)`\n"
        self.write({"README.md": good, "docs/a.md": "# The `store_ring`\n## The store_ring\n```sh\n# Code\n```\n"})
        self.run_check("tests/docs/check_links.py", fails=False)
        self.write({"docs/b.md": "![a](images/a.svg)\n[b](a.md#code)\n[c](#nowhere)\n[d]: ../..\n"})
        lines = self.run_check("tests/docs/check_links.py", fails=True).splitlines()
        assert [line.split(": ")[0] for line in lines] == [f"docs/b.md:{number}" for number in (1, 2, 3, 4)], lines


class OutputTest(TreeTest):
    def test_quoted_output_must_be_what_the_program_prints(self) -> None:
        page = "<!-- printed by {} -->\n```text\n{}\n```\n"
        self.write({"bin/lesson": "#!/bin/sh\necho found at line 21\n", "README.md": page.format("lesson", "line 21")})
        (self.root / "bin/lesson").chmod(0o755)
        check = ("tests/docs/check_output.py", "--programs", str(self.root / "bin"))
        self.run_check(*check, fails=False)
        self.write({"docs/a.md": page.format("lesson", "line 20"), "docs/b.md": page.format("gone", "line 21")})
        check_mentions(
            self.run_check(*check, fails=True), "docs/a.md:3: lesson does not print", "docs/b.md:3: there is no program"
        )
