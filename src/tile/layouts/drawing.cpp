#include "heddle/tile/drawing.h"

#include <algorithm>
#include <array>

#include "heddle/dsl/threads.h"
#include "runtime/support.h"
#include "src/tile/layouts/digits.h"

namespace heddle {

using namespace detail;

namespace {

/// Each in a lighter and a darker shade.
constexpr std::array<std::array<const char*, 2>, 8> kColours{{{"#d6e6f7", "#adcdee"},
                                                              {"#fde3c8", "#f9c692"},
                                                              {"#d8efd3", "#b0dea6"},
                                                              {"#f8d7da", "#f0aeb4"},
                                                              {"#e5dcf2", "#cbb9e5"},
                                                              {"#faf3c0", "#f0e285"},
                                                              {"#d0f0ee", "#9fdfdb"},
                                                              {"#e6e6e6", "#cccccc"}}};

/// A table of labelled cells under a title and a line of explanation.
class Grid {
 public:
  Grid(int64_t rows, int64_t columns, int cell_width) : rows_(rows), columns_(columns), cell_width_(cell_width) {}

  void cell(int64_t row, int64_t column, const char* colour, const std::string& label) {
    body_ += format(R"(<rect x="{}" y="{}" width="{}" height="{}" fill="{}"/>)", x(column), y(row), cell_width_ - 1,
                    kCellHeight - 1, colour);
    text(row, column, label);
  }

  /// Row -1 and column -1 are the margins.
  void text(int64_t row, int64_t column, const std::string& label) {
    body_ += format("<text x=\"{}\" y=\"{}\">{}</text>\n", column < 0 ? kLeft / 2 : x(column) + cell_width_ / 2,
                    y(row) + 12, label);
  }

  std::string finish(const std::string& title, const std::string& legend) const {
    const int64_t width = std::max({x(columns_), 8 * std::ssize(title), 6 * std::ssize(legend)}) + 12;
    return format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" font-family="sans-serif">
<rect width="{0}" height="{1}" fill="white"/>
<text x="8" y="18" font-size="13" font-weight="bold">{2}</text>
<text x="8" y="35" font-size="11">{3}</text>
<g font-size="10" text-anchor="middle">
{4}</g>
</svg>
)",
        width, y(rows_) + 8, title, legend, body_);
  }

 private:
  static constexpr int kLeft = 36, kTop = 60, kCellHeight = 17;
  int64_t x(int64_t column) const { return kLeft + column * cell_width_; }
  static int64_t y(int64_t row) { return kTop + row * kCellHeight; }

  int64_t rows_, columns_;
  int cell_width_;
  std::string body_;
};

}  // namespace

std::string draw_layout(const Layout& layout) {
  const Shape& shape = layout.shape();
  const int64_t count = element_count(shape);
  if (count > 65536) fail("cannot draw {}: it has {} elements, and the limit is 65536", layout, count);
  std::vector<std::pair<int, int>> holders(count);
  for (int thread = layout.threads() - 1; thread >= 0; --thread) {
    const Shape origin = layout.thread_offset(thread);
    for (int slot = 0; slot < layout.slots(); ++slot) {
      const Shape place = added(origin, layout.slot_offset(slot));
      if (!is_inside(place, shape)) continue;
      int64_t position = 0;
      for (size_t dim = 0; dim < shape.size(); ++dim) position = position * shape[dim] + place[dim];
      holders[position] = {thread, slot};
    }
  }
  const int64_t columns = shape.empty() ? 1 : shape.back();
  Grid grid(count / columns, columns, 42);
  for (int64_t column = 0; column < columns; ++column) grid.text(-1, column, format("{}", column));
  for (int64_t position = 0; position < count; ++position) {
    const auto [thread, slot] = holders[position];
    if (position % columns == 0) grid.text(position / columns, -1, format("{}", position / columns));
    grid.cell(position / columns, position % columns, kColours[thread / kWarpThreads % kColours.size()][thread % 2],
              format("{}:{}", thread, slot));
  }
  const int64_t copies = int64_t{layout.threads()} * layout.slots() / element_count(reach(layout));
  return grid.finish(to_string(layout),
                     copies > 1 ? format("thread:slot, for the first of the {} threads that hold each element", copies)
                                : "thread:slot, with a colour for each warp");
}

std::string draw_swizzle(int bytes) {
  if (bytes != 16 && bytes != 32 && bytes != 64 && bytes != 128)
    fail("there is no swizzle of {} bytes; it must be 16, 32, 64 or 128", bytes);
  constexpr int kPiece = 16, kLine = 128, kRows = 8;
  Grid grid(kRows * bytes / kLine, kLine / kPiece, 72);
  for (int column = 0; column < kLine / kPiece; ++column)
    grid.text(-1, column, format("banks {}-{}", 4 * column, 4 * column + 3));
  for (int offset = 0; offset < kRows * bytes; offset += kPiece) {
    const int place = offset ^ (offset >> 3 & (bytes - kPiece));
    const int piece = offset % bytes / kPiece;
    if (offset % kLine == 0) grid.text(offset / kLine, -1, format("{}", offset));
    grid.cell(place / kLine, place % kLine / kPiece, kColours[piece][1], format("{}:{}", offset / bytes, piece));
  }
  return grid.finish(format("swizzle({})", bytes),
                     "row:piece, for the 16-byte pieces of 8 rows, by byte offset in shared memory");
}

}  // namespace heddle
