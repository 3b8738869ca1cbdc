#include "src/tile/collectives/workspace.h"

#include <algorithm>
#include <map>

#include "heddle/dsl/library.h"
#include "heddle/dsl/shared.h"
#include "runtime/support.h"

namespace heddle::detail {

namespace {

/// The widest access.
constexpr int64_t kVectorBytes = 16;
/// More than this for each thread, and an exchange would rather take several passes.
constexpr int64_t kBudgetPerThread = 128, kLeastBudget = 4096;

/// What the groups of one size in one role share.
struct Pool {
  std::optional<View> memory;
  /// Of each group's part.
  int64_t bytes = 0, alignment = 1;
  std::optional<NamedBarrier> barriers;
};

struct Pools {
  std::map<std::pair<int, int>, Pool> by_role_and_threads;
};

Pool& pool_of(int threads) { return kernel_state<Pools>().by_role_and_threads[{recording_place().role, threads}]; }

int64_t bytes_of(const View& view) { return element_count(view.shape()) * view.type.bits() / 8; }

}  // namespace

Workspace::Workspace(const Layout& layout, std::optional<View> scratch, const char* call, SourceLine at)
    : layout_(layout),
      scratch_(std::move(scratch)),
      call_(call),
      at_(at),
      threads_(layout.threads()),
      groups_(role_threads() / threads_) {
  if (role_threads() % threads_ != 0) {
    fail(at, "{} spans {} threads, but there are {} here; the role must be whole groups of them", layout, threads_,
         role_threads());
  }
}

int64_t Workspace::budget() const {
  if (scratch_) return bytes_of(*scratch_);
  const int64_t usual = std::max(kLeastBudget, kBudgetPerThread * threads_);
  return std::max(pool_of(threads_).bytes, std::min(usual, shared_bytes_left() / groups_));
}

std::vector<View> Workspace::arrays(const std::vector<Array>& wanted) const {
  const Array& first = wanted[0];
  if (scratch_ && wanted.size() == 1 && scratch_->space == Space::shared && scratch_->type == first.type &&
      scratch_->rank() == 1 && scratch_->shape()[0] >= first.count) {
    return {*scratch_};
  }
  std::vector<int64_t> starts;
  int64_t bytes = 0;
  for (const Array& array : wanted) {
    starts.push_back(round_up(bytes, array.type.bytes()));
    bytes = starts.back() + array.count * array.type.bytes();
  }
  if (scratch_ && (scratch_->space != Space::shared || bytes_of(*scratch_) < bytes)) {
    fail(at_, "this {} of {} needs a scratch of at least shared {}[{}], but got {}", call_, layout_, first.type,
         divide_up(bytes, first.type.bytes()), *scratch_);
  }
  const View memory = scratch_ ? shared("workspace", u8, {bytes}, {.over = scratch_}) : own_bytes(bytes, kVectorBytes);
  std::vector<View> views;
  for (const Array& array : wanted) {
    const View part = memory(range(starts[views.size()], array.count * array.type.bytes()));
    views.push_back(shared("workspace", array.type, {array.count}, {.over = part}));
  }
  return views;
}

View Workspace::swizzled(DType type, const Shape& shape, int swizzle) const {
  const View memory = own_bytes(element_count(shape) * type.bytes(), int64_t{8} * swizzle);
  return shared("workspace", type, shape, {.swizzle = swizzle, .over = memory});
}

void Workspace::sync() const {
  if (kWarpThreads % threads_ == 0 && role_threads() % kWarpThreads == 0) return sync_warp();
  if (groups_ == 1 || threads_ % kWarpThreads != 0) return sync_role();
  if (threads_ == kWarpgroupThreads) return sync_warpgroup();
  std::optional<NamedBarrier>& barriers = pool_of(threads_).barriers;
  if (!barriers) barriers.emplace(format("groups of {} threads", threads_), threads_, groups_);
  barriers->sync(group());
}

View Workspace::own_bytes(int64_t bytes, int64_t alignment) const {
  Pool& pool = pool_of(threads_);
  if (pool.bytes < bytes || pool.alignment < alignment) {
    // A large buffer is aligned for any swizzle, so that a later call need not replace it.
    constexpr int64_t kWidestAlignment = 1024;
    pool.alignment = std::max(alignment, bytes % kWidestAlignment == 0 ? kWidestAlignment : kVectorBytes);
    pool.bytes = round_up(bytes, pool.alignment);
    const int64_t total = groups_ * pool.bytes;
    // A buffer is aligned to eight rows of its swizzle.
    const int row = pool.alignment > kVectorBytes ? static_cast<int>(pool.alignment / 8) : 0;
    const View whole =
        row == 0 ? shared("workspace", u8, {total}) : shared("workspace", u8, {total / row, row}, heddle::swizzle(row));
    pool.memory = row == 0 ? whole : shared("workspace", u8, {total}, {.over = whole});
  }
  return (*pool.memory)(chunk(group(), pool.bytes));
}

Value Workspace::group() const { return groups_ == 1 ? constant(i32, 0) : thread_in_role() / threads_; }

DType stored_type(DType type) { return type.bits() < 8 ? u8 : type; }

Value to_stored(const Value& value) {
  return value.type().bits() < 8 ? pack(std::vector(8 / value.type().bits(), value)) : value;
}

Value from_stored(const Value& stored, DType type) { return type.bits() < 8 ? unpack(stored, type)[0] : stored; }

}  // namespace heddle::detail
