// Hopper has no instruction for several rows, so each row is a copy of its own. Blackwell moves four at once.

#include "heddle/tile/gather.h"

#include <algorithm>

#include "heddle/dsl/instruction.h"
#include "heddle/dsl/launch.h"
#include "heddle/dsl/library.h"
#include "runtime/support.h"
#include "src/tile/copies/boxes.h"

namespace heddle {

using namespace detail;

namespace {

/// Checks a gather or a scatter, and returns the threads that share it.
int sharing_threads(const View& global, const Rows& rows, const View& shared, const TmaOptions& options, bool stores,
                    SourceLine at) {
  check_sides(global, shared, stores, at);
  if (!rows || shared.rank() < 2)
    fail(at, "a gather or a scatter needs a list of rows and two dimensions or more, but got {}", shared);
  if (options.multicast != ClusterAxes::none) fail(at, "a gather or a scatter cannot be multicast");
  if (!stores && options.combine != Combine::none) fail(at, "only a store can combine with what is there");
  if (options.issuer == Issuer::caller) return 1;
  const int threads = std::min(role_threads(), kWarpgroupThreads);
  if (role_threads() % threads != 0 || threads % kWarpThreads != 0)
    fail(at, "a gather or a scatter needs whole warpgroups, or fewer whole warps, but got {} threads", role_threads());
  return threads;
}

bool rows_suit_tma(const View& shared) {
  const Axis& rows = shared.axis(0);
  return known_multiple(rows.stride) * shared.type.bits() % 1024 == 0;
}

/// Whether Blackwell's instruction will do: matrices whose rows lie side by side, in fours that start on 128 bytes.
bool moves_in_fours(const View& global, const View& shared, const TmaOptions& options) {
  if (!target().has(Feature::tma_gather) || global.axes.size() != 2 || options.combine != Combine::none) return false;
  const Axis& rows = shared.axis(0);
  const int64_t line = shared.axis(1).panel != 0 ? shared.axis(1).panel : shared.shape()[1];
  return rows.stride.constant() == line && line <= 256 && line * shared.type.bits() % 256 == 0 &&
         shared.shape()[0] % 4 == 0 && known_multiple(rows.start) % 4 == 0;
}

/// The same view, with the launch's check that its address and outer strides are multiples of 16 bytes.
View aligned_as_for_tma(View global) {
  require_multiple(global.base, 16, format("the address of '{}'", global.name));
  global.base = with_multiple(global.base, 16);
  const int unit = 128 / global.type.bits();
  for (Axis& axis : global.axes) {
    if (axis.stride.constant()) continue;
    require_multiple(axis.stride, unit,
                     format("to fall on 16 bytes, the stride of dimension {} of '{}'", axis.source, global.name));
    axis.stride = with_multiple(axis.stride, unit);
  }
  return global;
}

/// One row of a tensor. A row outside the view becomes the one past the tensor's end, where loads and stores both clip.
View row_of(View global, const Value& row) {
  Axis& axis = *std::ranges::find(global.axes, false, &Axis::squeezed);
  const Value position = row.to(row.type() == i32 ? i32 : i64);
  const Value limit = axis.end ? min(axis.size, *axis.end - axis.start) : axis.size.value();
  const Value inside = (position >= 0) & (position < limit) & (axis.start + position >= 0);
  axis.start = select(inside, axis.start + position, axis.extent);
  axis.size = 1;
  axis.end.reset();
  axis.bounds = {};
  axis.whole = false;
  axis.squeezed = true;
  return global;
}

/// Calls `body` with each of this thread's rows. A warp issues one copy at a time, so rows go round the warps first.
void for_own_rows(const View& global, const View& shared, int64_t count, int threads, const Operand& when,
                  const std::function<void(Value)>& body) {
  const int warps = threads / kWarpThreads;
  const Value first = threads == 1 ? constant(i32, 0) : lane_index() * warps + warp_in_role() % warps;
  check_shared_work(
      {.threads = threads,
       .workers = std::min<int64_t>(count, threads),
       .member = first,
       .views = {global, shared},
       .when = when,
       .message = format("nobody moves some rows of '{}': {} threads share them out, and not all asked for this copy",
                         shared.name, threads),
       .fix = "have them all make the call, with the same views and `when`; or one thread, with Issuer::caller"},
      {});
  for_(first, select(when, count, 0), threads, body);
}

TmaOptions for_one_row(TmaOptions options) {
  options.issuer = Issuer::caller;
  options.arrive = false;
  options.when = true;
  return options;
}

/// The boxes of the four rows from `first`: each has its column, and then the four rows, as its coordinates.
BoxedCopy four_rows(const View& global, const Rows& rows, const View& shared, const Value& first,
                    const TmaOptions& options, Direction direction, SourceLine at) {
  const auto cut = [&](int offset) {
    return cut_into_boxes(row_of(global, rows(first + offset)), shared[first], options, direction, at);
  };
  BoxedCopy copy = cut(0);
  for (int offset = 1; offset < 4; ++offset) {
    const Operand row = cut(offset).boxes[0].coordinates[1];
    for (Box& box : copy.boxes) box.coordinates.push_back(row);
  }
  return copy;
}

/// Records a gather's instructions if there is a barrier, and otherwise a scatter's.
void move_in_fours(const View& global, const Rows& rows, const View& shared, const Barrier* barrier, int threads,
                   const TmaOptions& options, SourceLine at) {
  settle_stages(shared, StageLayout::dense);
  for_own_rows(global, shared, shared.shape()[0] / 4, threads, options.when, [&](const Value& group) {
    const BoxedCopy copy =
        four_rows(global, rows, shared, group * 4, options, barrier ? Direction::load : Direction::store, at);
    for (const Box& box : copy.boxes) {
      std::vector<Operand> operands{copy.map, box.shared_address};
      if (barrier) operands.emplace_back(barrier->address());
      operands.insert(operands.end(), box.coordinates.begin(), box.coordinates.end());
      instruction(barrier ? "tma.gather4" : "tma.scatter4", {options.eviction}, operands, {.buffer = shared.buffer});
    }
  });
}

Mask everything_when(const Operand& when) {
  return {.holds = [when](const Index&) { return when.as(boolean, "the condition of a copy"); }};
}

}  // namespace

void tma_gather(const View& from, const Rows& rows, const View& to, const Barrier& barrier, const TmaOptions& options,
                SourceLine at) {
  const CallSite site(at);
  const int threads = sharing_threads(from, rows, to, options, false, site.line());
  const Value arrives = threads == 1 ? options.when.value() : elect_one_of(threads) & options.when;
  if (const bool in_fours = moves_in_fours(from, to, options); in_fours || rows_suit_tma(to)) {
    if (options.arrive) if_(arrives, [&] { barrier.arrive_expecting(copy_bytes(to)); });
    if (in_fours) return move_in_fours(from, rows, to, &barrier, threads, options, site.line());
    return for_own_rows(from, to, to.shape()[0], threads, options.when,
                        [&](Value row) { tma_load(row_of(from, rows(row)), to[row], barrier, for_one_row(options)); });
  }
  if (!options.arrive) {
    fail(site.line(),
         "the rows of {} do not each start on 128 bytes, so threads gather them and count no bytes; "
         "leave `arrive` on, or use copy_async",
         to);
  }
  copy_async(aligned_as_for_tma(from), to,
             {.threads = threads, .where = everything_when(options.when), .from_rows = rows});
  commit_copies();
  wait_copies(0);
  fence_async_proxy();
  if (threads > 1) threads == role_threads() ? sync_role() : sync_warpgroup();
  if_(arrives, [&] { barrier.arrive(); });
}

void tma_scatter(const View& from, const View& to, const Rows& rows, const TmaOptions& options, SourceLine at) {
  const CallSite site(at);
  const int threads = sharing_threads(to, rows, from, options, true, site.line());
  if (moves_in_fours(to, from, options)) {
    move_in_fours(to, rows, from, nullptr, threads, options, site.line());
  } else if (rows_suit_tma(from)) {
    for_own_rows(to, from, from.shape()[0], threads, options.when,
                 [&](Value row) { tma_store(from[row], row_of(to, rows(row)), for_one_row(options)); });
  } else {
    if (options.combine != Combine::none)
      fail(site.line(), "a reducing scatter needs each row of {} to start on 128 bytes", from);
    copy(from, aligned_as_for_tma(to), {.threads = threads, .where = everything_when(options.when), .to_rows = rows});
    fence_async_proxy();  // A TMA load may refill the tile next.
  }
  if (options.arrive) commit_stores();
}

}  // namespace heddle
