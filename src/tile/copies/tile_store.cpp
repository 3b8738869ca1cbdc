#include "heddle/tile/tile_store.h"

#include <algorithm>
#include <bit>

#include "heddle/dsl/launch.h"
#include "heddle/dsl/library.h"
#include "heddle/dsl/shared.h"
#include "heddle/tile/copy.h"
#include "runtime/support.h"

namespace heddle {

using namespace detail;

namespace {

constexpr int64_t kWarpRows = 16, kLineBytes = 128, kBufferBytes = kWarpRows * kLineBytes;

/// The widths of the pieces that a row is stored in: whole lines of the widest swizzle, then what is left.
std::vector<int64_t> piece_widths(int64_t columns, DType type) {
  std::vector<int64_t> widths;
  for (int64_t left = columns; left > 0; left -= widths.back()) {
    widths.push_back(
        std::min(kLineBytes * 8 / type.bits(), static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(left)))));
  }
  return widths;
}

/// Moves a piece that this warp has just written, as one group of stores.
void send(const View& buffer, const View& to, const TileStoreOptions& options) {
  const bool kernel_set_edge =
      std::ranges::any_of(to.axes, [](const Axis& axis) { return axis.end && !is_host_value(*axis.end); });
  const bool has_tma = target().has(Feature::tma);
  if ((kernel_set_edge || !has_tma) && options.combine == Combine::none) {
    sync_warp();
    copy(buffer, to, {.threads = kWarpThreads});
    // The group is empty, but the waits for the buffers count it.
    if (has_tma) commit_stores();
    return;
  }
  fence_async_proxy();
  sync_warp();
  if_(elect_one(), [&] {
    tma_store(buffer, to, {.issuer = Issuer::caller, .combine = options.combine, .eviction = options.eviction});
  });
}

}  // namespace

bool TileStore::takes(const Layout& layout) {
  const Shape& shape = layout.shape();
  if (shape.size() != 2 || shape[0] % kWarpRows != 0 || shape[1] % 8 != 0) return false;
  return layout == Layout::warp_accumulator(shape[0], shape[1]) ||
         (shape[0] % (4 * kWarpRows) == 0 && layout == Layout::accumulator(shape[0], shape[1]));
}

int64_t TileStore::shared_bytes(const TileStoreOptions& options) {
  return kBufferBytes * 4 * options.warpgroups * options.buffers;
}

TileStore::TileStore(const TileStoreOptions& options, SourceLine at)
    : options_(options),
      memory_(shared("staging", u8, {int64_t{4} * options.warpgroups, options.buffers, kWarpRows, kLineBytes},
                     swizzle(128), at)) {}

void TileStore::operator()(const Fragment& from, const View& to, SourceLine at) {
  const CallSite site(at);
  check_origin(memory_.origin, "a TileStore", {}, at);
  const Shape& shape = from.shape();
  const DType type = from.type();
  if (to.type != type)
    fail(site.line(), "{} cannot be stored to {}; convert it first, with .to({})", from, to, to.type);
  if (!takes(from.layout()) || to.shape() != shape || type.bits() < 8) {
    fail(site.line(), "TileStore writes an accumulator of whole bytes to a view of its shape, but got {} and {}", from,
         to);
  }
  if (role_threads() > options_.warpgroups * kWarpgroupThreads) {
    fail(site.line(), "this TileStore was made for {} warpgroups, but its role has {} threads", options_.warpgroups,
         role_threads());
  }
  const int warps = from.layout().threads() / kWarpThreads;
  if (role_threads() < warps * kWarpThreads)
    fail(site.line(), "{} is spread over a warpgroup, but there are only {} threads here", from, role_threads());
  if (written_ && *written_ != std::pair(shape, type))
    fail(site.line(), "this TileStore writes {}{}, not {}; make another", written_->second, written_->first, from);
  written_ = {shape, type};
  const bool has_tma = target().has(Feature::tma);
  if (has_tma) at_role_exit("heddle::TileStore", [line = site.line()] { wait_stores_read(0, line); });

  const bool transposed = to.axis(1).stride.constant() != 1;
  const std::vector<int64_t> widths = piece_widths(shape[1], type);
  const std::vector<Value> values = from.values();
  const Value warp = warp_in_role();
  // Where the pieces do not go round the buffers evenly, the first waits for all of the call before.
  const bool goes_round = shape[0] / (warps * kWarpRows) * std::ssize(widths) % options_.buffers == 0;
  auto next = values.begin();
  int piece = 0;
  for (int64_t row = 0; row < shape[0]; row += warps * kWarpRows) {
    for (int64_t column = 0; const int64_t width : widths) {
      const Shape tile = transposed ? Shape{width, kWarpRows} : Shape{kWarpRows, width};
      const int64_t line = tile[1] * type.bytes();
      const View buffers = shared(
          "staging", type,
          {int64_t{4} * options_.warpgroups, options_.buffers, kBufferBytes / (line * tile[0]), tile[0], tile[1]},
          {.swizzle = line >= 32 ? static_cast<int>(line) : 0, .over = memory_});
      const View stored = buffers(warp, piece % options_.buffers, 0);
      const View buffer = transposed ? stored.transposed() : stored;
      if (goes_round || piece == 0 || piece >= options_.buffers) {
        if (has_tma) wait_stores_read(goes_round || piece > 0 ? options_.buffers - 1 : 0);
        sync_warp();
      }
      store({Layout::warp_accumulator(kWarpRows, width), {next, next + width / 2}}, buffer);
      send(buffer, to(range((warp & (warps - 1)) * kWarpRows + row, kWarpRows), range(column, width)), options_);
      next += width / 2;
      column += width;
      ++piece;
    }
  }
}

}  // namespace heddle
