#include "src/tile/fragments/places.h"

#include <numeric>

#include "heddle/dsl/library.h"
#include "runtime/support.h"

namespace heddle::detail {

namespace {

/// How many slots in a row are neighbours along the last dimension.
int run_length(const Layout& layout) {
  const std::vector<Digit>& slots = layout.slot_digits();
  return !slots.empty() && slots[0].dim + 1 == std::ssize(layout.shape()) && slots[0].stride == 1 ? slots[0].extent : 1;
}

}  // namespace

bool has_quads(const Layout& layout, int run) {
  const std::vector<Digit>& threads = layout.thread_digits();
  return layout.shape().size() == 2 && run_length(layout) == run && threads.size() >= 2 &&
         threads[0] == Digit{4, 1, run} && threads[1].dim == 0 && threads[1].stride == 1 &&
         threads[1].extent % 8 == 0 && !layout.is_ragged();
}

Places::Places(const View& view, const Layout& layout)
    : run(std::gcd<int>(run_length(layout), view.rank() == 0 ? 1 : view.shape().back())),
      layout_(layout),
      shape_(view.shape()),
      origin_(layout.thread_offset(thread_in_role())),
      holds_(holds_elements(layout)) {}

void Places::avoid_bank_conflicts(const View& view) {
  const int64_t half_line = view.swizzle / 8;
  if (view.swizzle < 64 || view.type.bits() != 32 || !has_quads(layout_, 2) || view.axis(1).stride.constant() != 1 ||
      shape_[1] % (2 * half_line) != 0) {
    return;
  }
  half_line_ = half_line;
  flips_ = (lane_index() & (512 / view.swizzle)) != 0;
  shift_ = select(flips_, half_line, 0);
}

Index Places::index(int slot) const {
  const Shape offset = layout_.slot_offset(slot);
  Index index = origin_;
  if (half_line_ != 0) index[1] = (offset[1] & half_line_) == 0 ? index[1] + shift_ : index[1] - shift_;
  index = added(index, offset);
  if (shape_ == layout_.shape()) return index;
  Operand rest = index[0];
  index.resize(shape_.size(), 0);
  for (size_t dim = shape_.size(); dim-- > 0; rest = rest / shape_[dim]) index[dim] = rest % shape_[dim];
  return index;
}

AccessOptions Places::options(int slot, const AccessOptions& given) const {
  return holds_[slot].constant() == 1 ? given : only_where(holds_[slot], given);
}

Values Places::reordered(const Values& values) const {
  if (half_line_ == 0) return values;
  Values result;
  for (int slot = 0; slot < layout_.slots(); ++slot) {
    Shape offset = layout_.slot_offset(slot);
    offset[1] ^= half_line_;
    result.push_back(select(flips_, values[layout_.slot_at(offset)], values[slot]));
  }
  return result;
}

void check_shape(const View& view, const Layout& layout, SourceLine at) {
  if (layout.is_splat() && element_count(layout.shape()) != 1)
    fail(at, "{} gives no thread a place in {}; broadcast it to a layout first", layout, view);
  if (recording_place(at).knows_threads && role_threads() < layout.threads())
    fail(at, "{} is spread over {} threads, but there are only {} here", layout, layout.threads(), role_threads());
  const bool flattens = layout.shape().size() == 1 && element_count(view.shape()) == layout.shape()[0];
  if (view.shape() != layout.shape() && !flattens) fail(at, "{} and {} differ in shape", view, layout);
}

AccessOptions only_where(const Operand& condition, AccessOptions options) {
  options.when = options.when & condition.as(boolean, "the mask");
  return options;
}

AccessOptions by_first_holder(const Layout& layout, const View& to, const AccessOptions& options, SourceLine at) {
  const Operand original = holds_original(layout);
  if (!original.constant()) {
    const int threads = layout.threads();
    check_shared_work(
        {.threads = threads,
         .member = select(original, 0, thread_in_role() % threads),
         .views = {to},
         .identity = layout.thread_offset(thread_in_role()),
         .when = options.when,
         .message = format("nobody stores some elements of {} {} in '{}': of the threads that hold copies, the first "
                           "writes, and it did not ask for this store",
                           to.type, layout, to.name),
         .fix = "have all the fragment's threads make the call, with the same view and `when`"},
        at);
  }
  return only_where(original, options);
}

AccessOptions store_options(const Fragment& from, const View& to, const AccessOptions& options, SourceLine at) {
  check_shape(to, from.layout(), at);
  if (from.type() != to.type) fail(at, "cannot store {} in {}; convert it with .to({})", from, to, to.type);
  return by_first_holder(from.layout(), to, options, at);
}

}  // namespace heddle::detail
