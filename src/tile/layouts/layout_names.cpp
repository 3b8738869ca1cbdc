#include "src/tile/layouts/layout_names.h"

#include <algorithm>

#include "runtime/support.h"
#include "src/tile/layouts/digits.h"

namespace heddle {

using namespace detail;

namespace {

struct NamedLayout {
  Layout layout;
  /// For messages; and the call that makes it.
  std::string name, code;
};

/// The matrix units' layouts with this one's shape and threads. The guards keep each within the limits of a layout, so
/// that making it cannot fail.
std::vector<NamedLayout> matrix_layouts(const Layout& like) {
  const Shape& shape = like.shape();
  std::vector<NamedLayout> found;
  const auto add = [&](const Layout& layout, const char* name) {
    found.push_back({layout, format("{}{}", name, shape), format("Layout::{}({})", name, join(shape))});
  };
  const auto add_typed = [&](const Layout& layout, const char* name, DType type) {
    found.push_back({layout, format("{}{} of {}-bit elements", name, shape, type.bits()),
                     format("Layout::{}({}, {})", name, type, join(shape))});
  };
  const auto is_grid = [&](int threads, int64_t rows, int64_t columns) {
    return shape.size() == 2 && like.threads() == threads && shape[0] % rows == 0 && shape[1] % columns == 0 &&
           element_count(shape) == int64_t{threads} * like.slots();
  };
  const auto is_line = [&](int64_t unit) { return shape.size() == 1 && shape[0] <= 8192 && shape[0] % unit == 0; };
  if (is_grid(128, 64, 8)) add(Layout::accumulator(shape[0], shape[1]), "accumulator");
  if (is_grid(32, 16, 8)) {
    add(Layout::warp_accumulator(shape[0], shape[1]), "warp_accumulator");
    add(Layout::warp_right_operand(shape[0], shape[1]), "warp_right_operand");
  }
  for (const DType type : {u8, f32}) {
    if (is_grid(128, 64, 128 / type.bits())) add_typed(Layout::operand(type, shape[0], shape[1]), "operand", type);
    if (is_grid(32, 16, 128 / type.bits()))
      add_typed(Layout::warp_left_operand(type, shape[0], shape[1]), "warp_left_operand", type);
    if (is_grid(32, 256 / type.bits(), 8))
      add_typed(Layout::warp_right_operand(type, shape[0], shape[1]), "warp_right_operand", type);
  }
  if (is_line(64)) add(Layout::row(shape[0]), "row");
  if (is_line(8)) add(Layout::column(shape[0]), "column");
  return found;
}

std::optional<NamedLayout> as_strided(const Layout& layout) {
  const Shape& shape = layout.shape();
  const std::vector<Digit>& threads = layout.thread_digits();
  if (threads.empty() || threads[0].dim == Digit::kCopies) return std::nullopt;
  const int64_t vector = threads[0].stride * element_count(std::span(shape).subspan(threads[0].dim + 1));
  try {
    if (vector > layout.slots() || layout != Layout::strided(shape, static_cast<int>(vector), layout.threads()))
      return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // It would need more slots than a layout can have.
  }
  return NamedLayout{layout, format("strided{} in vectors of {} over {} threads", shape, vector, layout.threads()),
                     format("Layout::strided({{{}}}, {}, {})", join(shape), vector, layout.threads())};
}

std::optional<NamedLayout> recognised(const Layout& layout) {
  for (NamedLayout& named : matrix_layouts(layout)) {
    if (named.layout == layout) return std::move(named);
  }
  return as_strided(layout);
}

}  // namespace

std::string detail::show(const std::vector<Digit>& digits) {
  return join(digits, ", ", [](const Digit& d) {
    return d.dim == Digit::kCopies ? format("{} copies", d.extent)
                                   : format("{} x {} along {}", d.extent, d.stride, d.dim);
  });
}

std::optional<Layout> detail::matrix_layout_like(const Layout& layout) {
  for (const NamedLayout& named : matrix_layouts(layout)) {
    if (named.layout.thread_digits() == layout.thread_digits()) return named.layout;
  }
  return std::nullopt;
}

std::string detail::conversion_advice(const Layout& given, const Layout& wanted) {
  if (given.shape() != wanted.shape() || given == wanted || wanted.is_splat()) return "";
  const std::optional<NamedLayout> named = recognised(wanted);
  return format("; convert it with convert_layout(x, {})", named ? named->code : "other.layout()");
}

std::string to_string(const Layout& layout) {
  if (layout.is_splat()) return format("splat{}", layout.shape());
  if (const std::optional<NamedLayout> named = recognised(layout)) return named->name;
  return format("layout{} with threads ({}) and slots ({})", layout.shape(), show(layout.thread_digits()),
                show(layout.slot_digits()));
}

}  // namespace heddle
