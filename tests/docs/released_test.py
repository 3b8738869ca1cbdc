"""tools/check-released passes what a release may add, and fails on all else."""

from trees import TreeTest, check_mentions

PAGE = """\
# The language

## heddle/dsl/ring.h

### `Ring`

| member | meaning |
|---|---|
| `int size = 2, step = 1` | In `bytes`. |
| `std::function<void(int)> done` |  |
| `Ring operator\\|(const Ring&) const`<br>`bool operator<(int other) const` |  |

### `Side`

```cpp
enum class Side : uint8_t { left, right };
```

### `fast::wait`, `fast::rest`

```cpp
void wait(const Ring& ring,
          int count = 1);
void rest(int count);
```
"""
C_HEADER = """\
extern "C" {
/* Options; */
typedef struct heddle_options { void* stream; } heddle_options;
typedef enum heddle_status { HEDDLE_OK = 0 } heddle_status;
void heddle_free(void* thing);
}
"""
FILES = {"docs/reference/dsl.md": PAGE, "include/heddle/c.h": C_HEADER, "include/heddle/dsl/ring.h": ""}

ADDITIONS = [
    ("left, right", "left, right, middle"),
    ("step = 1", "limit = 0, step = 1"),
    ("int count = 1", "int count = 1, bool spins = false"),
    ("void rest(int count);", "void rest(int count = 0);\nvoid rest(double seconds);"),
    ("(const Ring&) const", "(const Ring& other) const&"),
    ("HEDDLE_OK = 0", "HEDDLE_OK = 0, HEDDLE_ERROR = 1"),
]
BREAKS = [
    ("void rest(int count);\n", "", "`void rest(int count)` of fast is gone"),
    ("void rest(int count)", "void rest(int count, int more)", "`void rest(int count)` of fast is gone"),
    ("void rest(int count)", "int rest(int count)", "`void rest(int count)` of fast is gone"),
    ("int count = 1", "int count = 2", "void wait(const Ring& ring, int count = 1)"),
    ("int count = 1", "int count", "void wait(const Ring& ring, int count = 1)"),
    ("fast::", "slow::", "of fast is gone"),
    ("(int other) const", "(int other)", "`bool operator<(int other) const` of Ring is gone"),
    ("void(int)", "void(int, int)", "done` of Ring is gone"),
    ("size = 2", "size = 4", "`int size = 2` of Ring is gone"),
    ("size = 2, step = 1", "step = 1, size = 2", "`int step = 1` of Ring is out of its order"),
    ("left, right", "left, middle, right", "`right` of Side is out of its order"),
    ("dsl/ring.h", "dsl/loop.h", "is now in heddle/dsl/loop.h"),
    ("void* stream;", "void* stream; int more;", "heddle/c.h: `typedef struct heddle_options"),
    ("void heddle_free(void* thing);", "", "heddle_free"),
]


class ReleasedTest(TreeTest):
    def release(self) -> None:
        self.write(FILES | {"tests/docs/released_api.txt": ""})
        self.run_check("tools/check-released", "--renew", fails=False)

    def change(self, old: str, new: str) -> None:
        assert old in PAGE + C_HEADER
        self.write({name: text.replace(old, new) for name, text in FILES.items()})

    def test_additions_pass(self) -> None:
        self.release()
        for old, new in ADDITIONS:
            self.change(old, new)
            self.run_check("tools/check-released", fails=False)

    def test_each_break_fails(self) -> None:
        self.release()
        for old, new, said in BREAKS:
            self.change(old, new)
            check_mentions(self.run_check("tools/check-released", fails=True), said)

    def test_a_declaration_may_move_if_its_header_follows(self) -> None:
        self.release()
        self.change("dsl/ring.h", "dsl/loop.h")
        self.write({"include/heddle/dsl/ring.h": '#include "heddle/dsl/loop.h"', "include/heddle/dsl/loop.h": ""})
        self.run_check("tools/check-released", fails=False)

    def test_renewing_drops_nothing(self) -> None:
        self.release()
        self.change("void rest(int count);\n", "")
        self.run_check("tools/check-released", "--renew", fails=True)
        self.run_check("tools/check-released", fails=True)

    def test_an_empty_list_fails(self) -> None:
        self.write(FILES)
        check_mentions(self.run_check("tools/check-released", fails=True), "lists nothing")
