#include "heddle/tile/tma.h"

#include "heddle/dsl/instruction.h"
#include "heddle/dsl/launch.h"
#include "heddle/dsl/library.h"
#include "runtime/support.h"
#include "src/tile/copies/boxes.h"
#include "src/tile/copies/multicast_source.h"

namespace heddle {

using namespace detail;

namespace {

void as_issuer(const TmaOptions& options, const Body& body) {
  const Value when = options.when.as(boolean, "the condition of a copy");
  if (options.issuer == Issuer::elected) return if_(elect_one_of(kWarpgroupThreads) & when, body);
  options.when.constant() == 1 ? body() : if_(when, body);
}

void check_reduction(Combine combine, const View& to, SourceLine at) {
  const DType type = to.type;
  const bool is_half = type == f16 || type == bf16;
  const bool is_word = type.is_integer() && type.bits() >= 32;
  bool exists = combine == Combine::none;
  if (combine == Combine::add) exists = is_half || is_word || type == f32;
  if (combine == Combine::min || combine == Combine::max) exists = is_half || is_word;
  if (combine >= Combine::bit_and && combine <= Combine::bit_xor) exists = is_word;
  if (combine == Combine::increment || combine == Combine::decrement) exists = is_word && type.bits() == 32;
  if (!exists) {
    fail(at,
         "TMA has no such reducing store for {}: it adds f16, bf16, f32 and 32- or 64-bit integers, takes min and max "
         "of the same but f32, does and, or and xor on those integers, and increments and decrements 32-bit ones",
         to);
  }
}

/// A buffer that exists only to give a prefetch its boxes: dense, with the tensor's innermost dimension as its own.
View notional_buffer(const View& global) {
  const Shape shape = global.shape();
  View buffer{.name = global.name, .space = Space::shared, .type = global.type, .clips = false};
  for (const int64_t size : shape) buffer.axes.push_back({.extent = size, .size = size});
  int64_t dense = 1;
  for (const bool innermost : {true, false}) {
    for (int dim = global.rank() - 1; dim >= 0; --dim) {
      if ((global.axis(dim).stride.constant() == 1) != innermost) continue;
      buffer.axes[dim].stride = dense;
      dense *= shape[dim];
    }
  }
  return buffer;
}

/// Refuses a view whose elements do not follow one another in row-major order.
void check_dense(const View& view, SourceLine at) {
  const std::string rule = format("a bulk copy moves one dense run of bytes, with no swizzle, but {} is not one", view);
  Operand dense = constant(i64, 1);
  for (int dim = view.rank() - 1; dim >= 0; --dim) {
    const Axis& axis = view.axis(dim);
    const Operand holds = axis.size.constant() == 1 ? Operand(true) : Operand(axis.stride == dense);
    if (view.swizzle != 0 || axis.panel != 0 || holds.constant() == 0 || !is_host_value(holds))
      fail(at, "{}; use tma_load or tma_store", rule);
    require(holds | (axis.extent <= 1), format("{}: dimension {} has the stride {{}}", rule, dim), axis.stride);
    dense = dense * axis.size;
  }
}

/// What a bulk copy's instruction takes.
struct Run {
  Value global, shared, bytes;
};

Run as_run(const View& global, const View& shared, const TmaOptions& options, bool stores, SourceLine at) {
  check_sides(global, shared, stores, at);
  if (options.multicast != ClusterAxes::none) fail(at, "a bulk copy cannot be multicast; use tma_load");
  Operand elements = 1;
  for (int dim = 0; dim < global.rank(); ++dim) {
    const std::optional<int64_t> size = global.size(dim).constant();
    if (size ? size != shared.size(dim).constant() : dim > 0)
      fail(at, "a copy needs one type and shape on both sides, but got {} and {}", global, shared);
    elements = elements * global.size(dim);
  }
  const Value when = options.when.as(boolean, "the condition of a copy");
  const Value fits = global.size(0) <= shared.size(0);
  if (is_host_value(fits))
    require(fits, format("{} has {{}} positions, more than {} holds", global, shared), global.size(0));
  check_precondition(((is_host_value(fits) | fits) & (global.size(0) >= 0)) | !when,
                     {.before = "a bulk copy has ",
                      .after = format(" positions, but {} holds from 0 to {}", shared, shared.size(0)),
                      .fix = "clamp its size with min and max",
                      .kind = Precondition::Kind::bounds},
                     global.size(0), at);
  check_bounds(global, when, at);
  check_bounds(shared(range(0, global.size(0))), when, at);
  check_issued(global, shared, options, at);
  check_dense(global, at);
  check_dense(shared, at);
  const Index origin(global.rank(), 0);
  const Run run{global.address(origin), shared.address(origin),
                (in_bytes(elements, global, "size") * global.type.bytes()).to(i32)};
  require_multiple(run.bytes, 16, format("the size in bytes of a bulk copy of {}", global));
  require_multiple(global.base, 16, format("the address of '{}'", global.name));
  for (const View& side : {global, shared}) {
    // Of a start that the kernel computes, the host can check only the step by which it moves.
    const int unit = 128 / side.type.bits();
    Operand offset = 0;
    for (const Axis& axis : side.axes) {
      offset = offset + axis.start * axis.stride;
      if (!is_host_value(axis.start) && !axis.stride.constant())
        require_multiple(axis.stride * known_multiple(axis.start), unit,
                         format("to fall on 16 bytes, the step between copies of {}", side));
    }
    require_multiple(offset, unit, format("to fall on 16 bytes, the offset of {}", side));
  }
  return run;
}

}  // namespace

int64_t copy_bytes(const View& shared, SourceLine at) {
  return element_count(shared.shape(at)) * shared.type.bits() / 8;
}

void tma_load(const View& from, const View& to, const Barrier& barrier, const TmaOptions& options, SourceLine at) {
  const CallSite site(at);
  if (options.combine != Combine::none) fail(site.line(), "only a store can combine with what is there");
  const BoxedCopy copy = cut_into_boxes(from, to, options, Direction::load, site.line());
  const bool multicasts = options.multicast != ClusterAxes::none && cluster_size(options.multicast) > 1;
  check_issued(from, to, options, site.line());
  as_issuer(options, [&] {
    if (multicasts) note_multicast_source(from, to, copy.map, barrier, options.multicast);
    if (options.arrive) barrier.arrive_expecting(copy_bytes(to));
    for (const Box& box : copy.boxes) {
      std::vector<Operand> operands{copy.map, box.shared_address, barrier.address()};
      operands.insert(operands.end(), box.coordinates.begin(), box.coordinates.end());
      if (multicasts) operands.emplace_back(group_mask(options.multicast).to(u16));
      instruction("tma.load", {box.coordinates.size(), multicasts, options.eviction}, operands, {.buffer = to.buffer});
    }
  });
}

void tma_store(const View& from, const View& to, const TmaOptions& options, SourceLine at) {
  const CallSite site(at);
  if (options.multicast != ClusterAxes::none) fail(site.line(), "only a load can be multicast");
  check_reduction(options.combine, to, site.line());
  const BoxedCopy copy = cut_into_boxes(to, from, options, Direction::store, site.line());
  check_issued(to, from, options, site.line());
  as_issuer(options, [&] {
    for (const Box& box : copy.boxes) {
      std::vector<Operand> operands{copy.map, box.shared_address};
      operands.insert(operands.end(), box.coordinates.begin(), box.coordinates.end());
      instruction("tma.store", {box.coordinates.size(), options.combine, options.eviction}, operands,
                  {.buffer = from.buffer});
    }
  });
  if (options.arrive) commit_stores();
}

void tma_prefetch(const View& from, const std::optional<View>& like, const TmaOptions& options, SourceLine at) {
  const CallSite site(at);
  if (options.combine != Combine::none) fail(site.line(), "only a store can combine with what is there");
  const BoxedCopy copy =
      cut_into_boxes(from, like ? *like : notional_buffer(from), options, Direction::prefetch, site.line());
  as_issuer(options, [&] {
    for (const Box& box : copy.boxes) {
      std::vector<Operand> operands{copy.map};
      operands.insert(operands.end(), box.coordinates.begin(), box.coordinates.end());
      instruction("tma.prefetch", {box.coordinates.size(), options.eviction}, operands);
    }
  });
}

void bulk_load(const View& from, const View& to, const Barrier& barrier, const TmaOptions& options, SourceLine at) {
  const CallSite site(at);
  if (options.combine != Combine::none) fail(site.line(), "only a store can combine with what is there");
  const Run run = as_run(from, to, options, false, site.line());
  as_issuer(options, [&] {
    if (options.arrive) barrier.arrive_expecting(run.bytes);
    instruction("bulk.load", {options.eviction}, {run.shared, run.global, run.bytes, barrier.address()},
                {.when = run.bytes != 0, .buffer = to.buffer});
  });
}

void bulk_store(const View& from, const View& to, const TmaOptions& options, SourceLine at) {
  const CallSite site(at);
  check_reduction(options.combine, to, site.line());
  const Run run = as_run(to, from, options, true, site.line());
  as_issuer(options, [&] {
    instruction("bulk.store", {options.combine, to.type, options.eviction}, {run.global, run.shared, run.bytes},
                {.when = run.bytes != 0, .buffer = from.buffer});
  });
  if (options.arrive) commit_stores();
}

void commit_stores(SourceLine at) { instruction("bulk.commit", {}, {}, {}, at); }
void wait_stores_read(int pending, SourceLine at) { instruction("bulk.wait", {pending, true}, {}, {}, at); }
void wait_stores(int pending, SourceLine at) { instruction("bulk.wait", {pending, false}, {}, {}, at); }

}  // namespace heddle
