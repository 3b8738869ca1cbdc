"""tools/reference lists only what is public, and notices a change. It needs clang, so tools/lint runs this."""

from trees import TreeTest, check_mentions

HEADER = """\
#pragma once

// About the header.

namespace heddle {

struct SourceLine {};
namespace detail {
struct Hidden {};
}

/// A ring.
class Ring {
  int hidden_first_ = 0;

 public:
  explicit Ring(int size, SourceLine at = {}) : hidden_size_{size} {}
  Ring(const Ring&) = default;
  /// Either of two.
  int operator|(int other) const { return hidden_size_ | other; }
  bool operator==(const Ring&) const = default;
  detail::Hidden hidden_state() const;

 private:
  int hidden_size_;
};

/// The ends.
inline constexpr int kFirst = 0, kLast = 9;

/// Waits.
void wait(SourceLine at = {});
template <class T>
void wait_for(T thing, SourceLine at = {}) {}

inline bool bare(const Ring& ring) { return ring == ring; }

}  // namespace heddle
"""


class ReferenceTest(TreeTest):
    def test_the_page_holds_what_is_public(self) -> None:
        self.write({"include/heddle/dsl/ring.h": HEADER})
        self.run_check("tools/reference", fails=False)
        page = (self.root / "docs/reference/dsl.md").read_text(encoding="utf-8")
        check_mentions(
            page,
            "## heddle/dsl/ring.h\n\nAbout the header.",
            "### `Ring`\n\nA ring.",
            "| `explicit Ring(int size)`<br>`Ring(const Ring&) = default` |",
            "| `int operator\\|(int other) const` | Either of two. |",
            "| `bool operator==(const Ring&) const = default` |",
            "### `kFirst`, `kLast`",
            "void wait();\ntemplate <class T>\nvoid wait_for(T thing);\n```\n\nWaits.",
        )
        assert "hidden" not in page.lower()
        self.write({"docs/deploying.md": "## From C", "docs/formats.md": "# Formats"})
        self.run_check("tests/docs/check_links.py", fails=False)
        bare = self.run_check("tools/reference", "--undocumented", fails=False)
        assert [line.split(": ")[1] for line in bare.splitlines()] == ["SourceLine", "bare"]

    def test_stale_and_stray_pages_fail(self) -> None:
        self.write({"include/heddle/dsl/ring.h": HEADER})
        self.run_check("tools/reference", fails=False)
        self.run_check("tools/reference", "--check", fails=False)
        self.write({"include/heddle/dsl/ring.h": HEADER.replace("Waits", "Rests"), "docs/reference/stray.md": ""})
        check_mentions(self.run_check("tools/reference", "--check", fails=True), "dsl.md is not", "stray.md is not")
