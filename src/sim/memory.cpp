#include "src/sim/memory.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "runtime/binding.h"
#include "runtime/support.h"

namespace heddle::sim {

using detail::format;
using Kind = Finding::Kind;

namespace {

/// The index of the element `bytes` into a shared buffer, which may lie outside it.
Shape shared_index(const ir::Buffer& buffer, int64_t bytes) {
  if (bytes >= 0) bytes = swizzled(static_cast<uint32_t>(bytes), buffer.swizzle);
  if (buffer.stage_padding != 0) bytes -= bytes / (buffer.bytes / buffer.shape[0]) * buffer.stage_padding;
  int64_t element = bytes * 8 / buffer.type.bits();
  const Shape& shape = buffer.shape;
  if (buffer.panel != 0 && element >= 0) {
    const int64_t rows = shape[shape.size() - 2];
    const int64_t within = element % (rows * shape.back());
    element += within / buffer.panel % rows * shape.back() + within / (buffer.panel * rows) * buffer.panel +
               within % buffer.panel - within;
  }
  Shape index(std::max<size_t>(shape.size(), 1));
  for (size_t dim = index.size() - 1; dim > 0; --dim) {
    index[dim] = element % shape[dim];
    element /= shape[dim];
  }
  index[0] = element;
  return index;
}

Shape global_index(const Tensor& tensor, int64_t bytes) {
  int64_t element = bytes * 8 / tensor.type.bits();
  std::vector<int> dims(tensor.rank);
  std::iota(dims.begin(), dims.end(), 0);
  std::ranges::sort(dims, std::greater(), [&](int dim) { return tensor.strides[dim]; });
  Shape index(tensor.rank);
  for (const int dim : dims) {
    if (tensor.strides[dim] == 0 || (tensor.extents[dim] == 1 && tensor.rank > 1)) continue;
    index[dim] = element / tensor.strides[dim];
    element %= tensor.strides[dim];
  }
  return index;
}

bool is_on_peer(const Range& range, uint64_t address, size_t bytes) {
  return std::ranges::any_of(range.peer_offsets, [&](uint64_t offset) { return range.holds(address - offset, bytes); });
}

/// `address` is an offset in shared memory, or a global address.
std::string element_name(const Run& run, int number, int64_t address) {
  const ir::Buffer& buffer = run.program().buffers[number];
  const Range& range = run.ranges[number];
  if (buffer.space == Space::shared) return buffer.name + to_string(shared_index(buffer, address - buffer.offset));
  const auto from_start = [&](uint64_t offset) { return address - static_cast<int64_t>(range.begin + offset); };
  if (range.peer_offsets.empty()) return buffer.name + to_string(global_index(range.tensor, from_start(0)));
  // An access that strays is put down to the nearest copy.
  const auto middle = static_cast<int64_t>(range.end - range.begin) / 2;
  std::vector<uint64_t> offsets = range.peer_offsets;
  if (range.multicast_offset) offsets.push_back(*range.multicast_offset);
  const auto nearest =
      std::ranges::min_element(offsets, {}, [&](uint64_t offset) { return std::abs(from_start(offset) - middle); });
  const ptrdiff_t device = nearest - offsets.begin();
  return format("{}{} on {}", buffer.name, global_index(range.tensor, from_start(*nearest)),
                device < std::ssize(range.peer_offsets) ? format("device {}", device) : "all devices");
}

bool holds(const Run& run, int number, bool is_shared, uint64_t address, size_t bytes) {
  const Range& range = run.ranges[number];
  return (run.program().buffers[number].space == Space::shared) == is_shared &&
         (range.holds(address, bytes) || is_on_peer(range, address, bytes));
}

int find_buffer(const Run& run, bool is_shared, uint64_t address, size_t bytes, int preferred) {
  if (preferred >= 0 && holds(run, preferred, is_shared, address, bytes)) return preferred;
  for (int number = 0; number < std::ssize(run.ranges); ++number) {
    if (holds(run, number, is_shared, address, bytes)) return number;
  }
  return -1;
}

std::string name_at(const Run& run, bool is_shared, uint64_t address, int preferred) {
  const int number = find_buffer(run, is_shared, address, 1, preferred);
  return number >= 0 ? element_name(run, number, static_cast<int64_t>(address)) : format("address {:#x}", address);
}

[[noreturn]] void refuse_access(Engine& engine, const Thread& thread, const Request& request, uint64_t address,
                                Kind kind) {
  const Run& run = *thread.block->run;
  const bool is_shared = request.space != Space::global;
  const int number = request.buffer >= 0 ? request.buffer : find_buffer(run, is_shared, address, 1, -1);
  Finding finding{.kind = kind,
                  .parties = {engine.party(thread.event(), format("accesses {} bytes with {}", request.bytes,
                                                                  thread.site->entry->mnemonic()))}};
  finding.object =
      number >= 0 ? element_name(run, number, is_shared ? static_cast<int32_t>(address) : static_cast<int64_t>(address))
                  : format("{} address {:#x}", is_shared ? "shared" : "global", request.address);
  if (kind == Kind::misaligned) {
    finding.message = format("{} is not aligned to {} bytes", finding.object, request.alignment);
    finding.fix = "use a narrower access, or mend the index or the promise of assume_multiple";
  } else {
    const Shape shape =
        number < 0 ? Shape() : (is_shared ? run.program().buffers[number].shape : run.ranges[number].tensor.shape());
    finding.message = number >= 0
                          ? format("an access at {} leaves the buffer, whose shape is {}", finding.object, shape)
                          : format("{} is in no memory that this kernel may use", finding.object);
    finding.fix = "guard the access with if_ or `when`, or mend the index";
  }
  engine.abort(std::move(finding));
}

}  // namespace

const Allocation* find_allocation(const Allocations& allocations, uint64_t address, size_t bytes) {
  const auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return nullptr;
  const Allocation& allocation = std::prev(after)->second;
  return address <= allocation.end && bytes <= allocation.end - address ? &allocation : nullptr;
}

Place locate(Engine& engine, const Thread& thread, const Request& request) {
  const Run& run = *thread.block->run;
  const bool is_shared = request.space != Space::global;
  Block* block = is_shared ? thread.block : nullptr;
  uint64_t address = request.address;
  if (is_shared) {
    const uint64_t rank = address >> kRankShift;
    if (request.space == Space::cluster && rank < block->cluster->blocks.size()) block = &block->cluster->blocks[rank];
    address -= block->rank << kRankShift | kSharedStart;
  }
  int number = request.buffer;
  if (number < 0) number = find_buffer(run, is_shared, address, request.bytes, -1);
  const bool inside = number >= 0
                          ? holds(run, number, is_shared, address, request.bytes)
                          : !is_shared && find_allocation(engine.allocations, address, request.bytes) != nullptr;
  if (!inside) refuse_access(engine, thread, request, address, Kind::out_of_bounds);
  if (address % request.alignment != 0) refuse_access(engine, thread, request, address, Kind::misaligned);
  if (is_shared) return {block->shared.data() + address, block};
  return {reinterpret_cast<uint8_t*>(address), nullptr, number < 0 || run.ranges[number].tracked};
}

std::vector<uint64_t> stored_addresses(const Run& run, uint64_t address) {
  for (const Range& range : run.ranges) {
    if (!range.multicast_offset || !range.holds(address - *range.multicast_offset, 1)) continue;
    std::vector<uint64_t> copies = range.peer_offsets;
    for (uint64_t& copy : copies) copy += address - *range.multicast_offset;
    return copies;
  }
  return {address};
}

void locate_pieces(Engine& engine, const Thread& thread, std::span<const uint32_t> offsets) {
  const auto [first, last] = std::ranges::minmax(offsets);
  const uint32_t base = thread.block->rank << kRankShift | kSharedStart;
  locate(engine, thread, {Space::shared, base + first, size_t{last} - first + 16, 16});
}

std::string tensor_name(const Run& run, uint64_t address) {
  const auto map = std::ranges::find(run.tensor_maps, address, &detail::TensorMapFields::address);
  if (map != run.tensor_maps.end()) return run.program().plan.tensor_maps[map - run.tensor_maps.begin()].name;
  return format("(the tensor at {})", name_at(run, false, address, -1));
}

std::string name_of(const Run& run, Place place, int buffer) {
  return place.block ? shared_name(run, place.offset(), buffer)
                     : name_at(run, false, reinterpret_cast<uint64_t>(place.data), buffer);
}

std::string shared_name(const Run& run, uint32_t offset, int buffer) { return name_at(run, true, offset, buffer); }

int buffer_at(const Run& run, uint32_t offset) { return find_buffer(run, true, offset, 1, -1); }

std::string name_of(const MBarrier& barrier) { return shared_name(*barrier.block->run, barrier.offset); }

uint64_t combined(Combine combine, DType type, uint64_t old, uint64_t value) {
  if (combine == Combine::none || combine == Combine::exchange) return value;
  if (type.is_float()) {
    // The hardware's f32 atomics flush subnormals to zero.
    const auto flushed = [&](double x) { return type == f32 && std::fabs(x) < 0x1p-126 ? std::copysign(0.0, x) : x; };
    const double a = flushed(decode(type, old));
    const double b = flushed(decode(type, value));
    return encode(
        type, combine == Combine::add ? flushed(a + b) : (combine == Combine::min ? std::fmin(a, b) : std::fmax(a, b)));
  }
  if (combine == Combine::increment) return old >= value ? 0 : old + 1;
  if (combine == Combine::decrement) return old == 0 || old > value ? value : old - 1;
  using Op = Plan::Op;
  const Op op =
      std::array{Op::add, Op::min, Op::max, Op::bit_and, Op::bit_or, Op::bit_xor}.at(static_cast<size_t>(combine) - 1);
  return static_cast<uint64_t>(
             detail::apply(op, type, detail::wrap(type, old), detail::wrap(type, value)).value_or(0)) &
         detail::low_bits(type.bits());
}

void combine_into(Engine& engine, uint8_t* destination, std::span<const uint8_t> values, Combine combine, DType type) {
  if (combine == Combine::none) return write(engine, destination, values.data(), values.size());
  const size_t size = type.bytes();
  for (size_t offset = 0; offset < values.size(); offset += size) {
    std::array<uint64_t, 2> sides{};
    std::memcpy(&sides[0], destination + offset, size);
    std::memcpy(&sides[1], &values[offset], size);
    const uint64_t result = combined(combine, type, sides[0], sides[1]);
    write(engine, destination + offset, &result, size);
  }
}

}  // namespace heddle::sim
