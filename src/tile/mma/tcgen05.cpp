#include "heddle/tile/tcgen05.h"

#include <algorithm>
#include <bit>

#include "heddle/dsl/instruction.h"
#include "heddle/dsl/launch.h"
#include "heddle/dsl/library.h"
#include "heddle/dsl/shared.h"
#include "runtime/support.h"
#include "src/tile/copies/boxes.h"
#include "src/tile/copies/multicast_source.h"
#include "src/tile/layouts/layout_names.h"
#include "src/tile/mma/matrix_operand.h"

namespace heddle {

using namespace detail;

namespace {

/// The PTX ISA states no rule. Triton and Mosaic GPU both keep to this one, and nothing else is known to work.
constexpr int kColumnAlignment = 4;

/// Where a kernel declared its tensor memory.
struct Allocation {
  std::optional<Origin> origin;
};

/// A block allocates once, with all its threads.
void check_allocation(SourceLine at) {
  if (!recording_place().at_top_level)
    fail(at, "tensor memory must be declared at the kernel's top level, outside roles, branches and loops");
  std::optional<Origin>& earlier = kernel_state<Allocation>().origin;
  if (earlier) {
    fail(at,
         "the kernel has its tensor memory already, from {}, and a block allocates only once; declare all the columns "
         "there, and take slices of them",
         earlier->made);
  }
  earlier = origin_here();
}

void check_blocks(int blocks, SourceLine at) {
  if (blocks != 1 && blocks != 2) fail(at, "tcgen05 works on 1 block or on a pair, not on {}", blocks);
  if (blocks == 2 && cluster_shape().x % 2 != 0)
    fail(at, "pairs of blocks need a cluster of an even size along x, not {}; set the cluster first",
         cluster_shape().x);
}

void sync_users(int blocks) {
  tcgen05_fence_before();
  blocks == 1 ? sync_block() : sync_cluster();
  tcgen05_fence_after();
}

/// Calls `move(address, first, count)` for runs of columns that one instruction can take.
void for_each_run(const TensorMemory& memory, DType type, const std::function<void(Value, int, int)>& move,
                  SourceLine at) {
  if (type.bits() != 32) fail(at, "tensor memory holds elements of 32 bits, not {}", type);
  const Value rows = memory.address() + ((warp_index() & 3) * kWarpThreads << 16);
  for (int first = 0, count = 0; first < memory.columns(); first += count) {
    count = static_cast<int>(std::bit_floor(std::min<unsigned>(memory.columns() - first, 128)));
    move(rows + first, first, count);
  }
}

Value descriptor(const MatrixOperand& operand, int64_t k) {
  // The swizzles of 128, 64 and 32 bytes are numbered 2, 4 and 6. Bit 46 marks Blackwell's format.
  const int swizzle = operand.view.swizzle;
  const uint32_t mode = swizzle == 0 ? 0 : 2 * (8 - std::countr_zero(static_cast<uint32_t>(swizzle)));
  const Value low = operand.start(0, k) + (operand.leading / 16 << 16);
  return pack({low.bitcast(u32), constant(u32, static_cast<uint32_t>(operand.stride / 16) | 1U << 14 | mode << 29)});
}

/// This block's half of `from`, if that is twice `shape` along one dimension.
View own_half(const View& from, const Shape& shape, SourceLine at) {
  const Shape whole = from.shape();
  if (whole == shape || whole.size() != shape.size()) return from;
  const auto dim = static_cast<size_t>(std::ranges::mismatch(whole, shape).in1 - whole.begin());
  if (whole[dim] != 2 * shape[dim]) {
    fail(at, "a pair's load takes {} positions along dimension {}, or twice that to share out, but got {}", shape[dim],
         dim, from);
  }
  // The half has no edges of its own, so the descriptor does not depend on the block.
  View half = from;
  for (size_t seen = 0; Axis& axis : half.axes) {
    if (axis.squeezed || seen++ != dim) continue;
    axis.start = axis.start + (cluster_rank() & 1) * shape[dim];
    axis.size = shape[dim];
    axis.whole = false;
  }
  return half;
}

}  // namespace

TensorMemory::TensorMemory(int columns, TensorMemoryOptions options, SourceLine at)
    : columns_(columns), blocks_(options.blocks) {
  const CallSite site(at);
  check_blocks(blocks_, site.line());
  if (columns < 1 || columns > kMaxColumns)
    fail<ResourceError>(site.line(), "{} columns of tensor memory: a block has from 1 to {}", columns, kMaxColumns);
  check_allocation(site.line());
  const unsigned taken = std::bit_ceil(std::max<unsigned>(columns, 32));
  const View slot = shared("tensor memory's address", i32, {1});
  // The two blocks allocate together, so both must have started.
  if (blocks_ == 2) sync_cluster();
  if_(warp_index() == 0,
      [&] { instruction("tcgen05.alloc", {blocks_, taken}, {slot.address({0})}, {.buffer = slot.buffer}); });
  sync_users(blocks_);
  address_ = slot.load({0});
  defer([blocks = blocks_, taken, address = address_, line = site.line()] {
    const CallSite ending(line);
    sync_users(blocks);
    if_(warp_index() == 0, [&] { instruction("tcgen05.dealloc", {blocks, taken}, {address}); });
  });
}

TensorMemory TensorMemory::operator()(const Slice& columns, SourceLine at) const {
  const CallSite site(at);
  if (columns.kind == Slice::Kind::all) return *this;
  const int64_t size = columns.size.constant().value_or(0);
  const int64_t start = columns.start.constant().value_or(0);
  if (columns.kind != Slice::Kind::range || size < 1 || start < 0 || start + size > columns_) {
    fail(site.line(),
         "cannot take {} columns from column {} of {} columns of tensor memory: give a range of a fixed size "
         "inside them",
         columns.size, columns.start, columns_);
  }
  require_multiple(columns.start, kColumnAlignment, "the first column of a slice of tensor memory");
  TensorMemory part = *this;
  part.address_ = address_ + columns.start.as(i32, "a column of tensor memory");
  part.columns_ = static_cast<int>(size);
  return part;
}

Layout TensorMemory::layout(SourceLine at) const {
  return {{kRows, columns_}, {{kRows, 0, 1}}, {{columns_, 1, 1}}, at};
}

Fragment load(const TensorMemory& from, DType type, SourceLine at) {
  const CallSite site(at);
  std::vector<Value> values;
  const auto read = [&](const Value& address, int /*first*/, int count) {
    for (const Value& word : instruction("tcgen05.load", {count}, {address})) values.push_back(word.bitcast(type));
  };
  for_each_run(from, type, read, site.line());
  return {from.layout(), values};
}

void store(const Fragment& from, const TensorMemory& to, SourceLine at) {
  const CallSite site(at);
  if (from.layout() != to.layout())
    fail(site.line(), "a store to {} columns of tensor memory needs their layout(), but got {}{}", to.columns(), from,
         detail::conversion_advice(from.layout(), to.layout()));
  const std::vector<Value> values = from.values();
  const auto write = [&](const Value& address, int first, int count) {
    std::vector<Operand> operands{address};
    for (int column = first; column < first + count; ++column) operands.emplace_back(values[column].bitcast(u32));
    instruction("tcgen05.store", {count}, operands);
  };
  for_each_run(to, from.type(), write, site.line());
}

void tcgen05_fence_before(SourceLine at) { instruction("tcgen05.fence", {false}, {}, {}, at); }
void tcgen05_fence_after(SourceLine at) { instruction("tcgen05.fence", {true}, {}, {}, at); }

void tcgen05_mma(const TensorMemory& sum, const View& a, const View& b, const Tcgen05MmaOptions& options,
                 SourceLine at) {
  const CallSite site(at);
  constexpr int64_t kStep = 16;
  const int blocks = sum.blocks();
  if (a.type != b.type || (a.type != f16 && a.type != bf16))
    fail(site.line(), "tcgen05_mma multiplies two f16 or two bf16 matrices, but got {} and {}", a, b);
  if (sum.columns() % (16 * blocks) != 0 || sum.columns() > 256) {
    fail(site.line(), "tcgen05_mma's sum has {} columns; it needs a multiple of {} up to 256", sum.columns(),
         16 * blocks);
  }
  const int64_t depth = a.shape().back();
  if (a.shape() != Shape{TensorMemory::kRows, depth} || b.shape() != Shape{depth, sum.columns() / blocks} ||
      depth == 0 || depth % kStep != 0) {
    fail(site.line(),
         "into {} columns, each block gives tcgen05_mma a[128, K] and b[K, {}], with K a multiple of 16, "
         "but got {} and {}",
         sum.columns(), sum.columns() / blocks, a, b);
  }
  const MatrixOperand left(a, site.line());
  const MatrixOperand right(b.transposed(), site.line());
  const auto bit = [](bool set, int position) { return set ? 1 << position : 0; };
  const int form = 1 << 4 | bit(a.type == bf16, 7) | bit(b.type == bf16, 10) | bit(left.mn_major, 15) |
                   bit(right.mn_major, 16) | sum.columns() / 8 << 17 | TensorMemory::kRows * blocks / 16 << 24;
  if_(elect_one(), [&] {
    for (int64_t k = 0; k < depth; k += kStep) {
      instruction("tcgen05.mma", {blocks},
                  {sum.address(), descriptor(left, k), descriptor(right, k), form,
                   k == 0 ? options.accumulate : Operand(true)});
    }
  });
}

void tcgen05_commit(const Barrier& barrier, const Tcgen05CommitOptions& options, SourceLine at) {
  const CallSite site(at);
  check_blocks(options.blocks, site.line());
  std::vector<Operand> operands{barrier.address()};
  if (options.ranks || options.blocks == 2)
    operands.emplace_back((options.ranks ? options.ranks->value() : 3 << (cluster_rank() & ~1)).to(u16));
  if_(elect_one(), [&] { instruction("tcgen05.commit", {options.blocks, operands.size() == 2}, operands); });
}

Value leads_pair(SourceLine at) {
  const CallSite site(at);
  return (cluster_rank() & 1) == 0;
}

void tma_pair_load(const View& from, const View& to, const Barrier& barrier, const TmaOptions& options, SourceLine at) {
  const CallSite site(at);
  check_blocks(2, site.line());
  if (options.combine != Combine::none) fail(site.line(), "only a store can combine with what is there");
  if ((options.multicast & ClusterAxes::x) != ClusterAxes::none)
    fail(site.line(), "pairs lie along x, so a pair's load can be multicast only along y and z");
  const bool multicasts = cluster_size(options.multicast) > 1;
  const View half = own_half(from, to.shape(), site.line());
  const BoxedCopy copy = cut_into_boxes(half, to, options, Direction::load, site.line());
  check_issued(from, to, options, site.line());
  const Value leaders = barrier.in_block(cluster_rank() & ~1).address();
  const Operand issues =
      options.issuer == Issuer::elected ? elect_one_of(kWarpgroupThreads) & options.when : options.when;
  if_(issues, [&] {
    if (multicasts) note_multicast_source(half, to, copy.map, barrier, options.multicast);
    if (options.arrive) if_(leads_pair(), [&] { barrier.arrive_expecting(2 * copy_bytes(to)); });
    for (const Box& box : copy.boxes) {
      std::vector<Operand> operands{copy.map, box.shared_address, leaders};
      operands.insert(operands.end(), box.coordinates.begin(), box.coordinates.end());
      if (multicasts) operands.emplace_back(group_mask(options.multicast).to(u16));
      instruction("tma.pair_load", {box.coordinates.size(), multicasts, options.eviction}, operands,
                  {.buffer = to.buffer});
    }
  });
}

}  // namespace heddle
