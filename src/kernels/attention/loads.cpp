#include "src/kernels/attention/loads.h"

#include <algorithm>
#include <numeric>

namespace heddle::kernels {

namespace {

constexpr int kVectorBytes = 16, kLineBytes = 128;

/// Rows that a group of threads copies together.
struct Piece {
  View from, to;
  Operand when = true;
};

/// The rows from an element on, as a matrix of their own. Each thread's offset in it is then the same in every step,
/// and its copies test no bounds but those of their rows.
View rows_from(const View& tensor, const Index& first, const Operand& stride, const Value& live, int64_t rows) {
  return global_view(tensor.name, tensor.type, with_multiple(tensor.address(first), kVectorBytes),
                     {live, tensor.size(-1)}, {stride, 1})(range(0, rows));
}

int line_of(const View& from, const View& to) {
  return std::gcd<int>(static_cast<int>(to.shape()[1]), kLineBytes / from.type.bytes());
}

/// Copies go a cache line of each row at a time, so that a thread's copies share their rows' addresses.
void copy_pieces(const std::vector<Piece>& pieces, int threads) {
  const int line = line_of(pieces[0].from, pieces[0].to);
  const int vector = kVectorBytes / pieces[0].from.type.bytes();
  std::vector<std::pair<Fragment, Piece>> loaded;
  for (const auto& [from, to, when] : pieces) {
    for (int64_t index = 0; index < to.shape()[1] / line; ++index) {
      const Piece part{from(all, chunk(index, line)), to(all, chunk(index, line)), when};
      if (from.type != to.type) {
        loaded.emplace_back(load(part.from, Layout::strided(part.to.shape(), vector, threads)), part);
      } else {
        if_(when, [&] { copy_async(part.from, part.to, {.threads = threads}); });
      }
    }
  }
  for (const auto& [numbers, part] : loaded) store(numbers.to(part.to.type), part.to, {.when = part.when});
}

}  // namespace

void fetch_rows(const View& matrix, const Value& first, const Value& live, const View& to, int threads) {
  copy_pieces({{rows_from(matrix, {first, 0}, matrix.axis(0).stride, live, to.shape()[0]), to}}, threads);
}

void fetch_keys(const AttentionInputs& in, const View& cache, const KeyStep& step, const View& to, int threads) {
  const Sequence& sequence = step.sequence;
  const int page_size = in.form.page_size;
  if (page_size == 0) {
    return fetch_rows(head_of(cache, sequence, step.kv_head), sequence.first_key + step.first_key,
                      select(step.first_key < 0, 0, sequence.keys - step.first_key), to, threads);
  }
  // A piece is a power of two of rows that lie in one page.
  const auto rows = static_cast<int>(to.shape()[0]);
  const int piece_rows = std::gcd(std::gcd(page_size, rows), kWarpgroupThreads);
  const int piece_threads = std::gcd(threads, piece_rows * line_of(cache, to) * cache.type.bytes() / kVectorBytes);
  const int rows_at_once = threads / piece_threads * piece_rows;
  const auto piece_at = [&](const Operand& first_row) -> Piece {
    const Value own = piece_threads == threads ? constant(i32, 0) : quotient(thread_in_role() % threads, piece_threads);
    const Value row = own * piece_rows + first_row;
    const Value key = step.first_key + row;
    const Value entry = quotient(key, page_size);
    const Value page = in.table.load({sequence.index, entry}, {.fill = -1});
    const Value is_read = (page >= 0) & (page < cache.size(0)) & (key + piece_rows > step.first_seen);
    const Index first{page, key - entry * page_size, step.kv_head, 0};
    return {rows_from(cache, first, cache.axis(1).stride, select(is_read, sequence.keys - key, 0), piece_rows),
            to(range(row, piece_rows)), rows % rows_at_once == 0 ? Operand(true) : Operand(row < rows)};
  };
  // The lookups of a few passes go together. Those of more would take too many registers.
  const int passes = (rows + rows_at_once - 1) / rows_at_once;
  const int together = passes > 4 ? std::gcd(passes, 4) : passes;
  const auto copy_passes = [&](const Operand& first_pass) {
    std::vector<Piece> pieces;
    pieces.reserve(together);
    for (int pass = 0; pass < together; ++pass) pieces.push_back(piece_at((first_pass + pass) * rows_at_once));
    copy_pieces(pieces, piece_threads);
  };
  if (together == passes) return copy_passes(0);
  for_(0, passes, together, copy_passes);
}

void wait_and_sync() {
  commit_copies();
  wait_copies(0);
  sync_role();
}

void StageLoader::load(const Slot& slot, const std::vector<Copy>& tiles, const Value& live,
                       const std::vector<Copy>& others) {
  std::vector<Copy> copies = tiles;
  std::ranges::copy(others, std::back_inserter(copies));
  const Body load_whole = [&] {
    slot.acquire();
    for (const auto& [from, stages] : copies) slot.load(from, stages);
  };
  if (!landed_) return load_whole();
  if_(live >= tiles[0].from.shape()[0], load_whole, [&] {
    slot.empty().wait(slot.phase());
    if_(elect_one(), [&] {
      int64_t bytes = 0;
      for (const Copy& each : copies) bytes += copy_bytes(each.stages[0]);
      landed_->arrive_expecting(bytes);
      for (const auto& [from, stages] : copies)
        tma_load(from, stages[slot], *landed_, {.issuer = Issuer::caller, .arrive = false});
    });
    landed_->wait(phase_);
    phase_ ^= 1;
    for (const Copy& tile : tiles) clear_rows(tile.stages[slot], live, kWarpThreads);
    fence_async_proxy();
    sync_warp();
    if_(elect_one(), [&] { slot.full().arrive(); });
  });
}

void clear_rows(const View& tile, const Value& live, int threads) {
  const int vector = kVectorBytes / tile.type.bytes();
  const auto across = static_cast<int>(tile.shape()[1] / vector);
  const std::vector<Value> zeros(vector, constant(tile.type, 0));
  for_(max(live, 0) * across + thread_in_role() % threads, tile.shape()[0] * across, threads, [&](const Value& index) {
    const Value row = quotient(index, across);
    tile.store_run({row, (index - row * across) * vector}, zeros);
  });
}

}  // namespace heddle::kernels
